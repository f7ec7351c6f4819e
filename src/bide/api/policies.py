"""What those above an extension decide: `app.policy` and `app.privacy`."""

import os
from typing import Any

from msgspec.structs import asdict, replace

from bide.execution.route import parse_route
from bide.extensions import witness
from bide.extensions.witness import Seen
from bide.model.errors import Conflict
from bide.model.policy import BUILT_IN, LAYERS, Layer, Policy
from bide.model.units import one_of, optional_datetime
from bide.model.views import PolicyInfo, PrivacyInfo
from bide.runtime.async_forms import async_form
from bide.runtime.client import Runtime
from bide.store import meta
from bide.store.base import Connection
from bide.system.files import read_limited

Path = str | os.PathLike[str]


class Policies:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def set_built_in(self, /, **limits: Any) -> None:
        """The host's own bounds on extensions, in place of the defaults. Signed layers can only narrow them."""
        given = {name: value for name, value in asdict(Policy.parse(**limits)).items() if value is not None}
        with self._runtime.authority() as db:
            meta.change_settings(db, built_in=replace(BUILT_IN, **given))
            db.notify()

    @staticmethod
    def make_key(path: Path) -> str:
        """Write a new private key, and return the public one to pin."""
        from bide.extensions import signatures

        return signatures.make_key(path)

    def sign(self, source: Path, key: Path) -> bytes:
        """A policy in TOML, signed. It needs no store."""
        from bide.extensions import signatures

        return signatures.sign(source, key, self._runtime.clock.wall())

    def pin(self, public_key: str, layer: str = "device", *, replace: bool = False) -> None:
        """From now on extensions run only under a fresh policy for that layer, signed by this key."""
        from bide.extensions import signatures

        name, key = one_of(layer, "the layer", LAYERS), signatures.public_key(public_key)
        with self._runtime.authority() as db:
            old = meta.settings(db).layers.get(name)
            if old and old.key != key and not replace:
                raise Conflict(f"another key is pinned for the {name} policy: use replace to change it")
            if old is None or old.key != key:
                self._store(
                    db, name, Layer(key, old.epoch, None, max(db.now(), old.not_before + 1)) if old else Layer(key)
                )

    def apply(self, path: Path) -> PolicyInfo:
        """Check a signed policy and put it in force, on running work too."""
        from bide.extensions import signatures

        content = read_limited(path, "the policy", 2 * signatures.LARGEST)
        with self._runtime.authority() as db:
            layers = meta.settings(db).layers
            signed = signatures.verify(content, layers, self._runtime.tenant, db.now())
            self._store(db, signed.layer, replace(layers[signed.layer], epoch=signed.epoch, signed=signed))
        return next(info for info in self.list() if info.layer == signed.layer)

    def _store(self, db: Connection, name: str, layer: Layer) -> None:
        self._runtime.witness.note(db, Seen(layers={name: layer}))
        meta.change_settings(db, layers=meta.settings(db).layers | {name: layer})
        db.notify()

    def list(self) -> list[PolicyInfo]:
        with self._runtime.read_authority() as db:
            settings, now = meta.settings(db), db.now()
        found = [PolicyInfo("built-in", "in force", None, None, None, settings.built_in.stated())]
        for name, layer in settings.layers.items():
            signed = layer.signed
            state = "missing" if signed is None else "expired" if signed.expires_at <= now else "in force"
            state = "for anonymous mode" if name == "privacy" and not settings.anonymous else state
            expires_at = optional_datetime(signed.expires_at if signed else None)
            found.append(
                PolicyInfo(name, state, layer.key, layer.epoch, expires_at, signed.policy.stated() if signed else {})
            )
        return found

    set_built_in_async = async_form(set_built_in)
    pin_async = async_form(pin)
    apply_async = async_form(apply)
    list_async = async_form(list)


class Privacy:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def anonymous(self, route: str | None = None, *, periodic_network: bool | None = None) -> None:
        """Send jobs' traffic and name lookups only through a SOCKS route. What is not given stays as it last was."""
        self._change(True, None if route is None else parse_route(route), periodic_network)

    def standard(self) -> None:
        self._change(False, None, None)

    def _change(self, anonymous: bool, route: str | None, periodic_network: bool | None) -> None:
        with self._runtime.authority() as db:
            old = meta.settings(db)
            periodic = old.periodic_network if periodic_network is None else periodic_network
            mode = witness.Privacy(max(db.now(), old.privacy_serial + 1), anonymous, route or old.route, periodic)
            self._runtime.witness.note(db, Seen(privacy=mode))
            meta.change_settings(db, **asdict(mode))
            db.notify()

    def read(self) -> PrivacyInfo:
        with self._runtime.read_authority() as db:
            settings = meta.settings(db)
        return PrivacyInfo(settings.anonymous, settings.route, settings.periodic_network)

    anonymous_async = async_form(anonymous)
    standard_async = async_form(standard)
    read_async = async_form(read)
