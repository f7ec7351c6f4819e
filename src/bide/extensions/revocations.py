"""The packages and authors' keys that a host has revoked by a signed list."""

import msgspec

from bide.extensions import versions
from bide.model.errors import Denied, InvalidInput
from bide.store import meta
from bide.store.base import Connection

_DOCUMENT = "revocations"


class RevocationList(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`packages` maps an extension's id to a range of its versions, or to "*" for all of them."""

    serial: int
    packages: dict[str, str] = {}
    keys: tuple[str, ...] = ()

    def covers(self, id: str, version: str, key: str | None) -> bool:
        if key in self.keys or self.packages.get(id) == "*":
            return True
        try:
            return id in self.packages and versions.fits(version, self.packages[id])
        except InvalidInput:  # A version that cannot be compared must not be a way round the list.
            return True


class _Lists(msgspec.Struct):
    by_signer: dict[str, RevocationList] = {}


def save(db: Connection, signer: str, new: RevocationList) -> None:
    lists = meta.document(db, _DOCUMENT, _Lists).by_signer
    old = lists.get(signer)
    if old and new.serial <= old.serial and new != old:
        raise Denied(f"the list is no newer than the one in force: sign one with a serial above {old.serial}")
    meta.save_document(db, _DOCUMENT, _Lists(lists | {signer: new}))


def is_revoked(db: Connection, id: str, version: str, key: str | None) -> bool:
    return any(each.covers(id, version, key) for each in meta.document(db, _DOCUMENT, _Lists).by_signer.values())
