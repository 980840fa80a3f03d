from django.contrib import admin
from django.contrib.auth.decorators import login_required
from django.http import HttpResponse
from django.urls import include, path

from exportjobs import Manager
from exportjobs.contrib.django import background, export_action, urls
from scripts.compatibility.sites.project import admin_urls
from scripts.compatibility.sites.tenants.models import Invoice

jobs = Manager(min_free_mb=0)


@login_required
@background(jobs)
def statement(request):
    return HttpResponse(f"{request.tenant.schema_name}: {Invoice.objects.get().title}", "text/plain")


action = export_action(jobs, format="csv", description="Export in the background")
admin.site.register(Invoice, list_display=["id", "title"], actions=[action])
urlpatterns = [
    *admin_urls(),
    path("exports/", include(urls(jobs, owner=lambda request: request.user.pk))),
    path("statement", statement),
]
