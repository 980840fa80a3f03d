from django.db import models


class Customer(models.Model):
    name = models.CharField(max_length=20)

    def __str__(self):
        return f"{self.name} & <Sons>"


class Amount:
    def __init__(self, cents):
        self.cents = cents

    def __str__(self):
        return f"€{self.cents / 100:.2f}"


class AmountField(models.Field):
    """Its value is an object, as django-money's is."""

    def from_db_value(self, value, expression, connection):
        return Amount(value)

    def get_internal_type(self):
        return "IntegerField"


class Order(models.Model):
    org = models.CharField(max_length=20)
    customer = models.ForeignKey(Customer, models.CASCADE, null=True)
    status = models.CharField(max_length=1, choices=[("o", "Open"), ("p", "Paid")])
    card = models.CharField(max_length=20)
    price = AmountField()
    meta = models.JSONField(null=True)


class Note(models.Model):
    order = models.ForeignKey(Order, models.CASCADE, related_name="notes")
    team = models.CharField(max_length=20)
    hours = models.IntegerField()
