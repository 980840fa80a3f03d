from django.db import models
from django_tenants.models import DomainMixin, TenantMixin


class Company(TenantMixin):
    auto_create_schema = False


class Domain(DomainMixin):
    pass


class Invoice(models.Model):
    title = models.TextField()
