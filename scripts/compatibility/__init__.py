"""Checks against real servers and other programs, which are too slow for CI."""
