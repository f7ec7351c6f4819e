import os
from collections.abc import AsyncIterator

import httpx
import sentry_sdk
from db import DATABASE_URL, Order, Session, engine

import bide

sentry_sdk.init()  # It reads SENTRY_DSN. Failed jobs reach it with nothing more.

app = bide.App("service", store=DATABASE_URL)


@app.lifespan
async def resources() -> AsyncIterator[dict[str, object]]:
    async with httpx.AsyncClient(base_url=os.environ["MAIL_API"], timeout=30) as mail:
        yield {"mail": mail}
    await engine.dispose()


@app.job(retry=bide.Exponential("1s", attempts=15))
async def confirm(ctx: bide.Context, order_id: int) -> None:
    async with Session() as session:
        order = await session.get_one(Order, order_id)
    # The mail goes last, so that no failure after it can lead to a second one.
    answer = await ctx.resources["mail"].post("/send", json={"to": order.email, "subject": f"Order {order.id}"})
    if answer.status_code == 422:
        raise bide.Fail(f"the address of order {order.id} was refused")
    answer.raise_for_status()
