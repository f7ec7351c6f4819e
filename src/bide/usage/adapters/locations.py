"""Where each built-in agent keeps its data. The usual place comes first."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

Environ = Mapping[str, str]
_EDITORS = ("Code", "Code - Insiders", "VSCodium", "Cursor", "Windsurf")
_EDITOR_SERVERS = (".vscode-server", ".vscode-server-insiders", ".cursor-server")
_LONGEST_SETTINGS = 16 * 1024 * 1024


def _given(environ: Environ, name: str, otherwise: Path) -> Path:
    return Path(environ[name]) if environ.get(name) else otherwise


def _data_home(environ: Environ, home: Path) -> Path:
    return _given(environ, "XDG_DATA_HOME", home / ".local" / "share")


def _application_data(environ: Environ, home: Path) -> Path:
    if sys.platform == "win32":
        folder = _given(environ, "APPDATA", home / "AppData" / "Roaming")
    elif sys.platform == "darwin":
        folder = home / "Library" / "Application Support"
    else:
        folder = _given(environ, "XDG_CONFIG_HOME", home / ".config")
    return folder


def _local_application_data(environ: Environ, home: Path) -> Path:
    return _given(environ, "LOCALAPPDATA", home / "AppData" / "Local")


def _extension(environ: Environ, home: Path, id: str, setting: str | None = None) -> Iterator[Path]:
    """An extension's storage in each editor that is installed, and the folder to which a `setting` moves it."""
    usual, *others = (_application_data(environ, home) / editor / "User" for editor in _EDITORS)
    others += (home / server / "data" / "User" for server in _EDITOR_SERVERS)
    for user in (usual, *filter(Path.is_dir, others)):
        yield (storage := user / "globalStorage" / id)
        if setting and storage.is_dir() and (moved := _editor_setting(user / "settings.json", setting)):
            yield Path(moved)


def _editor_setting(path: Path, name: str) -> str | None:
    """The file is JSON with comments and trailing commas, so the one line is picked out."""
    pattern = rf'^(?![ \t]*//).*"{re.escape(name)}"\s*:\s*("(?:[^"\\\n]|\\.)*")'
    if not os.path.isfile(path):  # Opening a named pipe would wait for ever.
        return None
    with suppress(OSError, ValueError), open(path, encoding="utf-8-sig") as file:
        if found := re.search(pattern, file.read(_LONGEST_SETTINGS), re.MULTILINE):
            return str(json.loads(found[1]))
    return None


def _claude(environ: Environ, home: Path) -> Iterable[Path]:
    given = environ.get("CLAUDE_CONFIG_DIR", "").strip()
    if not given:
        return home / ".claude", _given(environ, "XDG_CONFIG_HOME", home / ".config") / "claude"
    return [Path(given)] if Path(given).is_dir() else [Path(part.strip()) for part in given.split(",") if part.strip()]


def _gemini(environ: Environ, home: Path) -> Iterable[Path]:
    home = _given(environ, "GEMINI_CLI_HOME", home)
    return home / ".gemini", home / ".cache" / ".gemini"


def _opencode(environ: Environ, home: Path, name: str = "opencode") -> Iterator[Path]:
    yield (folder := _data_home(environ, home) / name)
    given = environ.get(f"{name.upper()}_DB")
    if given and given != ":memory:":
        database = folder / given
        if database.parent != folder or not database.match(f"{name}*.db"):
            yield database


def _kilo(environ: Environ, home: Path) -> Iterator[Path]:
    yield from _opencode(environ, home, "kilo")
    yield from _extension(environ, home, "kilocode.kilo-code", "kilo-code.customStoragePath")


def _cline(environ: Environ, home: Path) -> Iterator[Path]:
    yield (data := _given(environ, "CLINE_DATA_DIR", _given(environ, "CLINE_DIR", home / ".cline") / "data"))
    if (sessions := _given(environ, "CLINE_SESSION_DATA_DIR", data / "sessions")) != data / "sessions":
        yield sessions
    yield from _extension(environ, home, "saoudrizwan.claude-dev")


def _roo(environ: Environ, home: Path) -> Iterable[Path]:
    return _extension(environ, home, "rooveterinaryinc.roo-cline", "roo-cline.customStoragePath")


def _kimi(environ: Environ, home: Path) -> Iterable[Path]:
    return _given(environ, "KIMI_CODE_HOME", home / ".kimi-code"), _given(environ, "KIMI_SHARE_DIR", home / ".kimi")


def _pi(environ: Environ, home: Path) -> Iterable[Path]:
    agent = _given(environ, "PI_CODING_AGENT_DIR", home / ".pi" / "agent")
    return [_given(environ, "PI_CODING_AGENT_SESSION_DIR", agent)]


def _openclaw(environ: Environ, home: Path) -> Iterable[Path]:
    if given := environ.get("OPENCLAW_STATE_DIR"):
        return [Path(given)]
    home = _given(environ, "OPENCLAW_HOME", home).expanduser()
    return home / ".openclaw", *sorted(filter(Path.is_dir, home.glob(".openclaw-*"))), home / ".clawdbot"


def _hermes(environ: Environ, home: Path) -> Iterable[Path]:
    usual = _local_application_data(environ, home) / "hermes" if sys.platform == "win32" else home / ".hermes"
    return [_given(environ, "HERMES_HOME", usual)]


def _goose(environ: Environ, home: Path) -> Iterable[Path]:
    if given := environ.get("GOOSE_PATH_ROOT"):
        return [Path(given) / "data"]
    shared, native = _data_home(environ, home) / "goose", _application_data(environ, home) / "Block" / "goose"
    return (native, shared) if sys.platform == "win32" else (shared, native)


ROOTS: dict[str, Callable[[Environ, Path], Iterable[Path]]] = {
    "claude": _claude,
    "codex": lambda environ, home: [_given(environ, "CODEX_HOME", home / ".codex")],
    "gemini": _gemini,
    "opencode": _opencode,
    "cline": _cline,
    "copilot": lambda environ, home: [_given(environ, "COPILOT_HOME", home / ".copilot")],
    "goose": _goose,
    "hermes": _hermes,
    "kilo": _kilo,
    "kimi": _kimi,
    "openclaw": _openclaw,
    "pi": _pi,
    "qwen": lambda environ, home: [_given(environ, "QWEN_RUNTIME_DIR", _given(environ, "QWEN_HOME", home / ".qwen"))],
    "roo": _roo,
}


def copilot_cache(environ: Environ, home: Path) -> Path:
    if sys.platform == "win32":
        caches = _local_application_data(environ, home)
    elif sys.platform == "darwin":
        caches = home / "Library" / "Caches"
    else:
        caches = _given(environ, "XDG_CACHE_HOME", home / ".cache")
    return _given(environ, "COPILOT_CACHE_HOME", caches / "copilot") / "copilot-user-cache.json"


class Uncounted(NamedTuple):
    """An agent whose files hold no usable counts. It has a folder in the home, or among the applications' data."""

    reason: str
    in_home: tuple[str, ...]
    application: str | None = None

    def root(self, environ: Environ, home: Path) -> Path | None:
        places = [home / name for name in self.in_home]
        if self.application:
            places.append(_application_data(environ, home) / self.application)
        return next(filter(Path.exists, places), None)


UNCOUNTED = {
    "aider": Uncounted("it logs only rounded estimates, and no usable counts", (".aider",)),
    "amazon-q": Uncounted("it keeps no usable counts on this machine", (".aws/amazonq", ".local/share/amazon-q")),
    "crush": Uncounted("it keeps a context's size and a cost, but no usable counts", (".local/share/crush",)),
    "cursor": Uncounted("it keeps no usable counts on this machine, only on its server", (".cursor",), "Cursor"),
    "trae": Uncounted("it keeps no usable counts on this machine", (".trae",), "Trae"),
    "warp": Uncounted("it keeps quotas, but no usable counts", (".warp", ".local/state/warp-terminal")),
    "windsurf": Uncounted("it keeps quotas, but no usable counts", (".codeium/windsurf",), "Windsurf"),
}
