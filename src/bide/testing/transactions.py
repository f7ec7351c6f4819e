"""Which runs or requests were stored in a transaction of the test's that has been rolled back."""

import os
from collections.abc import Sequence

from bide.store.base import Row
from bide.store.callers import Caller
from bide.store.callers.postgres import PostgresCaller

_CREATE = "CREATE TABLE IF NOT EXISTS bide_test_marks (token text)"


class Marks:
    """They are in a store of their own, and each leaves a row in the transaction that it would join."""

    def __init__(self) -> None:
        self._ids: dict[str, Sequence[int]] = {}

    def __bool__(self) -> bool:
        return bool(self._ids)

    def add(self, caller: Caller, ids: Sequence[int]) -> None:
        token = os.urandom(16).hex()
        _execute(caller, _CREATE)
        _execute(caller, f"INSERT INTO bide_test_marks VALUES ('{token}')")
        self._ids[token] = ids

    def rolled_back(self, caller: Caller) -> set[int]:
        _execute(caller, _CREATE)
        present = {token for (token,) in _execute(caller, "SELECT token FROM bide_test_marks")}
        return {id for token, ids in self._ids.items() if token not in present for id in ids}

    def clear(self) -> None:
        self._ids.clear()


def _execute(caller: Caller, sql: str) -> list[Row]:
    if isinstance(caller, PostgresCaller):
        return caller.execute(sql, ()).rows
    cursor = caller.cursor()
    cursor.row_factory = None
    return cursor.execute(sql).fetchall()
