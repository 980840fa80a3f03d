"""The chaos run: `cluster` is broken at random while `traffic` uses it, and `audit` then counts the cost."""
