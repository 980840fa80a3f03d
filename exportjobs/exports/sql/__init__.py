"""The only code that reads SQL text."""
