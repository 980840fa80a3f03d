"""Mounts for Flask and Django. Each makes the API a view of the host, so that the host's login runs first."""
