"""A Django shop with a session login, whose tenants each export their own orders.

    export SECRET_KEY=$(openssl rand -hex 32)
    python manage.py migrate
    gunicorn --threads 8 shop.wsgi

Open http://127.0.0.1:8000 and sign in as acme or globex. Each one's password is its name.
"""

import os

from django.core.management import execute_from_command_line

if __name__ == "__main__":
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
    execute_from_command_line()
