"""Rows that Python code gives."""
