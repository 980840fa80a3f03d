from django.contrib.auth.hashers import make_password
from django.db import migrations, models


def seed(apps, schema_editor):
    for name, item in [("acme", "anvil"), ("globex", "globe")]:
        tenant = apps.get_model("auth", "User").objects.create(username=name, password=make_password(name))
        for quantity in (1, 2, 3):
            apps.get_model("shop", "Order").objects.create(tenant=tenant, item=item, quantity=quantity)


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
            ],
        ),
        migrations.RunPython(seed),
    )
