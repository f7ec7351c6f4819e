"""A new run's row, made without asking the store anything, so that one statement can store it."""

from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from bide.store.base import Row


class _ServersTime(int):
    pass


SERVERS_TIME = _ServersTime()
"""It stands in a row for the instant at which the row is stored."""


class Draft(NamedTuple):
    """It holds only while `job` is the id of the job called `name`, and every run's id is below `room_below`."""

    insert: str
    row: Row
    job: int
    name: str
    room_below: int


class NeedsStore(Exception):
    pass


class Drafting:
    """It stands in for a connection. It notes the one insert, and any other use raises NeedsStore."""

    def __init__(self) -> None:
        self.inserts: list[tuple[str, Row]] = []

    def insert(self, sql: str, rows: Sequence[Row]) -> Sequence[int]:
        if self.inserts:
            raise NeedsStore
        self.inserts.append((sql, rows[0]))
        return [0]

    def __getattr__(self, name: str) -> NoReturn:
        raise NeedsStore
