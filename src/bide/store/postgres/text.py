"""Text that a database cannot hold as it is."""

import codecs
import json
from collections.abc import Sequence
from contextlib import suppress

_HANDLER = "bide-json-escape"


def _escape(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return json.dumps(error.object[error.start : error.end])[1:-1], error.end


codecs.register_error(_HANDLER, _escape)


def codec_of(*encodings: str | None) -> str | None:
    """Python's name for the first of these PostgreSQL encodings that lacks some characters, if any does."""
    for encoding in encodings:
        if encoding not in (None, "UTF8", "SQL_ASCII"):
            with suppress(LookupError):
                return codecs.lookup(str(encoding).replace("WIN", "cp")).name
            return "ascii"
    return None


def storable(values: Sequence[object], codec: str) -> list[object]:
    """Write the characters that `codec` lacks as JSON does. Arguments, results and checkpoints then come back whole."""
    return [value.encode(codec, _HANDLER).decode(codec) if isinstance(value, str) else value for value in values]
