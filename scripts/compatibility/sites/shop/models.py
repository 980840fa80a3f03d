from django.conf import settings
from django.db import models
from djmoney.models.fields import MoneyField
from model_utils.managers import InheritanceManager


class Sale(models.Model):
    seller = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE)
    item = models.CharField(max_length=20)
    price = MoneyField(max_digits=10, decimal_places=2, default_currency="EUR")


class Place(models.Model):
    name = models.CharField(max_length=20)

    objects = InheritanceManager()

    def kind(self):
        return "place"


class Cafe(Place):
    def kind(self):
        return "café"
