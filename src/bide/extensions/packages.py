"""An extension's files, taken once, so that what runs is exactly what was consented to."""

import hashlib
import os
import re
from pathlib import Path
from typing import Annotated

import msgspec

from bide.model.errors import InvalidInput
from bide.system.files import read_limited

MANIFEST = "bide-extension.toml"
MOST_BYTES, MOST_FILES = 8 * 1024 * 1024, 1000
SUFFIX = ".bidex"
LARGEST_PACKAGE = MOST_BYTES + 2**20
# A signed package is this line, the author's key, the signature, and then the files. Nothing in it is compressed.
_MAGIC = b"bide extension 1\0"
_KEY_ENDS = len(_MAGIC) + 32
_SIGNATURE_ENDS = _KEY_ENDS + 64
_PART = re.compile(r"[^./\\:\x00-\x1f\ud800-\udfff][^/\\:\x00-\x1f\ud800-\udfff]{0,199}")
_LONGEST_PATH, _LONGEST_PART = 500, 255  # File systems count the second in bytes.
_Files = Annotated[dict[str, bytes], msgspec.Meta(max_length=MOST_FILES)]


class Package:
    """`archive` is what is stored: the signed file if there is one, and otherwise just the files."""

    def __init__(self, files: dict[str, bytes], signed: bytes | None = None) -> None:
        if len(files) > MOST_FILES or sum(map(len, files.values())) > MOST_BYTES or MANIFEST not in files:
            raise InvalidInput(f"an extension has a {MANIFEST}, and at most {MOST_FILES:,} files and 8 MiB in all")
        _check_names(files)
        self.files = dict(sorted(files.items()))
        self.archive = signed or msgspec.msgpack.encode(self.files)
        self.key = signed[len(_MAGIC) : _KEY_ENDS].hex() if signed else None
        self.digest = hashlib.sha256(self.archive).hexdigest()

    @classmethod
    def read(cls, source: str | os.PathLike[str] | bytes) -> "Package":
        """From an extension's folder, a signed package's file, or the content of such a file."""
        if not isinstance(source, bytes):
            path = Path(source).expanduser()
            if path.name == MANIFEST or not (path.is_file() or (path.suffix == SUFFIX and not path.exists())):
                return cls.from_folder(path)
            source = read_limited(path, "the package", LARGEST_PACKAGE)
        if len(source) > LARGEST_PACKAGE:
            raise InvalidInput(f"the package is too large: the limit is {LARGEST_PACKAGE // 1024:,} KiB")
        if not source.startswith(_MAGIC):
            raise InvalidInput("that is not an extension's package: give a file from `bide ext pack`, or a folder")
        return cls.from_archive(source)

    @classmethod
    def from_archive(cls, archive: bytes) -> "Package":
        """A signature is checked before anything else is read."""
        if archive.startswith(_MAGIC):
            from bide.extensions import signatures

            key, signature = archive[len(_MAGIC) : _KEY_ENDS], archive[_KEY_ENDS:_SIGNATURE_ENDS]
            if not signatures.is_signed(key, signature, _MAGIC + archive[_SIGNATURE_ENDS:]):
                raise InvalidInput("the package is damaged, or was changed after it was signed: get it again")
        return cls.stored(archive)

    @classmethod
    def stored(cls, archive: bytes) -> "Package":
        """From the store, where a signature was checked on the way in."""
        signed = archive if archive.startswith(_MAGIC) else None
        try:
            files = msgspec.msgpack.decode(archive[_SIGNATURE_ENDS:] if signed else archive, type=_Files)
        except (msgspec.DecodeError, UnicodeError):
            raise InvalidInput(
                f"an extension's code is damaged, or has over {MOST_FILES:,} files: install it again"
            ) from None
        return cls(files, signed)

    def signed_with(self, key_file: str | os.PathLike[str]) -> "Package":
        from bide.extensions import signatures

        key, body = signatures.read_key(key_file), msgspec.msgpack.encode(self.files)
        return Package(self.files, _MAGIC + key.public_key().public_bytes_raw() + key.sign(_MAGIC + body) + body)

    @classmethod
    def from_folder(cls, given: str | os.PathLike[str]) -> "Package":
        """Hidden files, bytecode and packages made from it earlier are left out."""
        root = Path(given).expanduser()
        root = root.parent if root.name == MANIFEST else root
        if not (root / MANIFEST).is_file():
            raise InvalidInput(f"{root} has no {MANIFEST}: give the folder or the package of an extension")
        files, size = dict[str, bytes](), 0
        for folder, folders, names in os.walk(root):
            folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
            for path in (Path(folder, name) for name in (*folders, *names) if not name.startswith(".")):
                # A link could bring in the user's files.
                if path.is_symlink() or not (path.is_file() or path.is_dir()):
                    raise InvalidInput(f"{path} is a link or a special file, which an extension may not have")
                if path.is_file() and path.suffix not in (".pyc", SUFFIX):
                    files[path.relative_to(root).as_posix()] = content = read_limited(path, "the file", MOST_BYTES)
                    size += len(content)
                if size > MOST_BYTES or len(files) > MOST_FILES:
                    return cls(files)  # This refuses it.
        return cls(files)

    def unpack(self, folder: Path) -> None:
        for name, content in self.files.items():
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


def _is_file_name(part: str) -> bool:
    return bool(_PART.fullmatch(part)) and len(part.encode()) <= _LONGEST_PART


def _check_names(files: dict[str, bytes]) -> None:
    for name in files:
        parts = name.split("/")
        if len(name) > _LONGEST_PATH or not all(map(_is_file_name, parts)):
            raise InvalidInput(f"an extension cannot have a file named {name[:80]!r}")
        if any("/".join(parts[:length]) in files for length in range(1, len(parts))):
            raise InvalidInput(f"{name[:80]!r} is inside something that is a file too")
