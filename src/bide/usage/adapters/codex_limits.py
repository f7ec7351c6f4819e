"""The readings of its rate limits that Codex logs with each count of tokens."""

from datetime import datetime
from typing import Annotated

import msgspec

from bide.usage.adapter import Seconds, Visit, aware, from_seconds
from bide.usage.views import Limit, Percent

_WINDOW_NAMES = {24 * 60: "day", 7 * 24 * 60: "week", 30 * 24 * 60: "month"}
_Word = Annotated[str, msgspec.Meta(max_length=100)] | None
_Relative = Annotated[float, msgspec.Meta(ge=0, le=10**9)] | None


class _Window(msgspec.Struct, gc=False):
    used_percent: Percent | None = None
    window_minutes: Annotated[int, msgspec.Meta(ge=0, le=10**7)] | None = None
    resets_at: Seconds = None
    resets_in_seconds: _Relative = None


class _Limits(msgspec.Struct, gc=False):
    limit_id: _Word = None
    plan_type: _Word = None
    primary: _Window | None = None
    secondary: _Window | None = None


_decode = msgspec.json.Decoder(_Limits | None, strict=False).decode


class Readings:
    """Keeps the last reading of each limit in a file, until `hand_over`."""

    def __init__(self, visit: Visit) -> None:
        self._visit = visit
        self._newest: dict[str | None, tuple[datetime, _Limits]] = {}
        self._last_text, self._last = msgspec.Raw(), _Limits()

    def take(self, at: datetime, text: msgspec.Raw) -> None:
        if text != self._last_text:  # Most events repeat the reading before them.
            try:
                self._last, self._last_text = _decode(text) or _Limits(), text.copy()
            except (msgspec.DecodeError, UnicodeDecodeError):
                return
        if self._last.primary or self._last.secondary:
            self._newest[self._last.limit_id] = at, self._last

    def hand_over(self) -> None:
        for at, limits in self._newest.values():
            for rank, window in (("primary", limits.primary), ("secondary", limits.secondary)):
                if window and window.used_percent is not None:
                    self._visit.limit(_reading(aware(at), limits, rank, window))


def _reading(at: datetime, limits: _Limits, rank: str, window: _Window) -> Limit:
    name = _window_name(window.window_minutes) if window.window_minutes else rank
    if limits.limit_id not in (None, "codex"):
        name = f"{limits.limit_id}/{name}"
    resets_at = window.resets_at
    if resets_at is None and window.resets_in_seconds is not None:
        resets_at = min(at.timestamp() + window.resets_in_seconds, 10**11)
    used = window.used_percent or 0.0
    return Limit("codex", name, used, at, from_seconds(resets_at), window.window_minutes, limits.plan_type)


def _window_name(minutes: int) -> str:
    if minutes % 60 == 59:  # Early versions logged five hours as 299 minutes.
        minutes += 1
    return _WINDOW_NAMES.get(minutes) or (f"{minutes}m" if minutes % 60 else f"{minutes // 60}h")
