from django.conf import settings
from django.db import models


class Order(models.Model):
    tenant = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE)
    item = models.TextField()
    quantity = models.IntegerField()
    status = models.CharField(max_length=1, choices=[("o", "Open"), ("p", "Paid")])
    placed = models.DateTimeField("placed at")
