from django.contrib import admin

from exportjobs.contrib.django import export_action
from shop.exports import jobs
from shop.models import Order


@admin.register(Order)
class OrderAdmin(admin.ModelAdmin):
    list_display = ("id", "item", "quantity", "status", "placed")
    list_filter = ("status",)
    search_fields = ("item",)
    actions = (export_action(jobs),)

    def get_queryset(self, request):
        return super().get_queryset(request).filter(tenant=request.user)
