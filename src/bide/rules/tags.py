"""Tags, which are stored as "name=value" and outlast a run's arguments."""

from collections.abc import Mapping
from enum import Enum
from uuid import UUID

import msgspec

from bide.model.errors import InvalidInput
from bide.model.spec import JobSpec
from bide.model.tags import LONGEST_VALUE, MOST_TAGS, valid_tag_name

_arguments = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def given(tags: Mapping[str, object]) -> tuple[str, ...]:
    """The tags of an enqueue, which are refused if they would have to be shortened."""
    checked = sought(tags)
    for name, value in tags.items():
        if not _fits(_as_text(value)):
            raise InvalidInput(f"the tag {name!r} must be at most {LONGEST_VALUE} printable characters: use an id")
    return checked


def sought(tags: Mapping[str, object]) -> tuple[str, ...]:
    if not isinstance(tags, Mapping):
        raise InvalidInput(f"tags are a mapping, such as {{'customer': 1237}}, not {tags!r:.50}")
    if len(tags) > MOST_TAGS:
        raise InvalidInput(f"{len(tags)} tags were given, and the most is {MOST_TAGS}")
    return tuple(f"{valid_tag_name(name)}={stored_value(value)}" for name, value in tags.items())


def stored_value(value: object) -> str:
    return _shortened(_as_text(value))


def of_arguments(spec: JobSpec, payload: str) -> dict[str, str]:
    """An argument that is None gives no tag. One that is too long must not refuse its run, so it gives a digest."""
    arguments, tags = _arguments(spec.tag_defaults or "{}") | _arguments(payload or "{}"), {}
    for name in spec.tag_by or ():
        if name in arguments and (value := msgspec.json.decode(arguments[name])) is not None:
            text = value if isinstance(value, str) else msgspec.json.encode(value, order="sorted").decode()
            tags[name] = _shortened(text)
    return tags


def _as_text(value: object) -> str:
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, str | UUID):
        return str(value)
    if isinstance(value, int | float):
        return msgspec.json.encode(value).decode()
    raise InvalidInput(f"a tag's value is text, a number, a UUID or an enum, not {value!r:.50}")


def _fits(text: str) -> bool:
    return len(text) <= LONGEST_VALUE and text.isprintable()


def _shortened(text: str) -> str:
    if _fits(text):
        return text
    import hashlib

    return f"sha256:{hashlib.sha256(text.encode(errors='surrogatepass')).hexdigest()}"
