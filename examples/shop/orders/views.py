from django.db import transaction
from django.http import HttpRequest, JsonResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from orders.jobs import confirm
from orders.models import Order


class Declined(Exception):
    pass


def charge(card: str) -> None:
    """This stands in for a payment provider."""
    if card == "declined":
        raise Declined


@csrf_exempt
@require_POST
def place_order(request: HttpRequest) -> JsonResponse:
    try:
        with transaction.atomic():
            order = Order.objects.create(email=request.POST["email"])
            confirm.enqueue(order.id)
            charge(request.POST["card"])
    except Declined:
        return JsonResponse({"error": "the card was declined"}, status=402)
    return JsonResponse({"order": order.id}, status=201)
