"""The admin action. `action` runs in the request, `columns` gives the list's values, and `pages` shows the jobs."""
