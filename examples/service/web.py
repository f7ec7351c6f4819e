from db import Order, Session
from fastapi import FastAPI, HTTPException
from jobs import confirm
from pydantic import BaseModel

api = FastAPI()


class NewOrder(BaseModel):
    email: str
    card: str


async def charge(card: str) -> None:
    """This stands in for a payment provider."""
    if card == "declined":
        raise HTTPException(402, "the card was declined")


@api.post("/orders", status_code=201)
async def place_order(new: NewOrder) -> dict[str, int]:
    async with Session.begin() as session:
        session.add(order := Order(email=new.email))
        await session.flush()
        await confirm.options(connection=session).enqueue_async(order.id)
        await charge(new.card)
    return {"order": order.id}
