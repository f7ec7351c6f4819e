"""Times in a named zone. JSON's usual text for a time holds only its offset, so these are stored with the name.

The stored form is `{"$time": "2030-03-30T12:00:00+01:00", "zone": "Europe/Berlin"}`.
"""

import re
from collections.abc import Callable
from datetime import UTC, datetime, time
from typing import Any

import msgspec

from bide.model.encoding import encode_other

_TAG = "$time"
_ZONE_FILE = re.compile(r"tzfile\('(?:.*/zoneinfo/)?(\w[\w/+-]*)'\)")


def zone_name(value: datetime | time) -> str | None:
    """The attribute is `key` in zoneinfo, and `zone` in pytz. A zone of dateutil 2 shows only its file."""
    zone = value.tzinfo
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(name)
    file = _ZONE_FILE.fullmatch(repr(zone))
    return file[1] if file else None


def has_zones(text: str) -> bool:
    return f'"{_TAG}"' in text


def with_zones(value: object) -> Any:
    """The value as JSON's own types, with each time that has a named zone in its stored form."""
    return _tagged(msgspec.to_builtins(value, builtin_types=(datetime, time), enc_hook=_dump), zone_name)


def with_zones_and_offsets(value: object) -> Any:
    """The same for MessagePack, which has bytes, and would turn any time into UTC. A bare offset has the name ""."""
    plain = msgspec.to_builtins(value, builtin_types=(datetime, time, bytes, bytearray, memoryview), enc_hook=_dump)
    return _tagged(plain, lambda moment: (zone_name(moment) or "") if is_local(moment) else None)


def is_local(value: datetime | time) -> bool:
    return value.tzinfo is not None and value.tzinfo != UTC


def decode(text: str) -> Any:
    """JSON's own types, and the times that were stored with their zones."""
    return with_times(msgspec.json.decode(text))


def with_times(value: Any) -> Any:
    return _replaced(value, _in_zone)


def decode_plainly(text: str) -> Any:
    """JSON's own types alone, for a reader that has no annotation: each time is text, with its offset."""
    value = msgspec.json.decode(text)
    return _replaced(value, lambda moment, zone: moment) if has_zones(text) else value


def _dump(value: Any) -> object:
    dumped = encode_other(value)
    if hasattr(value, "model_dump"):
        return _with_zoned_fields(dumped, value.model_dump(by_alias=False, round_trip=True))
    return dumped


def _with_zoned_fields(dumped: Any, original: Any) -> Any:
    """A pydantic model's JSON, with its zoned times put back from its Python values."""
    if isinstance(original, datetime | time) and zone_name(original):
        return original
    if isinstance(dumped, dict | list) and isinstance(original, dict | list | tuple) and len(dumped) == len(original):
        if isinstance(dumped, dict) and isinstance(original, dict):
            return dict(zip(dumped, map(_with_zoned_fields, dumped.values(), original.values()), strict=True))
        if isinstance(dumped, list):
            return list(map(_with_zoned_fields, dumped, original))
    return dumped


def _tagged(value: Any, name_of: Callable[[datetime | time], str | None]) -> Any:
    if isinstance(value, dict):
        if any(isinstance(key, datetime | time) and zone_name(key) for key in value):
            raise TypeError("a time that is a dict's key would lose its zone, unless it is given in UTC")
        return {key: _tagged(each, name_of) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_tagged(each, name_of) for each in value]
    if isinstance(value, datetime | time) and (zone := name_of(value)) is not None:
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
        if not name:
            return datetime.fromisoformat(text) if "T" in text else time.fromisoformat(text)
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
