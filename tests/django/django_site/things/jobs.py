from django.db import transaction

import bide
from bide.django import app
from things.models import Thing


@app.job
def count(ctx, name: str = "") -> int:
    return Thing.objects.filter(name__startswith=name).count()


@app.job
async def count_async(ctx) -> int:
    await ctx.commit_async()
    return await Thing.objects.acount()


@app.job
def make(ctx, name: str) -> None:
    Thing.objects.create(name=name)
    ctx.enqueue(count, name)
    ctx.commit()
    ctx.sleep("10m")


@app.job(on=bide.Event("changed"))
def recount(ctx) -> list[int]:
    return [ctx.cause.count, Thing.objects.count()]


@app.job
def think_again(ctx) -> None:
    with transaction.atomic():
        make.enqueue("undone by a handler")
        app.emit("changed")
        transaction.set_rollback(True)


@app.job(timeout="20s")
def checkpoint_in_a_transaction(ctx) -> None:
    with transaction.atomic():
        ctx.commit()
