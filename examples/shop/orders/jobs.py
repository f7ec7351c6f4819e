from smtplib import SMTPRecipientsRefused

from django.core.mail import send_mail

import bide
from bide.django import app
from orders.models import Order


@app.job(retry=bide.Exponential("1s", attempts=15), permanent=(SMTPRecipientsRefused,))
def confirm(ctx: bide.Context, order_id: int) -> None:
    order = Order.objects.get(id=order_id)
    # The mail goes last, so that no failure after it can lead to a second one.
    send_mail(f"Order {order.id}", "Thank you for your order.", "shop@example.org", [order.email])
