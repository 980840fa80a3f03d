from exportjobs import Manager, RowsDataset
from shop.models import Order

COLUMNS = ["id", "item", "quantity"]


def orders(ctx):
    return Order.objects.filter(tenant=ctx.owner).order_by("id").values_list(*COLUMNS).iterator()


jobs = Manager()
jobs.register(RowsDataset("orders", rows=orders, columns=COLUMNS))
