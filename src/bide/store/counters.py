"""Running totals, kept as documents that hold a number. They commit with what they count."""

from collections import Counter

from bide.model.errors import ErrorClass
from bide.model.states import Ending
from bide.store.base import Connection

RETRIES, WAKEUPS, CPU, NETWORK = "retries", "wakeups", "cpu", "network"
_ATTEMPTS = "attempts"
_SHARDS = 16  # Owners that shared a row would have to commit one after another.


def attempts(kind: str, ending: Ending, error_class: ErrorClass | None) -> str:
    return f"{_ATTEMPTS}:{kind}:{ending}:{error_class or ''}"


def add(db: Connection, owner: int, amounts: Counter[str]) -> None:
    shard = owner % _SHARDS if db.shared else 0
    # The rows are always locked in the same order, or two owners could deadlock.
    for name, amount in sorted(amounts.items()):
        if amount:
            db.run(
                """INSERT INTO bide_documents VALUES (?, ?) ON CONFLICT (name) DO UPDATE
                SET state = CAST(CAST(bide_documents.state AS BIGINT) + CAST(excluded.state AS BIGINT) AS TEXT)""",
                f"count {shard} {name}",
                str(amount),
            )


def totals(db: Connection) -> Counter[str]:
    found = Counter[str]()
    for name, amount in db.rows("SELECT name, state FROM bide_documents WHERE substr(name, 1, 6) = 'count '"):
        found[name.split()[2]] += int(amount)
    return found


def of_attempts(found: Counter[str]) -> dict[tuple[str, Ending, ErrorClass | None], int]:
    return {
        (kind, Ending(ending), ErrorClass(error_class) if error_class else None): amount
        for name, amount in sorted(found.items())
        if name.startswith(_ATTEMPTS)
        for _, kind, ending, error_class in [name.split(":")]
    }
