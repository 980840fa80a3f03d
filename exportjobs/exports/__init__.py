"""Datasets: tasks that write rows to a file."""
