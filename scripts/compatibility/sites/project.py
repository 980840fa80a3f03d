"""What the Django sites share."""

from django.apps import apps

CONTRIB = [f"django.contrib.{app}" for app in ("contenttypes", "auth", "sessions", "messages", "admin", "staticfiles")]
MIDDLEWARE = [
    "django.middleware.gzip.GZipMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
PROCESSORS = [
    "django.template.context_processors.request",
    "django.contrib.auth.context_processors.auth",
    "django.contrib.messages.context_processors.messages",
]
TEMPLATES = {"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}
SETTINGS = {
    "DEFAULT_AUTO_FIELD": "django.db.models.AutoField",
    "LOGGING": {
        "version": 1,
        "disable_existing_loggers": False,
        "handlers": {"all": {"class": "logging.StreamHandler"}},
        "root": {"handlers": ["all"]},
    },
    "LOGIN_URL": "admin:login",
    "PASSWORD_HASHERS": ["django.contrib.auth.hashers.MD5PasswordHasher"],
    "STATIC_URL": "/static/",
    "TEMPLATES": [TEMPLATES | {"OPTIONS": {"context_processors": PROCESSORS}}],
    "TIME_ZONE": "UTC",
}


def create_tables(connection, labels=None):
    """This is far quicker than the packages' migrations."""
    with connection.schema_editor() as editor:
        for model in apps.get_models():
            if not model._meta.proxy and (labels is None or model._meta.app_label in labels):
                editor.create_model(model)


def admin_urls():
    from django.contrib import admin
    from django.contrib.staticfiles.views import serve
    from django.urls import path

    return [path("admin/", admin.site.urls), path("static/<path:path>", serve, {"insecure": True})]
