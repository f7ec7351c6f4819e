"""What the public API returns when asked about extensions."""

from typing import Any, Literal

import msgspec

from bide.model.grants import UNGRANTED
from bide.model.work import Progress


class Review(msgspec.Struct, frozen=True):
    """What consenting to an extension would allow, in plain words. `wider`: more than its present grant does."""

    id: str
    version: str
    digest: str
    replaces: str | None
    summary: list[str]
    changes: list[str]
    wider: bool
    daemon: bool
    unconfined: str | None  # This says why the system has no sandbox for it.
    archive: bytes
    key: str | None = None  # This is the author's public key, if the package is signed.
    permissions: list[str] = []


class Quota(msgspec.Struct, frozen=True):
    """Today's use, in milliseconds for "cpu" and otherwise in bytes. "storage" is what it holds."""

    name: str
    used: int
    limit: int


class ExtensionJob(msgspec.Struct, frozen=True):
    """`runs` says when it runs, and `rescheduled` whether by a schedule that the user has set."""

    name: str
    runs: str
    status: str
    rescheduled: bool = False


class ExtensionSetting(msgspec.Struct, frozen=True):
    """One of an extension's settings. A secret's `value` is never given: it is True once the secret is set."""

    name: str
    type: str
    label: str
    value: Any
    default: Any
    choices: tuple[str, ...]
    min: float | None
    max: float | None


class ExtensionFolder(msgspec.Struct, frozen=True):
    """A folder that an extension asks the user for. `path` is None until one is chosen."""

    name: str
    writable: bool
    path: str | None


class ExtensionInfo(msgspec.Struct, frozen=True):
    """`standing` is enabled, disabled, quarantined, revoked or needs_consent. `held` says what else holds it back."""

    id: str
    version: str
    standing: str
    trusted: bool
    held: list[str]
    update_waits: bool
    background: list[str]
    permissions: dict[str, str]  # Each has its meaning beside it.
    jobs: list[ExtensionJob]
    quotas: list[Quota]
    settings: list[ExtensionSetting] = []
    folders: list[ExtensionFolder] = []
    key: str | None = None  # This is the author's key, which updates must be signed with.
    previous_version: str | None = None

    @property
    def consented(self) -> bool:
        return self.standing not in UNGRANTED


ChangeKind = Literal["started", "progress", "ended", "notice", "needs_consent", "quarantined", "changed"]


class ExtensionChange(msgspec.Struct, frozen=True):
    """News of an extension. `state` is what a run is in once its attempt has ended, and `text` is a notice's."""

    kind: ChangeKind
    extension: str
    job: str | None = None
    run: int | None = None
    state: str | None = None
    progress: Progress | None = None
    text: str | None = None
