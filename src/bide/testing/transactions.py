"""Which runs were enqueued in a transaction of the test's that has been rolled back."""

import os
from collections.abc import Sequence

from bide.store.base import Row
from bide.store.callers import Caller
from bide.store.callers.postgres import PostgresCaller

_CREATE = "CREATE TABLE IF NOT EXISTS bide_test_marks (token text)"


class Marks:
    """The runs are in a store of their own, and each enqueue leaves a row in the transaction that it would join."""

    def __init__(self) -> None:
        self._runs: dict[str, Sequence[int]] = {}

    def __bool__(self) -> bool:
        return bool(self._runs)

    def add(self, caller: Caller, runs: Sequence[int]) -> None:
        token = os.urandom(16).hex()
        _execute(caller, _CREATE)
        _execute(caller, f"INSERT INTO bide_test_marks VALUES ('{token}')")
        self._runs[token] = runs

    def rolled_back(self, caller: Caller) -> set[int]:
        _execute(caller, _CREATE)
        present = {token for (token,) in _execute(caller, "SELECT token FROM bide_test_marks")}
        return {run for token, runs in self._runs.items() if token not in present for run in runs}

    def clear(self) -> None:
        self._runs.clear()


def _execute(caller: Caller, sql: str) -> list[Row]:
    if isinstance(caller, PostgresCaller):
        return caller.execute(sql, ()).rows
    cursor = caller.cursor()
    cursor.row_factory = None
    return cursor.execute(sql).fetchall()
