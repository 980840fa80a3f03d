"""Run as a module, this makes the database."""

import oscar
from django.core.wsgi import get_wsgi_application
from oscar import defaults

from scripts.compatibility.sites import project
from tests.support.django import database, set_up

PACKAGES = [
    "django_filters",
    "djmoney",
    "import_export",
    "rest_framework",
    "rest_framework.authtoken",
    "sorl.thumbnail",
]


set_up(
    **project.SETTINGS,
    **{name: value for name, value in vars(defaults).items() if name.isupper()},
    DATABASES={"default": database("sqlite:///shop.db", ATOMIC_REQUESTS=True)},
    HAYSTACK_CONNECTIONS={"default": {"ENGINE": "haystack.backends.simple_backend.SimpleEngine"}},
    INSTALLED_APPS=[*oscar.INSTALLED_APPS, *PACKAGES, __package__],
    MIDDLEWARE=[*project.MIDDLEWARE, "oscar.apps.basket.middleware.BasketMiddleware"],
    ROOT_URLCONF=f"{__package__}.urls",
    SITE_ID=1,
)
application = get_wsgi_application()


def fill():
    from django.contrib.auth.models import User
    from django.contrib.sites.models import Site
    from django.db import connection, transaction
    from oscar.apps.catalogue.models import Product, ProductClass
    from rest_framework.authtoken.models import Token

    from scripts.compatibility.sites.shop.models import Cafe, Place, Sale

    project.create_tables(connection)
    with transaction.atomic():
        Site.objects.create(domain="localhost")
        for name in ("ann", "bob"):
            user = User.objects.create_superuser(name, password=name)
            Token.objects.create(user=user, key=f"key-of-{name}")
            for item in ("anvil", "crêpe", "crêpe pan"):
                Sale.objects.create(seller=user, item=item, price=len(item) + 0.5)
        Place.objects.create(name="Square")
        Cafe.objects.create(name="Flore")
        books = ProductClass.objects.create(name="Book")
        books.attributes.create(name="Pages", code="pages", type="integer")
        for number in range(90):
            product = Product(product_class=books, title=f"Book {number}", upc=f"u{number}")
            product.attr.pages = 100 + number
            product.save()


if __name__ == "__main__":
    fill()
