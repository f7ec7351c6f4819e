"""Comparing versions, such as 1.2.0, 1.2.0-beta.3 and 1.2rc1, and ranges of them."""

import operator
import re

from bide.model.errors import InvalidInput

_COMPARISONS = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
}
_STAGES = {"dev": -2, "post": 1}
Order = tuple[tuple[int, ...], int, tuple[tuple[str, int], ...]]


def order(version: str) -> Order:
    """A key to sort by. What follows the numbers marks a pre-release, and what follows a + is ignored."""
    found = re.fullmatch(r"v?([0-9]+(?:\.[0-9]+)*)([a-z0-9._-]*)(?:\+[a-z0-9._+-]*)?", version.strip().lower())
    if not found or len(version) > 60:
        raise InvalidInput(f"the version {version[:60]!r} cannot be compared with others: write it like '1.0.0'")
    numbers = [int(number) for number in found[1].split(".")]
    while numbers and numbers[-1] == 0:
        numbers.pop()
    parts = re.findall(r"[a-z]+|[0-9]+", found[2])
    stage = _STAGES.get(parts[0], -1) if parts else 0
    return tuple(numbers), stage, tuple(("", int(part)) if part.isdecimal() else (part, 0) for part in parts)


def fits(version: str, wanted: str) -> bool:
    """Whether the version is in a range such as ">=1.2, <2"."""
    results = []
    for clause in wanted.split(","):
        found = re.fullmatch(r"\s*(>=|<=|==|!=|>|<)(.+)", clause)
        if not found or len(wanted) > 200:
            raise InvalidInput(f"{wanted[:60]!r} is not a range of versions: write it like '>=1.2, <2'")
        results.append(_COMPARISONS[found[1]](order(version), order(found[2])))
    return all(results)
