"""Writing our statements, and reading users' queries. No other code looks inside SQL text."""
