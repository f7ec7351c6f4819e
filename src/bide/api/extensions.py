"""Installing extensions and deciding what they may do: `app.extensions`."""

import builtins
import inspect
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, TypeVar

import msgspec
from msgspec.structs import replace

from bide.execution.payloads import Signature
from bide.extensions import folders, grant_changes, host_calls, revocations, versions, views
from bide.extensions.installer import Installer
from bide.extensions.manifests import FOLDER, Manifest, with_flex
from bide.extensions.offers import NOTICES, Call, OfferedEvent, Permission
from bide.extensions.packages import Package
from bide.extensions.secrets import Secrets, names_of, save_names
from bide.extensions.settings import parse_secret
from bide.extensions.watcher import Watcher
from bide.model import extras
from bide.model.errors import Conflict, Denied, InvalidInput, NotFound
from bide.model.extension_views import ExtensionChange, ExtensionInfo, Review
from bide.model.grants import Choices
from bide.model.states import ACTIVE, PENDING, State
from bide.model.triggers import Trigger
from bide.model.units import Duration, DurationLike, did_you_mean, one_of
from bide.runtime.async_forms import AsyncStop, async_form, listen_on_loop
from bide.runtime.owners import OwnerControl
from bide.store import extensions, history, meta, retention
from bide.store.meta import CANCEL

F = TypeVar("F", bound=Callable[..., Any])
Mode = Literal["pause", "cancel_pending", "stop_and_revoke"]
Source = str | os.PathLike[str] | bytes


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

    @contextmanager
    def _reading(self) -> Iterator[Installer]:
        with self._runtime.read_authority() as db:
            yield Installer(db, self._offers, self._runtime.witness)

    @contextmanager
    def _changing(self) -> Iterator[Installer]:
        with self._runtime.authority() as db:
            yield Installer(db, self._offers, self._runtime.witness)

    def host_version(self, version: str) -> None:
        """Say which version of your app this is. An extension whose `host` range does not fit it is refused or held."""
        versions.order(version)
        self._offers.version = version

    def permission(self, name: str, phrase: str, *, background: bool = True) -> None:
        """Define a permission. `phrase` completes "It may ...". Unless `background`, no job may have it."""
        if name.lower().partition(":")[0] in (FOLDER, NOTICES):
            raise InvalidInput(f"the permission {name!r} is Bide's own: give yours another name")
        self._offers.permissions[name.lower()] = Permission(phrase, background)

    def call(self, name: str, *, needs: str, timeout: DurationLike | None = None) -> Callable[[F], F]:
        """Offer a function as `ctx.call(name, ...)`. It gets the extension's id, then typed arguments.

        Its deadline is the attempt's, or `timeout` if that comes first. See `current_call`.
        """
        self._require_defined(needs)
        limit = Duration.optional(timeout, "timeout", least=1)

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

            self._offers.calls[name] = Call(invoke, needs.lower(), limit)
            return function

        return offer

    @staticmethod
    def current_call() -> host_calls.HostCall:
        """In an offered function: the call that it is answering, which says when it should stop."""
        return host_calls.current()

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

    def watch(self, listener: Callable[[ExtensionChange], object]) -> Callable[[], None]:
        """Call `listener`, from another thread, with each change in the extensions. Returns how to stop."""
        return Watcher(self._runtime.store, self._offers, listener).stop

    async def watch_async(self, listener: Callable[[ExtensionChange], object]) -> AsyncStop:
        """`watch`, with `listener` called on this event loop. To stop, call and await what it returns."""
        return await listen_on_loop(self._runtime, self.watch, listener)

    def review(self, folder: Source) -> Review:
        """Say what installing or updating to an extension would allow. Nothing is stored.

        It takes the extension's folder, a signed package's file, or the content of such a file.
        """
        package = _read(folder)
        with self._reading() as installer:
            return installer.review(package)

    def pending(self, id: str) -> Review | None:
        """What awaits consent: a wider update, or an extension that was revoked, imported or recovered."""
        with self._reading() as installer:
            grant = installer.grant(id)
            digest = grant.update or (None if grant.consented else grant.digest)
            return installer.review(installer.package(id, digest), going_back=True) if digest else None

    def install(
        self, review: Review, *, trusted: bool = False, daemon: bool = False, interactive: Collection[str] | None = None
    ) -> None:
        """Record the user's consent to exactly what was reviewed.

        A daemon needs `daemon`, and a system with no sandbox `trusted`. `interactive` is what the user has let
        the extension do in the foreground; its jobs may ask for no more.
        """
        extras.require("extensions", "installing an extension")
        package = Package.from_archive(review.archive)
        with self._changing() as installer:
            installer.install(package, trusted, daemon, None if interactive is None else tuple(interactive))

    def update(self, folder: Source) -> Review:
        """Move to a new version, unless it is wider. Then it waits for `install`, and the old one goes on."""
        package = _read(folder)
        with self._changing() as installer:
            return installer.update(package)

    def rollback(self, id: str) -> Review:
        """Go back to the previous version, as by `update`. The extension's data stays as the newer one left it."""
        with self._changing() as installer:
            previous = installer.grant(id).previous
            if previous is None:
                raise Conflict(f"{id} has no previous version to go back to")
            return installer.update(installer.package(id, previous), going_back=True)

    def review_settings(self, id: str, values: Mapping[str, Any]) -> builtins.list[str]:
        """Check settings, and say what they would let the extension do that it cannot now. Nothing is stored."""
        with self._reading() as installer:
            choices, _ = _with_settings(installer, id, values)
            return installer.widenings(id, choices)

    def configure(self, id: str, values: Mapping[str, Any], *, consent: bool = False) -> None:
        """Set some of an extension's settings, from values of their types or from text. None restores a default.

        An address that lets it contact a new server needs `consent`, to what `review_settings` says.
        """
        with self._reading() as installer:
            choices, secrets = _with_settings(installer, id, values)
            _require_consent(installer.widenings(id, choices), consent)
            keyring, leaves_a_server = Secrets(meta.uid(installer.db), id), installer.takes_away(id, choices)
        # Secrets come first, so that a job that waits for its server starts with them. But the token for a new server
        # must not reach the old one, nor the old token the new, so then there is none until the server has changed.
        later = secrets if leaves_a_server else {}
        if any(later.values()):
            keyring.require_writable()
        for name in secrets.keys() - later.keys():
            self.set_secret(id, name, secrets[name])
        with self._changing() as installer:
            choices, _ = _with_settings(installer, id, values)
            _require_consent(installer.widenings(id, choices), consent)
            installer.choose(id, choices)
            save_names(installer.db, id, names_of(installer.db, id) - later.keys())
        for name, value in later.items():
            self.set_secret(id, name, value)

    def set_schedule(self, id: str, job: str, rule: Trigger | None) -> None:
        """Run one of an extension's jobs by the user's schedule, within the policy, or with None by its own."""
        name = job if job.startswith(f"{id}/") else f"{id}/{job}"
        with self._changing() as installer:
            _require_named(name, _manifest(installer, id).jobs, f"{id} has no job")
            choices = extensions.choices(installer.db, id)
            schedules = _changed(choices.schedules, {name: None if rule is None else with_flex(rule).to_json()})
            installer.choose(id, replace(choices, schedules=schedules))

    def grant_folder(self, id: str, name: str, path: str | os.PathLike[str] | None) -> None:
        """Give an extension the folder that the user chose for one that it asks for, or with None take it away."""
        store = self._runtime.store
        with self._reading() as installer:
            asked = _manifest(installer, id).folders
            root = str(folders.root(store, installer.db))
        private = [root, self._runtime.witness.folder, self._runtime.service_folder]
        _require_named(name, asked, f"{id} asks for no folder")
        real_path = None if path is None else folders.grantable(path, asked[name], store, private)
        with self._changing() as installer:
            choices = extensions.choices(installer.db, id)
            chosen = _changed(choices.folders, {name: real_path})
            writable = choices.writable | {name} if asked[name] else choices.writable - {name}
            devices = _changed(choices.devices, {name: self._runtime.device if real_path and store.shared else None})
            installer.choose(id, replace(choices, folders=chosen, writable=writable, devices=devices))

    def set_secret(self, id: str, name: str, value: str | None) -> None:
        """Put a secret that the extension has asked for in the system's keyring, or with None take it out."""
        with self._reading() as installer:
            manifest, secrets = _manifest(installer, id), Secrets(meta.uid(installer.db), id)
        is_setting = name in manifest.settings and manifest.settings[name].type == "secret"
        if value is not None:
            if not is_setting and f"secret:{name}" not in manifest.permissions:
                raise InvalidInput(f"{id} has no permission secret:{name}, so it could not use that")
            secrets.set(name, parse_secret(value))
        # The name is noted, so that the secret can be deleted whatever later versions ask for.
        with self._runtime.authority() as db:
            names = names_of(db, id)
            save_names(db, id, names - {name} if value is None else names | {name})
        if value is None:
            secrets.discard([name], f"{id} can no longer use that secret")

    def set_interactive(self, id: str, permissions: Collection[str]) -> None:
        """Say what the extension may now do in the foreground. Jobs that ask for more stop, and are held."""
        with self._changing() as installer:
            grant = replace(installer.grant(id), interactive=tuple(permissions))
            grant_changes.save(installer.db, self._runtime.witness, grant, new_epoch=True)

    def enable(self, id: str, *, trusted: bool = False) -> None:
        """Undo `disable`, throttling or quarantine. After a revocation, consent again: `install(pending(id))`."""
        with self._changing() as installer:
            grant = installer.grant(id)
            if not grant.consented:
                raise Conflict(f"{id} has no grant, and needs consent again: `bide ext enable {id}` asks for it")
            grant_changes.forgive(installer.db, id)
            grant_changes.lift_job_quarantines(installer.db, id)
            enabled = replace(grant, standing="enabled", trusted=grant.trusted or trusted)
            grant_changes.save(installer.db, self._runtime.witness, enabled)

    def disable(self, id: str, mode: Mode = "pause") -> str:
        """Returns what that means, in words."""
        word = one_of(mode, "the way to disable", self.CONSEQUENCES)
        if word == "stop_and_revoke":
            self.revoke(id)
            return self.CONSEQUENCES[word]
        with self._changing() as installer:
            db, grant = installer.db, installer.grant(id)
            if not grant.consented:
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
        with self._changing() as installer:
            grant_changes.withdraw(installer.db, self._runtime.witness, installer.grant(id), "revoked")
            job_ids = extensions.job_ids(installer.db, id)
        return self._see_ended(job_ids)

    def apply_revocations(self, path: str | os.PathLike[str], key: str) -> builtins.list[str]:
        """Put in force a list that `key` has signed. Returns the ids of the extensions that it has just revoked."""
        from bide.extensions import signatures

        signer = signatures.public_key(key)
        signed = signatures.verify_revocations(path, signer)
        revoked, job_ids = [], []
        with self._runtime.authority() as db:
            revocations.save(db, signer, signed)
            for id, grant in extensions.grants(db).items():
                if grant.standing != "revoked" and signed.covers(id, grant.version, grant.key):
                    grant_changes.withdraw(db, self._runtime.witness, grant, "revoked")
                    revoked.append(id)
                    job_ids += extensions.job_ids(db, id)
        self._see_ended(job_ids)
        return revoked

    def _see_ended(self, job_ids: Collection[int]) -> bool:
        return self._control.see_done(lambda db: not history.newest(db, job_ids, (*ACTIVE, State.UNKNOWN), 1))

    def uninstall(self, id: str) -> None:
        """Revoke, and delete its code, data, folder, settings, secrets and history."""
        if not self.revoke(id):
            raise Conflict(
                f"{id} is revoked, but only the app's owner can end its runs: start that, and uninstall again"
            )
        with self._runtime.read() as db:
            own_folder = folders.root(self._runtime.store, db) / id
        try:  # This comes first, or another extension of the same id could inherit what is left.
            folders.remove(own_folder)
        except OSError as error:
            raise Conflict(f"{id} is revoked, but {own_folder} cannot be deleted ({error.strerror})") from None
        with self._runtime.authority() as db:
            secrets, names = Secrets(meta.uid(db), id), names_of(db, id)
            save_names(db, id, ())
            retention.erase(db, extensions.job_ids(db, id))
            grant_changes.forgive(db, id)
            extensions.delete(db, id)
            db.notify()
        secrets.discard(names, f"{id} is uninstalled")

    def get(self, id: str) -> ExtensionInfo:
        with self._reading() as installer:
            root = folders.root(self._runtime.store, installer.db)
            return views.info(installer.db, installer.grant(id), self._offers, root)

    def list(self) -> builtins.list[ExtensionInfo]:
        with self._runtime.read_authority() as db:
            root = folders.root(self._runtime.store, db)
            return [views.info(db, grant, self._offers, root) for grant in extensions.grants(db).values()]

    review_async = async_form(review)
    pending_async = async_form(pending)
    install_async = async_form(install)
    update_async = async_form(update)
    rollback_async = async_form(rollback)
    review_settings_async = async_form(review_settings)
    configure_async = async_form(configure)
    set_schedule_async = async_form(set_schedule)
    grant_folder_async = async_form(grant_folder)
    set_secret_async = async_form(set_secret)
    set_interactive_async = async_form(set_interactive)
    enable_async = async_form(enable)
    get_async = async_form(get)
    list_async = async_form(list)
    disable_async = async_form(disable, waits=True)
    revoke_async = async_form(revoke, waits=True)
    apply_revocations_async = async_form(apply_revocations, waits=True)
    uninstall_async = async_form(uninstall, waits=True)


def _read(source: Source) -> Package:
    extras.require("extensions", "installing an extension")
    return Package.read(source)


def _manifest(installer: Installer, id: str) -> Manifest:
    return views.manifest_of(installer.db, installer.grant(id))


def _require_named(name: str, names: Collection[str], problem: str) -> None:
    if name not in names:
        raise NotFound(f"{problem} {name[:70]!r}{did_you_mean(name, names)}")


def _require_consent(widenings: list[str], consent: bool) -> None:
    if widenings and not consent:
        raise Denied(f"that needs the user's consent: {' '.join(widenings)}")


def _changed(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in {**old, **new}.items() if value is not None}


def _with_settings(installer: Installer, id: str, values: Mapping[str, Any]) -> tuple[Choices, dict[str, str | None]]:
    """The user's choices with these values in them, and apart from those the secrets, which are never stored."""
    declared, choices = _manifest(installer, id).settings, extensions.choices(installer.db, id)
    plain: dict[str, Any] = {}
    secrets: dict[str, str | None] = {}
    for name, given in values.items():
        _require_named(name, declared, f"{id} has no setting")
        setting = declared[name]
        is_unset = given is None or (given == "" and setting.type != "text")
        (secrets if setting.type == "secret" else plain)[name] = None if is_unset else setting.parse(given, name)
    # A form's empty field for a secret that was never set must not need a keyring.
    already_set = names_of(installer.db, id)
    changes = {name: value for name, value in secrets.items() if value is not None or name in already_set}
    return replace(choices, settings=_changed(choices.settings, plain)), changes
