"""Times in a named zone. JSON's usual text for a time holds only its offset, so these are stored with the name.

The stored form is `{"$time": "2030-03-30T12:00:00+01:00", "zone": "Europe/Berlin"}`.
"""

from collections.abc import Callable
from datetime import datetime, time
from typing import Any

import msgspec

from bide.model.encoding import encode_other

_TAG = "$time"


def zone_name(value: datetime | time) -> str | None:
    """The attribute is `key` in zoneinfo, and `zone` in pytz."""
    return getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)


def has_zones(text: str) -> bool:
    return f'"{_TAG}"' in text


def with_zones(value: object) -> Any:
    """The value as JSON's own types, with each time that has a named zone in its stored form."""
    return _tagged(msgspec.to_builtins(value, builtin_types=(datetime, time), enc_hook=_dump))


def decode(text: str) -> Any:
    """JSON's own types, and the times that were stored with their zones."""
    return _replaced(msgspec.json.decode(text), _in_zone)


def decode_plainly(text: str) -> Any:
    """JSON's own types alone, for a reader that has no annotation: each time is text, with its offset."""
    value = msgspec.json.decode(text)
    return _replaced(value, lambda moment, zone: moment) if has_zones(text) else value


def _dump(value: Any) -> object:
    dumped = encode_other(value)
    if hasattr(value, "model_dump"):
        return _with_times(dumped, value.model_dump(by_alias=False, round_trip=True))
    return dumped


def _with_times(dumped: Any, original: Any) -> Any:
    """A pydantic model's JSON, with its zoned times put back from its Python values."""
    if isinstance(original, datetime | time) and zone_name(original):
        return original
    if isinstance(dumped, dict | list) and isinstance(original, dict | list | tuple) and len(dumped) == len(original):
        if isinstance(dumped, dict) and isinstance(original, dict):
            return dict(zip(dumped, map(_with_times, dumped.values(), original.values()), strict=True))
        if isinstance(dumped, list):
            return list(map(_with_times, dumped, original))
    return dumped


def _tagged(value: Any) -> Any:
    if isinstance(value, dict):
        if any(isinstance(key, datetime | time) and zone_name(key) for key in value):
            raise TypeError("a time that is a dict's key would lose its zone, unless it is given in UTC")
        return {key: _tagged(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_tagged(each) for each in value]
    if isinstance(value, datetime | time) and (zone := zone_name(value)):
        return {_TAG: value.isoformat(), "zone": zone}
    return value


def _replaced(value: Any, rebuild: Callable[[str, str], object]) -> Any:
    if isinstance(value, list):
        return [_replaced(each, rebuild) for each in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {_TAG, "zone"}:
        return rebuild(value[_TAG], value["zone"])
    return {key: _replaced(each, rebuild) for key, each in value.items()}


def _in_zone(text: str, name: str) -> datetime | time:
    from zoneinfo import ZoneInfo

    try:
        zone = ZoneInfo(name)
        if "T" not in text:
            return time.fromisoformat(text).replace(tzinfo=zone)
        moment = datetime.fromisoformat(text)
    except (KeyError, TypeError, ValueError):
        raise msgspec.ValidationError(f"{text!r:.50} in {name!r:.50} is no time in a zone that is known here") from None
    # The offset tells the two passes of a repeated hour apart. If the zone's rules have changed, the instant stands.
    for fold in (0, 1):
        if (local := moment.replace(tzinfo=zone, fold=fold)).utcoffset() == moment.utcoffset():
            return local
    return moment.astimezone(zone)
