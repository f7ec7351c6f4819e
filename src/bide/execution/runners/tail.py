"""The end of a stream of output."""

from bide.model.work import OUTPUT_TAIL

CUT = "[earlier output is not kept]\n"


class Tail:
    def __init__(self) -> None:
        self._kept = bytearray()
        self._cut = False

    def add(self, chunk: bytes) -> None:
        self._kept += chunk
        if len(self._kept) > OUTPUT_TAIL:
            del self._kept[:-OUTPUT_TAIL]
            self._cut = True

    @property
    def is_exact(self) -> bool:
        """Whether `text` is the whole output, byte for byte."""
        return not self._cut and storable(bytes(self._kept)).encode() == self._kept

    def text(self) -> str | None:
        if not self._kept:
            return None
        return (CUT if self._cut else "") + storable(bytes(self._kept))


def storable(text: str | bytes) -> str:
    """Text that every store accepts: valid UTF-8, without NUL."""
    encoded = text.encode(errors="replace") if isinstance(text, str) else text
    return encoded.decode(errors="replace").replace("\0", "\ufffd")
