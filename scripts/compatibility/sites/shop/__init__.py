"""A django-oscar shop, with sales that the usual Django packages filter, list and export."""
