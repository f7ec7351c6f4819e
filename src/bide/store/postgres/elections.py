"""Devices that keep their own stores elect one executor for a run here. A row says nothing but a hash and a lease."""

import os
from typing import NamedTuple

from bide.model.errors import StoreError
from bide.model.units import DAY, Millis
from bide.store import schema
from bide.store.postgres.store import PostgresStore

REMEMBERED = 30 * DAY
_MIGRATIONS = [
    """CREATE TABLE bide_elections (
        name text PRIMARY KEY, key text NOT NULL, token bigint NOT NULL, state text NOT NULL, until bigint NOT NULL
    );
    CREATE INDEX bide_elections_until ON bide_elections (until);"""
]


class Vote(NamedTuple):
    result: str  # It is won, done, taken, or doubtful if an executor was lost and may have had its effect.
    key: str
    token: int
    wait: Millis


class Elections:
    def __init__(self, url: str, lease: Millis) -> None:
        self._server, self._lease = PostgresStore(url, "", lease, None), int(lease)

    def migrate(self) -> None:
        with self._server.bare() as db:
            schema.migrate(db, "bide elections", _MIGRATIONS)

    def stand(self, name: str, may_take_over: bool) -> Vote:
        with self._server.bare() as db:
            if not schema.applied(db, "bide elections", len(_MIGRATIONS)):
                raise StoreError(f"the coordinator {self._server.location} has no tables: run `bide migrate`")
            now = db.now()
            db.run("DELETE FROM bide_elections WHERE until < ?", now - REMEMBERED)
            db.run(
                "INSERT INTO bide_elections VALUES (?, ?, 0, 'free', ?) ON CONFLICT DO NOTHING",
                name,
                os.urandom(16).hex(),
                now,
            )
            key, token, state, until = db.rows(
                "SELECT key, token, state, until FROM bide_elections WHERE name = ? {for_update}", name
            )[0]
            if state == "done" or (state == "leased" and until > now):
                return Vote("done" if state == "done" else "taken", key, token, until - now)
            if state == "leased" and not may_take_over:
                return Vote("doubtful", key, token, 0)
            query = "UPDATE bide_elections SET token = token + 1, state = 'leased', until = ? WHERE name = ?"
            db.run(query, now + self._lease, name)
            return Vote("won", key, token + 1, 0)

    def report(self, name: str, token: int, state: str, renew: bool = False) -> bool:
        """False if another device has taken over."""
        with self._server.bare() as db:
            query = "UPDATE bide_elections SET state = ?, until = ? WHERE name = ? AND token = ?"
            return bool(db.changed(query, state, db.now() + self._lease * renew, name, token))

    def close(self) -> None:
        self._server.close()
