"""A django-tenants site, in which each tenant has its own users and sessions."""
