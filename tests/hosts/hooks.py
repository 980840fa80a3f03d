"""A gunicorn configuration that names our hooks."""

from exportjobs.hosts import post_worker_init, worker_exit

__all__ = ["post_worker_init", "worker_exit"]
