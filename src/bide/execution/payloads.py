"""A handler's arguments and result as JSON, checked against its annotations."""

import inspect
import sys
import typing
from collections.abc import Callable, Collection, Mapping
from datetime import datetime, time
from functools import cached_property, partial
from typing import Any

import msgspec

from bide.execution import zoned_times
from bide.model.encoding import decode_other, encode_other
from bide.model.errors import InvalidInput
from bide.model.units import format_size
from bide.model.work import MAX_PAYLOAD

Migration = Callable[[dict[str, Any]], Mapping[str, Any]]
_Kind = inspect.Parameter
_AS_JSON_LEFT_THEM = (str, int, float, list, dict, set, frozenset, type(None))
_SCALARS = frozenset({int, float, bool, type(None)})
_SURELY_TOO_LARGE = 2 * MAX_PAYLOAD
_FEW, _SHORT = 32, 4096

_encode = msgspec.json.Encoder(enc_hook=encode_other).encode


def to_json(value: object, what: str) -> str:
    least_size, zoned = (0, False) if _is_small_and_flat(value) else _survey(value)
    if least_size > _SURELY_TOO_LARGE:
        raise _too_large(what, f"at least {least_size:,}")
    try:
        encoded = _encode(zoned_times.with_zones(value) if zoned else value)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InvalidInput(f"{what}: {error}; use JSON types, dataclasses, datetimes or paths") from None
    if len(encoded) > MAX_PAYLOAD:
        raise _too_large(what, f"{len(encoded):,}")
    return encoded.decode()


def _too_large(what: str, size: str) -> InvalidInput:
    return InvalidInput(
        f"{what}: {size} bytes is over the limit of {format_size(MAX_PAYLOAD)}; "
        "store the data elsewhere and pass its id or path"
    )


def _is_small_and_flat(value: object) -> bool:
    """Most arguments are, and this is far quicker than a survey."""
    if type(value) is not dict or len(value) > _FEW:
        return False
    for key, each in value.items():
        if type(key) is not str or len(key) > _SHORT:
            return False
        if type(each) not in _SCALARS and (type(each) is not str or len(each) > _SHORT):
            return False
    return True


def _survey(value: object) -> tuple[int, bool]:
    """A lower bound on the size of its JSON, and whether it holds a time in a named zone.

    It stops once the value is surely too large, so that gigabytes are refused without being encoded.
    """
    size, zoned = 0, False
    unseen: list[Any] = [value]
    while unseen and size <= _SURELY_TOO_LARGE:
        each = unseen.pop()
        if type(each) in _SCALARS:
            continue
        if isinstance(each, (str, bytes, bytearray, memoryview)):
            size += len(each)
        elif isinstance(each, (dict, list, tuple, set, frozenset)):
            size += len(each)
            if size <= _SURELY_TOO_LARGE:
                unseen += each
                if isinstance(each, dict):
                    unseen += each.values()
        elif isinstance(each, (datetime, time)):
            zoned = zoned or zoned_times.zone_name(each) is not None
        else:
            fields = fields_of(type(each))
            size += len(fields)
            unseen += (getattr(each, name, None) for name in fields)
    return size, zoned


def _decode_zoned(text: str, kind: Any) -> Any:
    return msgspec.convert(zoned_times.decode(text), kind, str_keys=True, dec_hook=decode_other_zoned)


def decode_other_zoned(kind: Any, value: Any) -> Any:
    if hasattr(kind, "model_validate") and _survey(value)[1]:  # JSON text could not bring pydantic the zones.
        return kind.model_validate(value, strict=False, by_name=True, by_alias=False)
    return decode_other(kind, value)


def _from_json(text: str, kind: Any) -> Any:
    if zoned_times.has_zones(text):
        return _decode_zoned(text, kind)
    return msgspec.json.decode(text, type=kind, dec_hook=decode_other)


def to_plain_json(value: object, what: str) -> str:
    """For a value with no annotation, which must come back as it went in."""
    text = to_json(value, what)
    if not _same(msgspec.json.decode(text), value):
        raise InvalidInput(f"{what} would not come back from JSON as it is: use plain JSON values, with text keys")
    return text


def _same(decoded: Any, given: Any) -> bool:
    if decoded == given:
        return True
    if isinstance(given, list | tuple) and isinstance(decoded, list | tuple):
        return all(map(_same, decoded, given))
    if isinstance(given, dict) and isinstance(decoded, dict):
        return decoded.keys() == given.keys() and all(_same(decoded[key], given[key]) for key in given)
    if isinstance(given, dict) and isinstance(decoded, datetime | time):  # It merely looks like a stored time.
        return False
    if fields := fields_of(type(given)):
        alike = (_same(getattr(decoded, name, None), getattr(given, name, None)) for name in fields)
        return fields_of(type(decoded)) == fields and all(alike)
    if type(decoded) is type(given):  # Of two equal instants, one in a repeated hour compares as unequal.
        return isinstance(given, datetime | time)
    return not isinstance(decoded, _AS_JSON_LEFT_THEM)  # Any other was rebuilt by its annotation.


def fields_of(kind: type) -> Collection[str]:
    for listing in ("__struct_fields__", "__dataclass_fields__", "model_fields"):
        if fields := getattr(kind, listing, None):
            return list(fields)
    return [field.name for field in getattr(kind, "__attrs_attrs__", ())]


def defining(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function that was written, behind decorators, a partial or a callable object."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return defining(function.func)
    return function if inspect.isroutine(function) else type(function).__call__


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """From Python 3.14 on, asking for a signature evaluates its annotations. A name that is missing does no harm."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def annotations_of(function: Callable[..., Any], names: list[str]) -> dict[str, Any]:
    """Only the named ones are resolved, so a context imported just for type checking does no harm."""
    signature, namespace = signature_of(function), getattr(defining(function), "__globals__", {})
    given = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    given["return"] = signature.return_annotation
    holder = type(
        "Holder", (), {"__annotations__": {name: given[name] for name in names if given[name] is not _Kind.empty}}
    )
    try:
        return typing.get_type_hints(holder, namespace, {}, include_extras=True)
    except NameError as error:
        raise InvalidInput(f"an annotation cannot be resolved ({error}): define the type at module level") from None


class Signature:
    def __init__(self, job: str, function: Callable[..., Any], version: int, migrate: Mapping[int, Migration]) -> None:
        self._job, self._function, self.version, self._migrate = job, function, version, migrate
        self._what = f"the arguments of {job}"
        parameters = list(signature_of(function).parameters.values())
        if not parameters or parameters[0].kind not in (_Kind.POSITIONAL_ONLY, _Kind.POSITIONAL_OR_KEYWORD):
            raise InvalidInput(f"the first parameter of {job} must take the context: def {job}(ctx: bide.Context, ...)")
        self._named = parameters[1:]
        for parameter in self._named:
            if parameter.kind not in (_Kind.POSITIONAL_OR_KEYWORD, _Kind.KEYWORD_ONLY):
                raise InvalidInput(f"{job} has the parameter {parameter}, but a job's arguments are stored by name")
        if stray := [old for old in migrate if old not in self.versions]:
            raise InvalidInput(f"{job} is at version {version}, and no chain of migrations leads there from {stray[0]}")

    @cached_property
    def versions(self) -> list[int]:
        oldest = self.version
        while oldest - 1 in self._migrate:
            oldest -= 1
        return list(range(oldest, self.version + 1))

    @property
    def names(self) -> list[str]:
        return [parameter.name for parameter in self._named]

    @property
    def required(self) -> list[str]:
        return [parameter.name for parameter in self._named if parameter.default is _Kind.empty]

    def encoded_default(self, name: str) -> str | None:
        default = next(parameter.default for parameter in self._named if parameter.name == name)
        return None if default is _Kind.empty else to_json(default, f"the default of {name} in {self._job}")

    @cached_property
    def _types(self) -> dict[str, Any]:
        """Resolved at first use, when the types that the module defines further down exist."""
        hints = annotations_of(self._function, [parameter.name for parameter in self._named])
        return {parameter.name: hints.get(parameter.name, Any) for parameter in self._named}

    @cached_property
    def _decoder(self) -> "msgspec.json.Decoder[Any]":
        required = self.required
        fields = [
            (name, kind) if name in required else (name, kind, msgspec.UNSET) for name, kind in self._types.items()
        ]
        try:
            arguments = msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)
            return msgspec.json.Decoder(arguments, dec_hook=decode_other)
        except (TypeError, NameError) as error:
            raise InvalidInput(f"{self._what} cannot be stored as JSON: {error}") from None

    def _decode(self, payload: str) -> Any:
        if zoned_times.has_zones(payload):
            return _decode_zoned(payload, self._decoder.type)
        return self._decoder.decode(payload)

    def encode(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str:
        if args:
            by_position = dict(zip(self._types, args, strict=False))
            if len(args) > len(by_position) or by_position.keys() & kwargs.keys():
                raise InvalidInput(f"{self._what}: too many were given; it takes {self._usage()}")
            kwargs = {**by_position, **kwargs}
        payload = to_json(kwargs, self._what)
        try:
            decoded = self._decode(payload)
        except msgspec.ValidationError as error:
            raise InvalidInput(f"{self._what}: {error}; it takes {self._usage()}") from None
        for name, value in kwargs.items():
            if not _same(getattr(decoded, name), value):
                raise InvalidInput(
                    f"{self._what}: {name} would not come back from JSON as it is: "
                    "give it exactly the annotated type, and where that says Any, plain JSON values with text keys"
                )
        return payload

    def check_part(self, kwargs: Mapping[str, Any], supplied_later: str | None) -> None:
        if supplied_later is None:
            self.encode((), kwargs)
            return
        for name in set(self.required) - kwargs.keys() - {supplied_later}:
            raise InvalidInput(f"{self._what}: {name!r} is missing; it takes {self._usage()}")
        for name, value in kwargs.items():
            try:
                _from_json(to_json(value, self._what), self._types[name])
            except msgspec.ValidationError as error:
                raise InvalidInput(f"{self._what}: {name}: {error}") from None

    def decode(self, payload: str, version: int) -> dict[str, Any]:
        if version != self.version:
            values = zoned_times.decode(payload)
            for old in range(version, self.version):
                values = dict(self._migrate[old](values))
            payload = to_json(values, self._what)
        arguments = msgspec.structs.asdict(self._decode(payload))
        return {name: value for name, value in arguments.items() if value is not msgspec.UNSET}

    def decode_result(self, stored: str | None) -> Any:
        if stored is None:
            return None
        kind = annotations_of(self._function, ["return"]).get("return", Any)
        try:
            return zoned_times.decode_plainly(stored) if kind is Any else _from_json(stored, kind)
        except (msgspec.ValidationError, TypeError) as error:
            raise InvalidInput(f"the result of {self._job} does not fit its return annotation: {error}") from None

    def _usage(self) -> str:
        return f"({', '.join(map(str, self._named))})"
