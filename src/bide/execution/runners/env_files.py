"""Files of variables, read as a shell reads them. What only a shell could work out is refused."""

import io
import os
import re
from collections.abc import Mapping

from bide.model.errors import InvalidInput
from bide.system.files import read_limited

LARGEST = 1024 * 1024
_GAP = re.compile(r"(?:\s+|#[^\n]*)*+")
_NAME = re.compile(r"(?:export[ \t]+)?([^\s=#'\"\0]+)[ \t]*=(?:[ \t]+(?=[^#\s]))?")
_END = re.compile(r"(?:[ \t]+(?:#[^\n]*)?)?(?:\n|\Z)")
_PIECE = re.compile(
    r"""'(?P<single>[^']*)'|"(?P<double>(?:[^"\\]|\\.)*+)"|(?P<bare>(?:[^'"\\ \t\n]|\\.|\\\Z)++|[ \t]+)""", re.DOTALL
)
_SPECIAL = re.compile(
    r"\\(?P<escaped>.?)|\$(?P<name>[A-Za-z_]\w*)|\$\{(?P<braced>[A-Za-z_]\w*)\}|(?P<code>`|\$[\d({@*#?$!-])"
    r"|(?P<home>(?<![^:])~(?=[/:]|\Z))",
    re.DOTALL | re.ASCII,
)
_AS_IT_IS = "put the value in single quotes to keep it as it is"


def read_env_file(path: str, inherited: Mapping[str, str]) -> dict[str, str]:
    """`$NAME` stands for a variable from an earlier line, or else an inherited one."""
    text, position = _text_of(path), 0
    found: dict[str, str] = {}
    known, total = dict(inherited), 0
    while (position := _after_gap(text, position)) < len(text):
        try:
            name, value, end = _assignment(text, position, known)
            total += len(value)
            if total > LARGEST:
                raise ValueError("makes the variables larger than 1 MiB: shorten them")
        except ValueError as problem:
            # The line is not quoted, since it may hold a secret.
            line = text.count("\n", 0, position) + 1
            raise InvalidInput(f"line {line} of the env file {path} {problem}") from None
        found[name] = known[name] = value
        position = end
    return found


def _text_of(path: str) -> str:
    content = io.BytesIO(read_limited(path, "the env file", LARGEST))
    try:
        return io.TextIOWrapper(content, encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        raise InvalidInput(f"the env file {path} is not UTF-8 text: save it as UTF-8") from None


def _after_gap(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _assignment(text: str, start: int, known: Mapping[str, str]) -> tuple[str, str, int]:
    name = _NAME.match(text, start)
    if name is None:
        raise ValueError("is not NAME=VALUE: correct it")
    position, pieces = name.end(), []
    began_quoted = text.startswith(("'", '"'), position)
    while not (end := _END.match(text, position)):
        piece = _PIECE.match(text, position)
        if piece is None:
            raise ValueError("has a quote that is never closed: close it")
        if piece["bare"] is None and not began_quoted:
            raise ValueError(f"has a quote inside its value, which a shell would drop: {_AS_IT_IS}")
        if piece["single"] is not None:
            pieces.append(piece["single"])
        else:
            pieces.append(_expanded(piece["bare"] or piece["double"], known, piece["bare"] is None, first=not pieces))
        position = piece.end()
    value = "".join(pieces)
    if "\0" in value:
        raise ValueError("holds a NUL character: remove it")
    return name[1], value, end.end()


def _expanded(text: str, known: Mapping[str, str], quoted: bool, first: bool) -> str:
    grown = 0

    def meaning(special: re.Match[str]) -> str:
        nonlocal grown
        if special["code"]:
            raise ValueError(f"has a $ or ` that only a shell could work out: write the result, or {_AS_IT_IS}")
        if special["home"]:
            return "~" if quoted or not (first or special.start()) else known.get("HOME", "~")
        if name := special["name"] or special["braced"]:
            if name not in known:
                raise ValueError(f"uses a $variable that the job does not have: set it above, or {_AS_IT_IS}")
            grown += len(known[name])
            if grown > LARGEST:
                raise ValueError("makes the variables larger than 1 MiB: shorten them")
            return known[name]
        return _unescaped(special["escaped"], quoted)

    return _SPECIAL.sub(meaning, text)


def _unescaped(character: str, quoted: bool) -> str:
    if not quoted and os.name == "nt":  # There a backslash separates folders.
        return f"\\{character}"
    if character == "\n":
        return ""
    if quoted:
        return character if character in '$`"\\' else f"\\{character}"
    if character and character in " $`\"'#~&;|<>()*?!":
        return character
    raise ValueError(f"has a backslash that a shell would drop: {_AS_IT_IS}")
