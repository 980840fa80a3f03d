"""The parts of the thread pool: tasks, their context, attempts, and upkeep."""
