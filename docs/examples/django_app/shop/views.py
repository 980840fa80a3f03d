import csv

from django.contrib.auth.decorators import login_required
from django.http import HttpResponse

from exportjobs.contrib.django import background
from shop.exports import jobs


@login_required
@background(jobs)
def statement(request):
    response = HttpResponse(content_type="text/csv")
    csv.writer(response).writerows(request.user.order_set.order_by("id").values_list("item", "quantity"))
    return response
