"""The settings that a manifest declares, and the values that a user may give them."""

import math
import re
import unicodedata
from typing import Any, Literal
from urllib.parse import urlsplit

import msgspec

from bide.execution.destinations import parse_destination
from bide.model.errors import InvalidInput
from bide.model.units import parse_switch

MOST_SETTINGS = 32
MOST_CHOICES = 50
LONGEST_LABEL = 100
LONGEST_VALUE = 2000
LARGEST_NUMBER = 2**53
_NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?"
# Besides control characters, these can make a line show other than it reads.
_DECEPTIVE = re.compile("[\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def is_one_line(text: str) -> bool:
    return not _DECEPTIVE.search(text) and not any(unicodedata.category(char) in ("Cc", "Cs") for char in text)


class Setting(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    type: Literal["text", "number", "switch", "choice", "url", "secret"]
    label: str = ""
    default: Any = None
    choices: tuple[str, ...] = ()
    min: int | float | None = None
    max: int | float | None = None

    def checked(self) -> "Setting":
        """The declaration with its default in the form that a job gets. Raises InvalidInput if it makes no sense."""
        for text in (self.label, *self.choices):
            if len(text) > LONGEST_LABEL or not is_one_line(text):
                raise InvalidInput(f"a label or a choice is one line of at most {LONGEST_LABEL} characters")
        if (self.type == "choice") != bool(self.choices) or len(self.choices) > MOST_CHOICES:
            raise InvalidInput(f"a setting of the type choice, and no other, has from 1 to {MOST_CHOICES} choices")
        bounds = [bound for bound in (self.min, self.max) if bound is not None]
        if bounds and (self.type != "number" or not all(abs(bound) <= LARGEST_NUMBER for bound in bounds)):
            raise InvalidInput("only a number has a min and a max, and they are finite")
        if bounds != sorted(bounds):
            raise InvalidInput("its min is above its max")
        if self.type == "secret" and self.default is not None:
            raise InvalidInput("a secret has no default, since anyone can read a manifest")
        if self.default is None or (self.type == "url" and self.default == ""):
            return msgspec.structs.replace(self, default=None)
        return msgspec.structs.replace(self, default=self.parse(self.default, "its default"))

    def parse(self, given: object, name: str) -> Any:
        """A value of its type, from such a value or from text as a person would type it."""
        if isinstance(given, str) and len(given) > LONGEST_VALUE:
            raise InvalidInput(f"{name} is too long: the limit is {LONGEST_VALUE:,} characters")
        if self.type == "number":
            return self._number(given, name)
        if self.type == "switch":
            return parse_switch(given, name)
        if not isinstance(given, str):
            raise InvalidInput(f"{name} must be text, not {type(given).__name__}")
        if self.type == "choice":
            return self._choice(given, name)
        if self.type == "url":
            return _url(given, name)
        if self.type == "secret":
            return parse_secret(given)
        if not is_one_line(given):
            raise InvalidInput(f"{name} must be one line of text")
        return given

    def _number(self, given: object, name: str) -> int | float:
        if isinstance(given, str) and re.fullmatch(_NUMBER, text := given.strip()):
            given = int(text) if text.lstrip("+-").isdecimal() else float(text)
        if isinstance(given, bool) or not isinstance(given, int | float):
            raise InvalidInput(f"{name} must be a number, such as 12 or 0.5, not {given!r:.50}")
        least = -LARGEST_NUMBER if self.min is None else self.min
        most = LARGEST_NUMBER if self.max is None else self.max
        if (isinstance(given, float) and math.isnan(given)) or not least <= given <= most:
            raise InvalidInput(f"{name} must be from {least} to {most}")
        return given

    def _choice(self, given: str, name: str) -> str:
        if given in self.choices:
            return given
        for choice in self.choices:
            if choice.casefold() == given.strip().casefold():
                return choice
        raise InvalidInput(f"{name} must be one of {', '.join(self.choices)}, not {given!r:.50}")


def _url(given: str, name: str) -> str:
    url = given.strip()
    try:
        if is_one_line(url) and not re.search(r"[\s\\]", url) and origin_of(url):
            return url
    except ValueError:
        pass
    # The value is not quoted, since it may hold a password.
    raise InvalidInput(f"{name} must be an address such as https://example.org/notes, with no user or password")


def origin_of(url: str) -> str:
    parts = urlsplit(url)
    return parse_destination(f"{parts.scheme}://{parts.netloc}")


def parse_secret(given: str) -> str:
    secret = given.removeprefix("\ufeff").strip()
    if not (secret and secret.isascii() and secret.isprintable()):
        raise InvalidInput("a secret goes in a header, so it must be one line of ASCII")
    return secret


def values_of(declared: dict[str, Setting], chosen: dict[str, Any]) -> dict[str, Any]:
    """Each setting's value. The default stands in for one that a new version no longer accepts."""
    values = {name: setting.default for name, setting in declared.items()}
    for name in values.keys() & chosen.keys():
        try:
            values[name] = None if declared[name].type == "secret" else declared[name].parse(chosen[name], name)
        except InvalidInput:
            continue
    return values
