"""The models of a django-tenants host."""
