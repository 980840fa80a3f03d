from django.contrib.auth.hashers import make_password
from django.db import migrations, models


def seed(apps, schema_editor):
    for name, item in [("acme", "anvil"), ("globex", "globe")]:
        login = {"username": name, "password": make_password(name), "is_staff": True, "is_superuser": True}
        tenant = apps.get_model("auth", "User").objects.create(**login)
        for quantity, status in [(1, "p"), (2, "p"), (3, "o")]:
            order = {"item": item, "quantity": quantity, "status": status, "placed": "2026-07-01T00:31+02:00"}
            apps.get_model("shop", "Order").objects.create(tenant=tenant, **order)


class Migration(migrations.Migration):
    dependencies = (("auth", "0012_alter_user_first_name_max_length"),)
    operations = (
        migrations.CreateModel(
            "Order",
            [
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("tenant", models.ForeignKey("auth.User", models.CASCADE)),
                ("item", models.TextField()),
                ("quantity", models.IntegerField()),
                ("status", models.CharField(max_length=1, choices=[("o", "Open"), ("p", "Paid")])),
                ("placed", models.DateTimeField("placed at")),
            ],
        ),
        migrations.RunPython(seed),
    )
