"""What users write against: tasks, their params, and the context that a task is given."""
