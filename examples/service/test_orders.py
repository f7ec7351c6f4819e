"""Each test runs in a transaction that is rolled back. Run them with DATABASE_URL and MAIL_API set."""

import httpx
import pytest
from db import Session, engine
from jobs import app, confirm
from web import api

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def jobs(harness):
    async with engine.connect() as connection:
        await connection.begin()
        Session.configure(bind=connection, join_transaction_mode="create_savepoint")
        yield harness(app, connection=connection)
        await connection.rollback()
    await engine.dispose()


@pytest.fixture
def sent(monkeypatch):
    mails = []

    async def send(self, request):
        mails.append(request.content)
        return httpx.Response(200)

    monkeypatch.setattr(httpx.AsyncHTTPTransport, "handle_async_request", send)
    return mails


async def place_order(card):
    async with httpx.AsyncClient(transport=httpx.ASGITransport(api), base_url="http://test") as client:
        return (await client.post("/orders", json={"email": "ada@example.org", "card": card})).json()


async def test_an_order_is_confirmed(jobs, sent):
    placed = await place_order("good")
    await jobs.assert_enqueued_async(confirm, order_id=placed["order"])
    await jobs.drain_async()
    assert [b"ada@example.org" in mail for mail in sent] == [True]


async def test_a_declined_card_sends_no_mail(jobs, sent):
    await place_order("declined")
    await jobs.assert_not_enqueued_async(confirm)
    await jobs.drain_async()
    assert sent == []
