"""The base of the values that a job is defined with."""

from typing import Any, ClassVar, Self

from bide.model.errors import InvalidInput
from bide.model.units import Duration


class Value:
    """Immutable, and stored as the arguments of its constructor.

    A subclass checks each argument and keeps it in the attribute of the same name, so a stored or
    imported definition passes the same checks as a typed one. Attributes with an underscore are derived.
    """

    _kinds: ClassVar[dict[str, type["Value"]]] = {}

    def __init_subclass__(cls) -> None:
        Value._kinds.setdefault(cls.__name__, cls)

    @classmethod
    def kind_named(cls, name: str) -> type["Value"]:
        return cls._kinds[name]

    def __setattr__(self, name: str, value: object) -> None:
        if name in self.__dict__:
            raise AttributeError(f"{type(self).__name__} is immutable")
        object.__setattr__(self, name, value)

    def arguments(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if not name.startswith("_")}

    def replace(self, **changes: Any) -> Self:
        return type(self)(**(self.arguments() | changes))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.arguments() == other.arguments()

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in self.arguments().items() if value is not None)
        return f"{type(self).__name__}({given})"

    def to_json(self) -> dict[str, Any]:
        given = {name: _to_json(value) for name, value in self.arguments().items() if value is not None}
        return {"$": type(self).__name__, **given}


def _to_json(value: object) -> object:
    if isinstance(value, Value):
        return value.to_json()
    if isinstance(value, Duration):
        return str(value)
    if isinstance(value, tuple):
        return [_to_json(item) for item in value]
    return value


def from_json(stored: Any) -> Any:
    """The inverse of `Value.to_json`."""
    if isinstance(stored, list):
        return tuple(from_json(item) for item in stored)
    if not isinstance(stored, dict) or "$" not in stored:
        return stored
    arguments = {name: from_json(value) for name, value in stored.items() if name != "$"}
    try:
        return Value.kind_named(stored["$"])(**arguments)
    except (KeyError, TypeError) as error:
        raise InvalidInput(f"a stored {stored['$']} is not understood ({error}): upgrade Bide") from None


def instance_of(given: Any, kind: type, what: str, example: str) -> Any:
    if given is not None and not isinstance(given, kind):
        raise InvalidInput(f"{what} takes a value such as {example}, not {given!r}")
    return given


def tuple_of(given: Any, kind: type, what: str, example: str) -> tuple[Any, ...]:
    """One value or several, as a tuple without repeats."""
    items = given if isinstance(given, list | tuple | set | frozenset) else [given]
    return tuple(dict.fromkeys(instance_of(item, kind, what, example) for item in items if item is not None))
