from django.contrib.auth.views import LoginView
from django.urls import include, path

from exportjobs.contrib.django import urls
from shop.exports import jobs

urlpatterns = [
    path("login", LoginView.as_view(), name="login"),
    path("exports/", include(urls(jobs, owner=lambda request: request.user.pk))),
]
