"""A record, outside the store, of authority that was taken away. A restored copy of the store cannot take it back."""

import logging
import os

import msgspec

from bide.model.policy import Layer
from bide.store import meta
from bide.store.base import Connection


class Privacy(msgspec.Struct):
    privacy_serial: int
    anonymous: bool
    route: str | None
    periodic_network: bool


class Seen(msgspec.Struct):
    serials: dict[str, int] = {}  # A grant with a lower serial is void.
    layers: dict[str, Layer] = {}
    privacy: Privacy | None = None


class Witness:
    def __init__(self, folder: str | None, writes: bool = True) -> None:
        self._folder, self._writes = folder, writes

    def read_only(self) -> "Witness":
        """One that recalls the same, and notes nothing."""
        return Witness(self._folder, writes=False)

    @property
    def folder(self) -> str:
        import platformdirs

        return self._folder or os.path.join(platformdirs.user_state_dir("bide", appauthor=False), "withdrawn")

    def _path(self, db: Connection) -> str:
        return os.path.join(self.folder, f"{meta.uid(db)}.json")

    def recall(self, db: Connection) -> Seen:
        try:
            with open(self._path(db), "rb") as file:
                return msgspec.json.decode(file.read(), type=Seen)
        except (OSError, msgspec.DecodeError):
            return Seen()

    def note(self, db: Connection, news: Seen) -> None:
        """Call this before the commit: if that then fails, more is void than should be, never less."""
        import tempfile

        if not self._writes:
            return
        seen, path = self.recall(db), self._path(db)
        merged = Seen(seen.serials | news.serials, seen.layers | news.layers, news.privacy or seen.privacy)
        try:
            os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=os.path.dirname(path), delete=False) as file:
                file.write(msgspec.json.encode(merged))
            os.replace(file.name, path)
        except OSError as error:
            logging.getLogger("bide").warning("a restored copy of this store would not be noticed: %s", error)
