"""Whether owners are stepping. An idle one writes nothing, so it is asked: it must remove a request from the store."""

import threading
import time
from collections.abc import Collection

from bide.engine.requests import PING
from bide.model.errors import StoreError
from bide.model.units import MINUTE, Millis
from bide.runtime.client import Runtime
from bide.store import meta
from bide.store.meta import OwnerRecord

_LOOK_EVERY = 0.02


class Probe:
    """It asks in a thread, since a frozen owner may hold the store's lock, and a frozen server never answers."""

    def __init__(self, runtime: Runtime, patience: Millis, *, everywhere: bool = False) -> None:
        self.owners: list[OwnerRecord] = []
        self.answered: set[int] = set()
        self.error: str | None = "the store did not answer in time"
        self._runtime = runtime
        self._patience = patience
        self._everywhere = everywhere
        self._deadline = time.monotonic() + patience / 1000
        thread = threading.Thread(target=self._ask, name="bide-probe", daemon=True)
        thread.start()
        thread.join(patience / 1000 + 1)

    def _ask(self) -> None:
        runtime = self._runtime
        try:
            with runtime.store.read() as db:
                living = runtime.owners(db)
                any_device = self._everywhere or not db.shared
                self.owners = [owner for owner in living if any_device or owner.info.device == runtime.device]
            self.error = None
            if self.owners:
                self._withdraw(self._await_answers(self._send()))
        except StoreError as error:
            self.error = str(error)

    def _send(self) -> dict[int, int]:
        """Returns each owner's request."""
        with self._runtime.store.write() as db:
            lapses_at = db.now() + self._patience + MINUTE
            requests = {owner.id: meta.add_request(db, PING, data=f"{owner.id} {lapses_at}") for owner in self.owners}
            db.notify()
        return requests

    def _await_answers(self, requests: dict[int, int]) -> list[int]:
        """Returns the requests that are left."""
        while len(self.answered) < len(requests) and time.monotonic() < self._deadline:
            time.sleep(_LOOK_EVERY)
            with self._runtime.store.read() as db:
                self.answered = {owner for owner, request in requests.items() if not meta.has_request(db, request)}
        return [request for owner, request in requests.items() if owner not in self.answered]

    def _withdraw(self, requests: Collection[int]) -> None:
        if requests:
            with self._runtime.store.write() as db:
                for request in requests:
                    meta.remove_request(db, request)
