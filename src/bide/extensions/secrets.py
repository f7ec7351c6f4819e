"""An extension's secrets. They are in the system's keyring, and never in the store."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType

import msgspec

from bide.model import extras
from bide.model.errors import Conflict
from bide.store import meta
from bide.store.base import Connection

_TRIAL = "(trial)"


@contextmanager
def _keyring() -> Iterator[ModuleType]:
    extras.require("extensions", "an extension's secret")
    import keyring

    try:
        yield keyring
    except Exception as error:  # Its backends raise what they like.
        raise Conflict(f"the system's keyring cannot be used ({type(error).__name__}): unlock or install one") from None


class SecretNames(msgspec.Struct):
    names: frozenset[str] = frozenset()


def names_of(db: Connection, extension: str) -> frozenset[str]:
    """The secrets that are set. One that is in the keyring but not among these is never used."""
    return meta.document(db, f"secrets {extension}", SecretNames).names


def save_names(db: Connection, extension: str, names: Iterable[str]) -> None:
    meta.save_document(db, f"secrets {extension}", SecretNames(frozenset(names)))


class Secrets:
    def __init__(self, store_uid: str, extension: str) -> None:
        # Another store's extension of the same name must not get this one's secrets.
        self._service = f"bide {store_uid} {extension}"

    def get(self, name: str) -> str | None:
        with _keyring() as keyring:
            value: str | None = keyring.get_password(self._service, name)
        return value

    def set(self, name: str, value: str) -> None:
        with _keyring() as keyring:
            keyring.set_password(self._service, name, value)

    def require_writable(self) -> None:
        """Have the keyring refuse now, if it is going to. No secret can have the name that is tried."""
        self.set(_TRIAL, "none")
        self.delete(_TRIAL)

    def delete(self, name: str) -> None:
        if self.get(name) is not None:  # Backends raise the same error for a missing secret as for a refusal.
            with _keyring() as keyring:
                keyring.delete_password(self._service, name)

    def discard(self, names: Collection[str], done: str) -> None:
        """Delete secrets that are already out of use. If they stay, the error says what is `done`, and what is not."""
        try:
            for name in names:
                self.delete(name)
        except Conflict as error:
            left = f"the keyring may still hold {', '.join(sorted(names))}, under {self._service!r}"
            raise Conflict(f"{done}, but {left}, since {error}, and delete that there") from None
