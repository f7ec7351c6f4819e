"""Dropping what a policy has kept about a job."""

from bide.store.base import Connection


def delete(db: Connection, name: str) -> bool:
    return bool(db.changed("DELETE FROM bide_documents WHERE name = ?", name))
