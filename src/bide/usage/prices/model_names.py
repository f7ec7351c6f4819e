"""Whether a name means the model that the price list matched it to.

The list matches many names by their start, so it would give `claude-opus-4-6-fast` the price of `claude-opus-4-6`.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

_SNAPSHOT = re.compile(r"[-@](20\d{6}|20\d\d-\d\d-\d\d|\d\d-\d\d|\d\d-20\d\d|[01]\d{2,3}|2\d{3})(?=$|[-:@\[])")
_VERSION = re.compile(r"(-v\d+(:\d+)?|:\d+)$")
_CONTEXT = re.compile(r"\[\d+[km]\]$")
_VENDOR = re.compile(r"^([a-z-]+\.)?(anthropic|amazon|meta|mistral|openai)\.")
_STAGES = ("latest", "preview", "default")


def without_context(name: str) -> str:
    """Claude Code adds the size of the context, as in `[1m]`, which is no part of the model's name."""
    return _CONTEXT.sub("", name)


def means(name: str, model: Any) -> bool:
    """It does if the list names it outright, or if all that it adds is a date, a version, a stage or a vendor."""
    name = name.lower()
    matching = [clause for clause in _clauses(model.match) if clause.is_match(name)]
    if any(hasattr(clause, "equals") or getattr(clause, "regex", "").endswith("$") for clause in matching):
        return True
    known = [model.id, *(text for clause in matching for text in vars(clause).values() if isinstance(text, str))]
    return any(not _words(name) - _words(text.lower()) for text in known)


def _clauses(clause: Any) -> Iterator[Any]:
    parts = getattr(clause, "or_", None) or getattr(clause, "and_", None)
    if parts is None:
        yield clause
    for part in parts or ():
        yield from _clauses(part)


def _words(name: str) -> Counter[str]:
    plain = _SNAPSHOT.sub("", _VERSION.sub("", _VENDOR.sub("", name.rpartition("/")[2])))
    return Counter(word for word in re.split(r"[-_.:@ ]", plain) if word and word not in _STAGES)
