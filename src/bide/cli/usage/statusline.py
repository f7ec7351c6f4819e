"""`bide usage statusline`."""

import os
import sys
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, TypeVar

import click
import msgspec

import bide
from bide import formats
from bide.cli.target import Target, pass_target
from bide.cli.usage import amounts
from bide.usage import Collector, Limit, StatusLine
from bide.usage.reports.text import one_line
from bide.usage.views import Percent

T = TypeVar("T")
_LONGEST_WAIT = 2.0
_LONGEST_INPUT = 1024 * 1024
_WINDOWS = {"five_hour": ("5h", 5 * 60), "seven_day": ("week", 7 * 24 * 60)}
_Amount = Annotated[float, msgspec.Meta(ge=0, le=10**12)]
_EpochSeconds = Annotated[float, msgspec.Meta(ge=10**9, le=10**10)]


class _Input:
    """What Claude Code says. A value that is missing or odd costs only its own part of the line."""

    def __init__(self, data: bytes) -> None:
        self._tree: Any = None
        with suppress(msgspec.DecodeError, RecursionError):
            self._tree = msgspec.json.decode(data.decode("utf-8-sig", errors="replace"))

    def get(self, path: str, kind: type[T] | Any) -> T | None:
        value = self._tree
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        try:
            converted: T = msgspec.convert(value, kind, strict=False)
        except (msgspec.ValidationError, OverflowError):
            return None
        return converted

    def limits(self, now: datetime) -> list[Limit]:
        readings = []
        for key, (name, minutes) in _WINDOWS.items():
            used: float | None = self.get(f"rate_limits.{key}.used_percentage", Percent)
            seconds: float | None = self.get(f"rate_limits.{key}.resets_at", _EpochSeconds)
            resets_at = None if seconds is None else datetime.fromtimestamp(seconds, UTC)
            if used is not None:
                readings.append(Limit("claude", name, used, now, resets_at, minutes))
        return readings


@click.command()
@pass_target
def statusline(target: Target) -> None:
    """One line for Claude Code's status line, from the JSON that it gives on standard input.

    \b
    In ~/.claude/settings.json:
    "statusLine": {"type": "command", "command": "bide usage statusline"}
    """
    lines = ["usage: waiting for Claude Code's JSON on standard input"]
    # Whatever the work may come to wait for, such as a network drive, the best line so far is printed in time.
    worker = threading.Thread(target=_work, args=(target, lines), daemon=True)
    worker.start()
    worker.join(_LONGEST_WAIT)
    with suppress(OSError):
        sys.stdout.buffer.write(one_line(lines[-1]).encode(errors="replace") + b"\n")
        sys.stdout.flush()
    if worker.is_alive():
        os._exit(0)  # Closing the app would wait for the same thing.


def _work(target: Target, lines: list[str]) -> None:
    given, now = _Input(b""), datetime.now(UTC)
    try:
        given = _Input(b"" if sys.stdin.isatty() else sys.stdin.buffer.read(_LONGEST_INPUT))
        readings = given.limits(now)
        lines.append(_line(given, ["usage is not ready"], readings, now))
        found = Collector.of(target.app).status_line(given.get("session_id", str), readings)
        lines.append(_line(given, _costs(given, found), found.limits, now))
    except Exception as error:
        cause = str(error)[:120] if isinstance(error, bide.BideError) else type(error).__name__
        lines.append(_line(given, [f"no usage: {cause}"], given.limits(now), now))


def _costs(given: _Input, found: StatusLine) -> list[str]:
    own = amounts.cost(found.conversation)
    claimed: float | None = given.get("cost.total_cost_usd", _Amount)
    if claimed and not found.conversation.cost_usd:
        own = formats.dollars(claimed)
    is_known = claimed or given.get("session_id", str)
    parts = [f"{own} conversation" if is_known else "unknown conversation", f"{amounts.cost(found.day)} today"]
    parts.append("no active block")
    if block := found.block:
        left = f"{amounts.time_left(timedelta(seconds=block.seconds_left or 0))} left"
        hourly = block.pace and block.pace.cost_usd_per_hour
        parts[-1] = f"{amounts.cost(block.usage)} block ({left}{f', {formats.dollars(hourly)}/h' if hourly else ''})"
    return [*parts, "catching up"] if found.behind else parts


def _line(given: _Input, costs: list[str], limits: list[Limit], now: datetime) -> str:
    model: str = given.get("model.display_name", str) or given.get("model.id", str) or "Claude"
    parts = [model[:60], *costs]
    for limit in limits:
        reset = f" ({amounts.time_left(limit.resets_at - now)})" if limit.resets_at and limit.resets_at > now else ""
        parts.append(f"{limit.name} {limit.used_percent:.0f}%{reset}")
    if (context := _context_percent(given)) is not None:
        parts.append(f"context {context:.0f}%")
    return " | ".join(parts)


def _context_percent(given: _Input) -> float | None:
    stated: float | None = given.get("context_window.used_percentage", Percent)
    used: float | None = given.get("context_window.total_input_tokens", _Amount)
    size: float | None = given.get("context_window.context_window_size", _Amount)
    return 100 * used / size if stated is None and used is not None and size and size >= 1 else stated


COMMANDS = [statusline]
