"""Running jobs: one attempt, the retry policy, and shutdown."""
