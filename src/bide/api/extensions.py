"""Installing extensions and deciding what they may do: `app.extensions`."""

import inspect
import os
from collections.abc import Callable, Collection
from typing import Any, Literal, TypeVar

import msgspec
from msgspec.structs import replace

from bide.engine.requests import CANCEL
from bide.execution.payloads import Signature
from bide.extensions import consent, grant_changes, views
from bide.extensions.manifests import Manifest, read_manifest
from bide.extensions.offers import Call, OfferedEvent, Permission
from bide.extensions.packages import Package
from bide.extensions.sandbox.confinement import obstacle
from bide.extensions.secrets import SecretNames, Secrets
from bide.model import extras
from bide.model.errors import Conflict, Denied, InvalidInput, NotFound
from bide.model.grants import Grant
from bide.model.states import ACTIVE, PENDING, State
from bide.model.units import did_you_mean, one_of
from bide.model.views import ExtensionInfo, Review
from bide.rules import authority
from bide.runtime.owners import OwnerControl
from bide.store import extensions, history, meta, retention
from bide.store.base import Connection

F = TypeVar("F", bound=Callable[..., Any])
Mode = Literal["pause", "cancel_pending", "stop_and_revoke"]


class Extensions:
    CONSEQUENCES = {  # noqa: RUF012 - a table
        "pause": "Nothing more starts. A running attempt finishes, unless it is a daemon. Pending runs, its data and "
        "its grant are kept.",
        "cancel_pending": "Nothing more starts, and pending runs are cancelled for good. An attempt that is running "
        "finishes, unless it is a daemon. Its data and its grant are kept.",
        "stop_and_revoke": "A running attempt is killed, and what it has not committed is lost. Pending runs are "
        "cancelled. Its data is kept, but it needs your consent to run again.",
    }

    def __init__(self, control: OwnerControl) -> None:
        self._control, self._runtime, self._offers = control, control.runtime, control.runtime.offers

    def permission(self, name: str, phrase: str, *, background: bool = True) -> None:
        """Define a permission. `phrase` completes "It may ...". Unless `background`, no job may have it."""
        self._offers.permissions[name.lower()] = Permission(phrase, background)

    def call(self, name: str, *, needs: str) -> Callable[[F], F]:
        """Offer a function as `ctx.call(name, ...)`. It gets the extension's id, then typed arguments."""
        self._require_defined(needs)

        def offer(function: F) -> F:
            if inspect.iscoroutinefunction(function):
                raise InvalidInput(f"the call {name} is answered in a thread: make it a plain function")
            signature = Signature(name, function, 1, {})

            def invoke(extension: str, arguments: str) -> Any:
                try:
                    decoded = signature.decode(arguments, 1)
                except msgspec.ValidationError as error:
                    raise InvalidInput(f"the arguments of {name}: {error}") from None
                return function(extension, **decoded)

            self._offers.calls[name] = Call(invoke, needs.lower())
            return function

        return offer

    def event(
        self, name: str, phrase: str = "", *, data: Callable[[str], Any] | None = None, needs: str | None = None
    ) -> None:
        """Let an event, or any ("*"), trigger extensions. `data(scope)` answers `ctx.read` for those with `needs`."""
        if data is not None:
            self._require_defined(needs or "")
        self._offers.events[name] = OfferedEvent(phrase or f"the event {name} happens", data, needs and needs.lower())

    def _require_defined(self, permission: str) -> None:
        if permission.lower() not in self._offers.permissions:
            raise InvalidInput(f"define the permission {permission!r} first, with app.extensions.permission")

    def review(self, folder: str | os.PathLike[str]) -> Review:
        """Read an extension, and say what installing or updating to it would allow. Nothing is stored."""
        package = Package.from_folder(folder)
        with self._runtime.read_authority() as db:
            return self._review(db, package)

    def pending(self, id: str) -> Review | None:
        """What awaits consent: a wider update, or an extension that was revoked, imported or recovered."""
        with self._runtime.read_authority() as db:
            grant = _grant(db, id)
            digest = grant.update or (None if grant.consented else grant.digest)
            return self._review(db, Package.from_archive(extensions.code(db, id, digest))) if digest else None

    def _review(self, db: Connection, package: Package) -> Review:
        extras.require("extensions", "installing an extension")
        manifest = read_manifest(package)
        consent.check(manifest, self._offers, meta.settings(db))
        old, changes = extensions.grant(db, manifest.id), list[tuple[str, bool]]()
        if old and old.consented and old.digest != package.digest:
            changes = consent.differences(views.manifest_of(db, old), manifest, self._offers)
            changes.append(
                ("Its files have changed" + (", and it runs as trusted." if old.trusted else "."), old.trusted)
            )
        granted = old is not None and old.consented
        return Review(
            *(manifest.id, manifest.version, package.digest, old.version if old and granted else None),
            summary=consent.describe(manifest, self._offers),
            changes=[words for words, _ in changes],
            wider=not granted or any(wider for _, wider in changes),
            daemon=manifest.has_daemon,
            unconfined=obstacle(),
            archive=package.archive,
        )

    def install(
        self, review: Review, *, trusted: bool = False, daemon: bool = False, interactive: Collection[str] | None = None
    ) -> None:
        """Record the user's consent to exactly what was reviewed.

        A daemon needs `daemon`, and a system with no sandbox `trusted`. `interactive` is what the user has let
        the extension do in the foreground; its jobs may ask for no more.
        """
        extras.require("extensions", "installing an extension")
        package = Package.from_archive(review.archive)
        manifest = read_manifest(package)
        if manifest.has_daemon and not daemon:
            raise Denied(
                f"{manifest.id} has a daemon, which runs all the time and needs a consent of its own: allow it too"
            )
        if obstacle() and not trusted:
            raise Denied(
                f"this system cannot confine {manifest.id} ({obstacle()}): it runs only if you mark it trusted"
            )
        with self._runtime.authority() as db:
            old = extensions.grant(db, manifest.id)
            foreground = tuple(interactive) if interactive is not None else old.interactive if old else None
            grant = Grant(
                manifest.id,
                manifest.version,
                package.digest,
                "enabled",
                old.epoch if old else 0,
                0,
                trusted,
                daemon,
                foreground,
            )
            kept = old and old.standing in ("disabled", "quarantined")
            self._give(db, replace(grant, standing=old.standing) if old and kept else grant, manifest, package)

    def _give(self, db: Connection, grant: Grant, manifest: Manifest, package: Package) -> None:
        consent.check(manifest, self._offers, meta.settings(db))
        for name in manifest.permissions:
            if not authority.allows(grant.interactive, name):
                raise Denied(f"{manifest.id} asks for {name} in the background, which it has not got in the foreground")
        extensions.save_code(db, grant.id, package.digest, package.archive)
        grant_changes.give(db, self._runtime.witness, manifest.describing(grant), manifest.jobs)

    def update(self, folder: str | os.PathLike[str]) -> Review:
        """Move to a new version, unless it is wider. Then it waits for `install`, and the old one goes on."""
        package = Package.from_folder(folder)
        with self._runtime.authority() as db:
            review = self._review(db, package)
            old = _grant(db, review.id)
            if review.wider:
                extensions.save_code(db, old.id, package.digest, package.archive)
                extensions.save(db, replace(old, update=package.digest))
            elif old.digest != package.digest:
                grant = replace(old, version=review.version, digest=package.digest, update=None)
                self._give(db, grant, read_manifest(package), package)
            elif old.update:  # back to what is installed, so the wider one is withdrawn
                extensions.save(db, replace(old, update=None))
        return review

    def set_interactive(self, id: str, permissions: Collection[str]) -> None:
        """Say what the extension may now do in the foreground. Jobs that ask for more stop, and are held."""
        with self._runtime.authority() as db:
            grant_changes.save(
                db, self._runtime.witness, replace(_grant(db, id), interactive=tuple(permissions)), new_epoch=True
            )

    def enable(self, id: str, *, trusted: bool = False) -> None:
        """Undo `disable`, throttling or quarantine. After a revocation, consent again: `install(pending(id))`."""
        with self._runtime.authority() as db:
            grant = _grant(db, id)
            if not grant.consented:
                raise Conflict(f"{id} has no grant, and needs consent again: `bide ext enable {id}` asks for it")
            grant_changes.forgive(db, id)
            grant_changes.save(
                db, self._runtime.witness, replace(grant, standing="enabled", trusted=grant.trusted or trusted)
            )

    def disable(self, id: str, mode: Mode = "pause") -> str:
        """Returns what that means, in words."""
        word = one_of(mode, "the way to disable", self.CONSEQUENCES)
        if word == "stop_and_revoke":
            self.revoke(id)
            return self.CONSEQUENCES[word]
        with self._runtime.authority() as db:
            if not (grant := _grant(db, id)).consented:
                raise Conflict(f"{id} has no grant, so it already does nothing")
            if grant.standing == "enabled":
                grant_changes.save(db, self._runtime.witness, replace(grant, standing="disabled"))
            job_ids = extensions.job_ids(db, id)
            cancelled = [run.id for run in history.newest(db, job_ids, PENDING, 2**31)] if word != "pause" else []
            requests = [meta.add_request(db, CANCEL, run) for run in cancelled]
            db.notify()
        if requests:
            self._control.see_done(lambda db: not meta.has_request(db, requests[-1]))
        return self.CONSEQUENCES[word]

    def revoke(self, id: str) -> bool:
        """Void the grant at once, and wait until its runs have ended. False if only its owner can end them."""
        with self._runtime.authority() as db:
            grant_changes.withdraw(db, self._runtime.witness, _grant(db, id), "revoked")
            job_ids = extensions.job_ids(db, id)
        return self._control.see_done(lambda db: not history.newest(db, job_ids, (*ACTIVE, State.UNKNOWN), 1))

    def uninstall(self, id: str) -> None:
        """Revoke, and delete its code, data, secrets and history."""
        if not self.revoke(id):
            raise Conflict(
                f"{id} is revoked, but only the app's owner can end its runs: start that, and uninstall again"
            )
        with self._runtime.authority() as db:
            grant, secrets = _grant(db, id), Secrets(meta.uid(db), id)
            names = meta.document(db, f"secrets {id}", SecretNames).names
            meta.save_document(db, f"secrets {id}", SecretNames())
            retention.erase(db, extensions.job_ids(db, id))
            grant_changes.forgive(db, grant.id)
            extensions.delete(db, id)
        for name in names:
            secrets.delete(name)

    def set_secret(self, id: str, name: str, value: str | None) -> None:
        """Put a secret that the extension has asked for in the system's keyring, or with None take it out."""
        with self._runtime.authority() as db:
            asked, secrets = views.manifest_of(db, _grant(db, id)).permissions, Secrets(meta.uid(db), id)
            # Noted, so that it can be deleted whatever later versions ask for.
            if value is not None and f"secret:{name}" in asked:
                names = meta.document(db, f"secrets {id}", SecretNames).names
                meta.save_document(db, f"secrets {id}", SecretNames(names | {name}))
        if value is not None and f"secret:{name}" not in asked:
            raise InvalidInput(f"{id} has no permission secret:{name}, so it could not use that")
        if value is None:
            secrets.delete(name)
        elif not (value.strip() and value.isascii() and value.strip().isprintable()):
            raise InvalidInput("a secret goes in a header, so it must be one line of ASCII")
        else:
            secrets.set(name, value.strip())

    def list(self) -> list[ExtensionInfo]:
        with self._runtime.read_authority() as db:
            return [views.info(db, grant, self._offers) for grant in extensions.grants(db).values()]


def _grant(db: Connection, id: str) -> Grant:
    grant = extensions.grant(db, id)
    if grant is None:
        raise NotFound(
            f"there is no extension {id!r}{did_you_mean(id, extensions.grants(db))}: `bide ext list` lists them"
        )
    return grant
