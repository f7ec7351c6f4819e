"""What `ctx.commit` hands to `on_commit`, and what comes back, as MessagePack."""

from datetime import datetime, time
from functools import cache
from typing import Any

import msgspec

from bide.execution import zoned_times
from bide.execution.payloads import decode_other_zoned, fields_of
from bide.model.encoding import decode_other, encode_other

_WITH_ZONES = b"\xc1"  # MessagePack never uses this byte.
_TIMELESS = frozenset({int, float, bool, str, bytes, type(None)})


def pack(value: object) -> bytes:
    packed = msgspec.msgpack.encode(value, enc_hook=encode_other)  # It refuses a value that contains itself.
    if _has_local_time(value):
        return _WITH_ZONES + msgspec.msgpack.encode(zoned_times.with_zones_and_offsets(value))
    return packed


def unpack(packed: bytes, kind: Any = Any) -> Any:
    if packed.startswith(_WITH_ZONES):
        value = zoned_times.with_times(msgspec.msgpack.decode(packed.removeprefix(_WITH_ZONES)))
        return msgspec.convert(value, kind, dec_hook=decode_other_zoned)
    return msgspec.msgpack.decode(packed, type=kind, dec_hook=decode_other)


def _has_local_time(value: object) -> bool:
    unseen: list[Any] = [value]
    while unseen:
        each = unseen.pop()
        if type(each) in _TIMELESS:
            continue
        if isinstance(each, dict):
            unseen += each
            unseen += each.values()
        elif isinstance(each, list | tuple | set | frozenset):
            unseen += each
        elif not isinstance(each, datetime | time):
            unseen += (getattr(each, name, None) for name in _fields_for_times(each.__class__))
        elif zoned_times.is_local(each):
            return True
    return False


@cache
def _fields_for_times(kind: type) -> list[str]:
    """A batch may hold many thousands of records, so those of a Struct are passed over if their type has no time."""
    if not issubclass(kind, msgspec.Struct):
        return list(fields_of(kind))
    try:
        return [field.name for field in msgspec.structs.fields(kind) if _admits_time(field.type)]
    except (NameError, TypeError):  # msgspec encodes a Struct even if it cannot resolve or decode its annotations.
        return list(fields_of(kind))


def _admits_time(kind: Any) -> bool:
    from msgspec import inspect

    unseen: list[object] = [inspect.type_info(kind)]
    seen = set()
    while unseen:
        part = unseen.pop()
        if isinstance(part, inspect.DateTimeType | inspect.TimeType | inspect.AnyType | inspect.CustomType):
            return True
        if isinstance(part, tuple):
            unseen += part
        elif isinstance(part, inspect.Type | inspect.Field) and id(part) not in seen:  # A type may refer to itself.
            seen.add(id(part))
            unseen += msgspec.structs.astuple(part)
    return False
