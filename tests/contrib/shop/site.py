"""Setting Django up on a test's database, and filling it with seeded rows."""

import random

from tests.support.django import database, set_up


def open_shop(url, rows=40, apps=(), databases=None, **settings):
    """Returns the module of the models."""
    is_postgres = url.startswith("postgresql")
    set_up(
        DATABASES={"default": database(url), **(databases or {})},
        INSTALLED_APPS=[*apps, *["django.contrib.postgres"] * is_postgres, "tests.contrib.shop"],
        DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
        **{"TIME_ZONE": "UTC", **settings},
    )
    from django.db import connection, transaction

    from tests.contrib.shop import models
    from tests.contrib.shop.samples import OPTIONAL

    if is_postgres:
        from django.contrib.postgres.signals import get_hstore_oids

        connection.cursor().execute("CREATE EXTENSION hstore")
        get_hstore_oids.cache_clear()
        connection.close()
    with connection.schema_editor() as editor:
        for model in (models.Tag, models.Customer, models.Thing):
            editor.create_model(model)
    choose = random.Random(16).choice
    with transaction.atomic():
        tags = [models.Tag.objects.create(name=name) for name in "abc"]
        people = [("Ann", 1), ("Bob", 2), ("Bob", 3), ("Cy", None)]
        customers = [models.Customer.objects.create(name=name, tier=tier) for name, tier in people]
        samples = {name: values for name, (_, values) in OPTIONAL.items() if hasattr(models.Thing, name)}
        samples |= {"customer": customers, "status": ["y", "n", "?"], "secret": ["hello", "world"]}
        for _ in range(rows):
            thing = models.Thing.objects.create(**{name: choose([*each, None]) for name, each in samples.items()})
            thing.tags.set(tags[: choose(range(4))])
    return models
