from exportjobs import Manager
from exportjobs.contrib.django import QuerySetDataset
from shop.models import Order


def orders(ctx):
    return Order.objects.filter(tenant=ctx.owner).order_by("id")


jobs = Manager()
jobs.register(QuerySetDataset("orders", orders, columns=["id", "item", "quantity", "status", "placed"]))
