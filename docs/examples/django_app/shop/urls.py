from django.contrib import admin
from django.contrib.auth.decorators import login_required
from django.contrib.auth.views import LoginView
from django.contrib.staticfiles.views import serve
from django.urls import include, path
from django.views.generic import TemplateView

from exportjobs.contrib.django import urls
from shop import views
from shop.exports import jobs

urlpatterns = [
    path("", login_required(TemplateView.as_view(template_name="orders.html")), name="orders"),
    path("statement.csv", views.statement),
    path("login", LoginView.as_view(), name="login"),
    path("admin/", admin.site.urls),
    path("exports/", include(urls(jobs, owner=lambda request: request.user.pk))),
    path("static/<path:path>", serve, {"insecure": True}),  # A real site leaves this to its web server.
]
