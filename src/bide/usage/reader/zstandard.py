"""Zstandard, whose binding is imported only when a log turns out to need it."""

import sys
from typing import IO, Any

from bide.usage.adapter import NotUnderstood

MAGIC = b"\x28\xb5\x2f\xfd"


def unpacked(packed: Any) -> IO[bytes]:
    """A stream of what a binary file unpacks to."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        try:
            from backports import zstd
        except ImportError:
            raise NotUnderstood(
                "Zstandard needs Bide's `usage` extra: install it with pip install '.[usage]'"
            ) from None
    stream: Any = zstd.ZstdFile(packed)
    return stream  # type: ignore[no-any-return]


def is_damage(error: BaseException) -> bool:
    return isinstance(error, EOFError) or type(error).__name__ == "ZstdError"
