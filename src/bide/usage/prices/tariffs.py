"""A model's prices over time, in whole numbers, so that sums agree however they are grouped."""

from bisect import bisect_right
from collections.abc import Sequence

import msgspec

QUARTERS_A_DAY = 96
UNITS_A_DOLLAR = 10**15
Offer = tuple[str | None, str | None, str | None]
"""provider, model, speed"""


class Rates(msgspec.Struct, frozen=True, array_like=True):
    """For one token, or one search or call."""

    input: int
    output: int
    cache_read: int
    cache_write: int
    cache_write_1h: int
    reasoning: int
    search: int = 0
    call: int = 0

    def cost(self, counts: Sequence[int]) -> int:
        calls, fresh, output, read, written, for_an_hour, reasoning, searches = counts
        return (
            fresh * self.input
            + (output - reasoning) * self.output
            + reasoning * self.reasoning
            + read * self.cache_read
            + (written - for_an_hour) * self.cache_write
            + for_an_hour * self.cache_write_1h
            + searches * self.search
            + calls * self.call
        )


def rates(dollars: dict[str, float | None]) -> Rates:
    """From prices for a million tokens, or a thousand searches or calls. A kind with no price has its parent's."""
    units = {name: round(price * (UNITS_A_DOLLAR // 10**6)) for name, price in dollars.items() if price is not None}
    fresh, output = units.get("input", 0), units.get("output", 0)
    written = units.get("cache_write", fresh)
    return Rates(
        input=fresh,
        output=output,
        cache_read=units.get("cache_read", fresh),
        cache_write=written,
        cache_write_1h=units.get("cache_write_1h", written),
        reasoning=units.get("reasoning", output),
        search=1000 * units.get("search", 0),
        call=1000 * units.get("call", 0),
    )


Tiers = list[tuple[int, Rates]]
"""Each applies to prompts longer than its number. There are none if the price is not known."""


class Tariff(msgspec.Struct, frozen=True, array_like=True):
    """`tiers[d][q]` holds from the UTC day `days[d]` and, on each day, from the quarter of an hour `quarters[q]`.

    `origin` says in words which entry of which list this is, or why there is none.
    """

    days: list[int]
    quarters: list[int]
    tiers: list[list[Tiers]]
    origin: str = "an earlier price list"

    def tiers_at(self, quarter: int) -> Tiers:
        day, within = divmod(quarter, QUARTERS_A_DAY)
        return self.tiers[bisect_right(self.days, day) - 1][bisect_right(self.quarters, within) - 1]

    def at(self, quarter: int, prompt: float) -> Rates | None:
        return next((rates for start, rates in reversed(self.tiers_at(quarter)) if prompt > start), None)


def unpriced(why: str) -> Tariff:
    return Tariff([0], [0], [[[]]], why)


UNKNOWN = unpriced("the price list does not have it")
