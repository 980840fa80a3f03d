"""Real servers and small tools that the tests, the benchmark and the chaos run share."""
