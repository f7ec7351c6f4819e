"""An extension's files, taken once, so that what runs is exactly what was consented to."""

import hashlib
import os
import re
from pathlib import Path

import msgspec

from bide.extensions.files import read_limited
from bide.model.errors import InvalidInput

MANIFEST = "bide-extension.toml"
MOST_BYTES, MOST_FILES = 8 * 1024 * 1024, 1000


class Package:
    def __init__(self, files: dict[str, bytes]) -> None:
        for name in files:
            if not all(re.fullmatch(r"[^./\\:\x00-\x1f][^/\\:\x00-\x1f]{0,199}", part) for part in name.split("/")):
                raise InvalidInput(f"an extension cannot have a file named {name[:80]!r}")
        if len(files) > MOST_FILES or sum(map(len, files.values())) > MOST_BYTES or MANIFEST not in files:
            raise InvalidInput(f"an extension has a {MANIFEST}, and at most {MOST_FILES:,} files and 8 MiB in all")
        self.files = dict(sorted(files.items()))
        self.archive = msgspec.msgpack.encode(self.files)
        self.digest = hashlib.sha256(self.archive).hexdigest()

    @classmethod
    def from_archive(cls, archive: bytes) -> "Package":
        try:
            return cls(msgspec.msgpack.decode(archive, type=dict[str, bytes]))
        except msgspec.DecodeError:
            raise InvalidInput("an extension's stored code is damaged: install it again") from None

    @classmethod
    def from_folder(cls, given: str | os.PathLike[str]) -> "Package":
        """Hidden files and bytecode are left out."""
        root = Path(given).expanduser()
        root = root.parent if root.name == MANIFEST else root
        if not (root / MANIFEST).is_file():
            raise InvalidInput(f"{root} has no {MANIFEST}: give the folder of an extension")
        files, size = dict[str, bytes](), 0
        for folder, folders, names in os.walk(root):
            folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
            for path in (Path(folder, name) for name in (*folders, *names) if not name.startswith(".")):
                if path.is_symlink() or not (path.is_file() or path.is_dir()):  # a link could bring in the user's files
                    raise InvalidInput(f"{path} is a link or a special file, which an extension may not have")
                if path.is_file() and path.suffix != ".pyc":
                    files[path.relative_to(root).as_posix()] = content = read_limited(path, "the file", MOST_BYTES)
                    size += len(content)
                if size > MOST_BYTES or len(files) > MOST_FILES:
                    return cls(files)  # which refuses it
        return cls(files)

    def unpack(self, folder: str) -> None:
        for name, content in self.files.items():
            (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
