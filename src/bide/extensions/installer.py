"""Deciding whether a package may be installed, and putting it and the user's choices in force."""

from msgspec.structs import replace

from bide.extensions import consent, grant_changes, revocations, versions, views
from bide.extensions.manifests import Manifest, read_manifest
from bide.extensions.offers import Offers
from bide.extensions.packages import Package
from bide.extensions.sandbox.confinement import obstacle
from bide.extensions.witness import Witness
from bide.model.errors import Denied, InvalidInput, NotFound
from bide.model.extension_views import Review
from bide.model.grants import EDITION, Choices, Grant
from bide.model.units import did_you_mean
from bide.rules import authority
from bide.store import extensions, meta
from bide.store.base import Connection


class Installer:
    """It lasts for one transaction."""

    def __init__(self, db: Connection, offers: Offers, witness: Witness) -> None:
        self.db, self._offers, self._witness = db, offers, witness

    def grant(self, id: str) -> Grant:
        grant = extensions.grant(self.db, id)
        if grant is None:
            hint = did_you_mean(id, extensions.grants(self.db))
            raise NotFound(f"there is no extension {id!r}{hint}: `bide ext list` lists them")
        return grant

    def package(self, id: str, digest: str) -> Package:
        return Package.stored(extensions.code(self.db, id, digest))

    def manifest(self, package: Package) -> Manifest:
        """The package's manifest, with what the user has chosen for its extension."""
        return read_manifest(package, extensions.choices(self.db, read_manifest(package).id))

    def admit(self, package: Package, going_back: bool = False) -> Manifest:
        """Refuse a package that may not be installed here. `going_back` allows the previous version too."""
        manifest = self.manifest(package)
        if revocations.is_revoked(self.db, manifest.id, manifest.version, package.key):
            raise Denied(f"{manifest.id} {manifest.version}, or its author's key, has been revoked by this app")
        old = extensions.grant(self.db, manifest.id)
        if old and old.key and package.digest != old.digest and not (going_back and package.digest == old.previous):
            _require_successor(old, manifest, package)
        if problem := consent.misfit(manifest, self._offers):
            raise Denied(problem)
        consent.check(manifest, self._offers, meta.settings(self.db))
        return manifest

    def review(self, package: Package, going_back: bool = False) -> Review:
        manifest = self.admit(package, going_back)
        old = extensions.grant(self.db, manifest.id)
        granted = old if old and old.consented else None
        changes: list[tuple[str, bool]] = []
        if granted and granted.digest != package.digest:
            installed, _ = views.manifest_or_stand_in(self.db, granted)
            changes = consent.differences(installed, manifest, self._offers)
            if package.key and not granted.key:
                changes.append(("It is now signed, and its updates must be signed with the same key.", False))
            trust = ", and it runs as trusted." if granted.trusted else "."
            changes.append((f"Its files have changed{trust}", granted.trusted))
        return Review(
            id=manifest.id,
            version=manifest.version,
            digest=package.digest,
            replaces=granted.version if granted else None,
            summary=consent.describe(manifest, self._offers),
            changes=[words for words, _ in changes],
            wider=granted is None or any(wider for _, wider in changes),
            daemon=manifest.has_daemon,
            unconfined=obstacle(),
            archive=package.archive,
            key=package.key,
            permissions=manifest.permissions,
        )

    def install(self, package: Package, trusted: bool, daemon: bool, interactive: tuple[str, ...] | None) -> None:
        manifest = self.admit(package, going_back=True)
        if manifest.has_daemon and not daemon:
            raise Denied(
                f"{manifest.id} has a daemon, which runs all the time and needs a consent of its own: allow it too"
            )
        if not trusted and (problem := obstacle()):
            raise Denied(f"this system cannot confine {manifest.id} ({problem}): it runs only if you mark it trusted")
        old = extensions.grant(self.db, manifest.id) or Grant(manifest.id, "", package.digest, "enabled", 0, 0)
        grant = replace(
            _moved_to(old, package, manifest),
            standing=old.standing if old.consented else "enabled",
            trusted=trusted,
            daemon=daemon,
            interactive=old.interactive if interactive is None else interactive,
        )
        _require_within_foreground(grant, manifest)
        extensions.save_code(self.db, grant.id, package.digest, package.archive)
        self._give(grant, manifest, new_epoch=True)

    def update(self, package: Package, going_back: bool = False) -> Review:
        review = self.review(package, going_back)
        old = self.grant(review.id)
        extensions.save_code(self.db, old.id, package.digest, package.archive)
        if review.wider:
            extensions.save(self.db, replace(old, update=package.digest))
        elif old.digest != package.digest:
            manifest = self.manifest(package)
            _require_within_foreground(old, manifest)
            self._give(_moved_to(old, package, manifest), manifest, new_epoch=False)
            grant_changes.lift_job_quarantines(self.db, old.id)
        elif old.update:  # The user is back to what is installed, so the wider version is withdrawn.
            extensions.save(self.db, replace(old, update=None))
        self.db.notify()
        return review

    def widenings(self, id: str, choices: Choices) -> list[str]:
        """What the extension could do under these choices that it cannot do now."""
        grant = self.grant(id)
        old, new = views.manifest_of(self.db, grant), read_manifest(self.package(id, grant.digest), choices)
        self._check_choices(grant, old, new)
        return [words for words, wider in consent.differences(old, new, self._offers) if wider]

    def takes_away(self, id: str, choices: Choices) -> bool:
        """Whether under these choices it would lose something that it can reach now."""
        grant = self.grant(id)
        return (
            not views.manifest_of(self.db, grant).reach <= read_manifest(self.package(id, grant.digest), choices).reach
        )

    def choose(self, id: str, choices: Choices) -> None:
        """Put the user's choices in force. If they take anything away, running attempts lose their authority."""
        grant = self.grant(id)
        old = views.manifest_of(self.db, grant)
        new = read_manifest(self.package(id, grant.digest), choices)
        self._check_choices(grant, old, new)
        extensions.save_choices(self.db, id, choices)
        if grant.consented:
            self._give(grant, new, new_epoch=not old.reach <= new.reach)

    def _check_choices(self, grant: Grant, old: Manifest, new: Manifest) -> None:
        """Choices that add nothing always pass, so that a job which is now forbidden cannot keep the user from them."""
        if not new.reach <= old.reach or any(spec.on != old.jobs[name].on for name, spec in new.jobs.items()):
            consent.check(new, self._offers, meta.settings(self.db))
            _require_within_foreground(grant, new)

    def _give(self, grant: Grant, manifest: Manifest, new_epoch: bool) -> None:
        grant = manifest.describing(replace(grant, edition=EDITION))
        grant_changes.give(self.db, self._witness, grant, manifest.jobs, new_epoch)


def _require_within_foreground(grant: Grant, manifest: Manifest) -> None:
    for name in manifest.permissions:
        if not authority.allows(grant.interactive, name):
            raise Denied(f"{manifest.id} asks for {name} in the background, which it has not got in the foreground")


def _require_successor(old: Grant, manifest: Manifest, package: Package) -> None:
    if package.key != old.key:
        signed = "is signed with another key" if package.key else "is not signed"
        raise Denied(
            f"{old.id} was installed under its author's key, and this {signed}: get the author's package, "
            "or uninstall the extension first, which deletes its data"
        )
    try:
        is_older = versions.order(manifest.version) < versions.order(old.version)
    except InvalidInput:  # The installed version is from before the extension was signed.
        return
    if is_older:
        raise Denied(
            f"{old.id} {manifest.version} is older than the installed {old.version}: "
            f"`bide ext rollback {old.id}` goes back to the previous version"
        )


def _moved_to(old: Grant, package: Package, manifest: Manifest) -> Grant:
    previous = old.previous
    if package.digest != old.digest:
        previous = None if package.digest == old.previous else old.digest
    key = old.key or package.key
    return replace(old, version=manifest.version, digest=package.digest, update=None, previous=previous, key=key)
