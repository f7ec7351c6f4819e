"""Finding SQLite files on mounts where its locks and shared memory cannot be trusted."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePath

import bide
from bide.usage.adapter import Adapter
from bide.usage.storage import records, schema

_NETWORK = "nfs nfs4 cifs smb3 smbfs afpfs afs ceph glusterfs lustre davfs webdav sshfs rclone s3fs gcsfuse"
_CROSS_OS = "9p drvfs virtiofs vboxsf vmhgfs vmhgfs-fuse prl_fs osxfs grpcfuse fakeowner"
_KINDS = {
    **dict.fromkeys(_NETWORK.split(), "a network mount"),
    **dict.fromkeys(_CROSS_OS.split(), "a mount shared with another operating system"),
}


def unsafe_mount(path: str, mounts: Iterable[tuple[str, str, str]]) -> str | None:
    """What kind of mount a path is on, if it is not a local one. A mount is its place, its type and its options."""
    if path.startswith("\\\\") and not path.startswith("\\\\?\\"):
        return "a network share"
    holding = [mount for mount in mounts if PurePath(path).is_relative_to(mount[0])]
    if not holding:
        return None
    place, kind, options = max(reversed(holding), key=lambda mount: len(mount[0]))  # Later mounts hide earlier ones.
    words = "a network mount" if "remote" in options.split(",") else _KINDS.get(kind.lower().removeprefix("fuse."))
    return words and f"{words} ({kind} at {place})"


def warnings(app: bide.App, adapters: Mapping[str, Adapter]) -> Iterator[tuple[str, str]]:
    """The subject and the message of each."""
    import psutil

    mounts = [(mount.mountpoint, mount.fstype, mount.opts) for mount in psutil.disk_partitions(all=True)]
    store = schema.store_path(app)
    if store and (mount := unsafe_mount(os.path.realpath(store), mounts)):
        yield "store", f"{store} is on {mount}, where SQLite's locks can fail: move it to a local disk"
    if not schema.exists(app):
        return
    with app.tables.read() as sql:
        settings, sources = records.settings(sql), records.sources(sql)
    for source in (source for source in sources if source.is_read(settings)):
        if source.state == "failed":
            yield f"source {source.name}", f"its last collection failed: {source.error}"
        for path in _databases(adapters, source):
            if mount := unsafe_mount(os.path.realpath(path), mounts):
                remedy = "collect on the system that writes it, or from a copy made there with `sqlite3 .backup`"
                yield f"source {source.name}", f"{path} is a live SQLite database on {mount}: {remedy}"


def _databases(adapters: Mapping[str, Adapter], source: records.SourceRecord) -> list[str]:
    try:
        files = adapters[source.agent].files(Path(source.root))
        return [file.path for file in files if file.companion == f"{file.path}-wal" and os.path.exists(file.path)]
    except (OSError, bide.NotFound):  # Its collection fails, and says why.
        return []
