"""Costs, counts and times, in few characters."""

from datetime import timedelta

from bide import formats
from bide.usage import Row

_EIGHTHS = " ▏▎▍▌▋▊▉"


def cost(row: Row) -> str:
    if row.cost_usd is None:
        return "unpriced"
    return f">${row.cost_usd:,.2f}" if row.unpriced_calls else formats.dollars(row.cost_usd)


def compact(count: float) -> str:
    return formats.compact(count, aligned=True)


def time_left(length: timedelta) -> str:
    hours, minutes = divmod(max(0, int(length.total_seconds())) // 60, 60)
    if hours >= 24:
        return f"{hours // 24}d {hours % 24}h"
    return f"{hours}h {minutes:02}m" if hours else f"{minutes}m"


def bar(share: float, room: int) -> str:
    """Any share above nothing shows."""
    if share <= 0:
        return ""
    whole, rest = divmod(max(1, round(min(1, share) * room * 8)), 8)
    return ("█" * whole + _EIGHTHS[rest]).rstrip()
