"""The types beyond msgspec's own that arguments and results may have."""

from pathlib import PurePath
from typing import Any


def encode_other(value: object) -> object:
    if isinstance(value, PurePath):
        return str(value)
    if hasattr(value, "model_dump"):  # The value is a pydantic model.
        return value.model_dump(mode="json", by_alias=False, round_trip=True)
    raise TypeError(f"a {type(value).__name__} cannot be stored as JSON")


def decode_other(kind: Any, value: Any) -> Any:
    if isinstance(kind, type) and issubclass(kind, PurePath):
        return kind(value)
    if hasattr(kind, "model_validate_json"):  # A strict model takes a date as text only from JSON.
        import json

        return kind.model_validate_json(json.dumps(value), by_name=True, by_alias=False)
    return value
