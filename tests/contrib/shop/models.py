import codecs

from django.db import connection, models
from django.utils.translation import gettext_lazy as _

from tests.contrib.shop.samples import OPTIONAL


class SecretField(models.TextField):
    """It stands for an encrypted field: the database holds something other than the value."""

    def get_prep_value(self, value):
        return value and codecs.encode(value, "rot13")

    def from_db_value(self, value, expression, connection):
        return value and codecs.decode(value, "rot13")


class Tag(models.Model):
    name = models.CharField(max_length=20)

    @property
    def loud(self):
        return self.name.upper()


class Customer(models.Model):
    name = models.CharField(_("first name"), max_length=20)
    tier = models.IntegerField(choices=[(1, _("January")), (2, _("February"))], null=True)

    def __str__(self):
        return f"Dear {self.name}"


class Thing(models.Model):
    customer = models.ForeignKey(Customer, models.CASCADE, null=True)
    tags = models.ManyToManyField(Tag)
    status = models.CharField(max_length=1, choices=[("y", _("Yes")), ("Other", [("n", _("No"))])], null=True)
    secret = SecretField(null=True)


for name, (field, _values) in OPTIONAL.items():
    if connection.vendor == "postgresql" or not name.startswith("pg_"):
        Thing.add_to_class(name, field())
if hasattr(models, "GeneratedField"):
    doubled = models.F("small") * models.Value(2.5)
    Thing.add_to_class(
        "generated", models.GeneratedField(expression=doubled, output_field=models.FloatField(), db_persist=True)
    )
