from django.core import mail
from django.test import TestCase

from bide.django import app
from bide.testing import Harness
from orders.jobs import confirm


class OrderTests(TestCase):
    def setUp(self):
        self.jobs = self.enterContext(Harness(app))

    def test_an_order_is_confirmed(self):
        order = self.client.post("/orders", {"email": "ada@example.org", "card": "good"}).json()["order"]
        self.jobs.assert_enqueued(confirm, order_id=order)
        self.jobs.drain()
        assert [message.to for message in mail.outbox] == [["ada@example.org"]]

    def test_a_declined_card_sends_no_mail(self):
        self.client.post("/orders", {"email": "ada@example.org", "card": "declined"})
        self.jobs.assert_not_enqueued(confirm)
