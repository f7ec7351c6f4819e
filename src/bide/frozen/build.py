"""What PyInstaller must put in a build for Bide, beyond what it finds by following imports."""

import marshal
import os
import sys
import sysconfig
import zipfile
from collections.abc import Iterator
from importlib.machinery import EXTENSION_SUFFIXES, SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_SCRIPTS = ("launch.py", "execution/runners/guardian.py")
_SANDBOX_SCRIPTS = ("canary.py", "context.py", "guest.py", "jail.py")
# The sandbox has no screen and no terminal, and no use for Python's own tests and tools.
_FOR_SCREENS = {"turtle", "tkinter", "_tkinter", "curses", "_curses", "_curses_panel", "readline"}
_LEFT_OUT = _FOR_SCREENS | {"test", "tests", "idlelib", "turtledemo", "ensurepip"}
_BASE = {"base": sys.base_prefix, "platbase": sys.base_exec_prefix}


def data_files(work_folder: str) -> list[tuple[str, str]]:
    """Each file with its folder in the build. Scripts that run without the rest of Bide are data too."""
    files = [*_PACKAGE.glob("store/migrations/*.sql"), *(_PACKAGE / name for name in _SCRIPTS)]
    files += (_PACKAGE / "extensions" / "sandbox" / name for name in _SANDBOX_SCRIPTS)
    found = [(str(file), str(file.parent.relative_to(_PACKAGE.parent))) for file in files]
    return [*found, (_zip_standard_library(work_folder), "bide/extensions/sandbox")]


def _zip_standard_library(work_folder: str) -> str:
    """The app's own archive holds only the modules that it imports, and its code, which no extension may read."""
    path = os.path.join(work_folder, "stdlib.zip")
    os.makedirs(work_folder, exist_ok=True)
    library = Path(sysconfig.get_path("stdlib", vars=_BASE))
    with zipfile.ZipFile(path, "w") as archive:
        for source in sorted(_standard_sources(library)):
            name = source.relative_to(library).with_suffix(".pyc").as_posix()
            code = SourceFileLoader(name, str(source)).get_code(name)
            assert code is not None
            entry = zipfile.ZipInfo(name)  # This has a fixed date, so that the same input gives the same build.
            archive.writestr(entry, MAGIC_NUMBER + bytes(12) + marshal.dumps(code), zipfile.ZIP_DEFLATED)
    return path


def _standard_sources(library: Path) -> Iterator[Path]:
    for top in library.iterdir():
        name = top.name.removesuffix(".py")
        if name in sys.stdlib_module_names or name.startswith("_sysconfigdata"):
            for source in top.rglob("*.py") if top.is_dir() else [top]:
                if _LEFT_OUT.isdisjoint(source.relative_to(library).with_suffix("").parts):
                    yield source


def compiled_standard_modules() -> list[str]:
    folders = [Path(sysconfig.get_path("platstdlib", vars=_BASE), "lib-dynload"), Path(sys.base_prefix, "DLLs")]
    files = [file.name for folder in folders if folder.is_dir() for file in folder.iterdir()]
    names = {name.partition(".")[0] for name in files if name.endswith(tuple(EXTENSION_SUFFIXES))}
    return sorted(names & sys.stdlib_module_names - _LEFT_OUT)
