"""The bounds on tags, and the names that a job tags by or redacts."""

import re
from collections.abc import Iterable, Sequence

from bide.model.errors import InvalidInput

MOST_TAGS, LONGEST_NAME, LONGEST_VALUE = 16, 64, 200
_USUAL_SECRETS = re.compile(
    r"(?:password|passwd|passphrase|secret|token|(?:api|access|private|secret)key|authorization|credentials?|cookie)$"
)


def valid_tag_name(name: object) -> str:
    if not (isinstance(name, str) and 0 < len(name) <= LONGEST_NAME and name.isprintable() and "=" not in name):
        raise InvalidInput(f"a tag's name is 1 to {LONGEST_NAME} printable characters with no '=', not {name!r:.50}")
    return name


def names(given: str | Sequence[str], what: str) -> tuple[str, ...]:
    listed = [given] if isinstance(given, str) else given
    if not isinstance(listed, list | tuple) or not all(isinstance(name, str) and name for name in listed):
        raise InvalidInput(f"{what} is a list of names, such as ['customer'], not {given!r:.50}")
    return tuple(dict.fromkeys(listed))


def tag_names(given: str | Sequence[str]) -> tuple[str, ...]:
    listed = tuple(map(valid_tag_name, names(given, "tag_by")))
    if len(listed) > MOST_TAGS:
        raise InvalidInput(f"tag_by names {len(listed)} arguments, and the most is {MOST_TAGS}")
    return listed


def is_secret(name: str, redacted: Sequence[str]) -> bool:
    plain = _plain(name)
    return plain in map(_plain, redacted) or _USUAL_SECRETS.search(plain) is not None


def _plain(name: str) -> str:
    """API-Key, apiKey and api_key are one name."""
    return re.sub(r"[-_ ]", "", name).casefold()


def parse_tags(typed: Iterable[str]) -> dict[str, str]:
    """Tags as people type them, each as "name=value"."""
    tags: dict[str, str] = {}
    for text in typed:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not equals:
            raise InvalidInput(f"a tag is given as NAME=VALUE, such as customer=1237, not {text!r:.50}")
        if tags.setdefault(valid_tag_name(name), value) != value:
            raise InvalidInput(f"a run has one value of the tag {name!r}, so it cannot match two: give one")
    return tags
