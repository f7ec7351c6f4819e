"""The agents' own quotas. They are readings to be shown, and are never added to tokens."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import msgspec

import bide
from bide.usage.adapter import aware
from bide.usage.adapters import locations
from bide.usage.storage import records
from bide.usage.views import Limit

_LONGEST_CACHE = 4 * 1024 * 1024
_MONTH = 30 * 24 * 60
_Amount = Annotated[float, msgspec.Meta(ge=-(10**12), le=10**12)] | None


def current(app: bide.App) -> list[Limit]:
    """The newest reading of each limit, unless its window has been reset since."""
    with app.tables.read() as sql:
        readings, settings = records.limits(sql), records.settings(sql)
        is_off = any(source.agent == "copilot" and not source.enabled for source in records.sources(sql))
    if not settings.manual_roots_only and not is_off:
        readings += _of_copilot(locations.copilot_cache(os.environ, Path.home()))
    newest = {(one.agent, one.name): one for one in sorted(readings, key=lambda one: one.read_at)}
    now = app.time()
    holding = (one for one in newest.values() if now < ends_at(one))
    return sorted(holding, key=lambda one: (one.agent, one.window_minutes or 0, one.name))


def ends_at(reading: Limit) -> datetime:
    """If the reset is not known, it is one window after the reading at the latest."""
    return reading.resets_at or reading.read_at + timedelta(minutes=reading.window_minutes or _MONTH)


class _Snapshot(msgspec.Struct):
    entitlement: _Amount = None
    quota_remaining: _Amount = None
    remaining: _Amount = None
    unlimited: bool | None = None
    timestamp_utc: datetime | None = None


class _Response(msgspec.Struct):
    copilot_plan: Annotated[str, msgspec.Meta(max_length=100)] | None = None
    quota_reset_date_utc: str | None = None
    quota_reset_date: str | None = None
    quota_snapshots: dict[str, _Snapshot | None] | None = None


class _Account(msgspec.Struct):
    response: _Response | None = None


class _Cache(msgspec.Struct, rename="camel"):
    copilot_user_cache: dict[str, _Account] = {}


def _of_copilot(path: Path) -> Iterator[Limit]:
    """Copilot keeps only its latest reading, in a cache that it may be rewriting. So a flaw means just no reading."""
    with suppress(OSError, ValueError, OverflowError, RecursionError, msgspec.DecodeError):
        if not path.is_file():
            return
        with path.open(encoding="utf-8-sig") as file:
            text = re.sub(r"(?m)^[ \t]*//.*", "", file.read(_LONGEST_CACHE))
        for account in msgspec.json.decode(text, type=_Cache, strict=False).copilot_user_cache.values():
            response = account.response or _Response()
            quota = (response.quota_snapshots or {}).get("premium_interactions") or _Snapshot()
            left = quota.remaining if quota.quota_remaining is None else quota.quota_remaining
            if left is None or (quota.entitlement or 0) < 1 or quota.unlimited:
                continue
            read_at = aware(quota.timestamp_utc or datetime.fromtimestamp(path.stat().st_mtime, UTC)).astimezone(UTC)
            used = min(10**6, max(0.0, round(100 - 100 * left / (quota.entitlement or 1), 6)))
            yield Limit("copilot", "month", used, read_at, _reset(response, read_at), _MONTH, response.copilot_plan)


def _reset(response: _Response, read_at: datetime) -> datetime:
    """Unless the cache says otherwise, premium requests are reset on the first of a month, UTC."""
    if given := response.quota_reset_date_utc or response.quota_reset_date:
        return aware(datetime.fromisoformat(given)).astimezone(UTC)
    return (datetime(read_at.year, read_at.month, 1, tzinfo=UTC) + timedelta(days=31)).replace(day=1)
