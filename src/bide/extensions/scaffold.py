"""The files of a new extension."""

import keyword
import re
import sys
from pathlib import Path

from bide.extensions.packages import MANIFEST
from bide.model.errors import InvalidInput

_MANIFEST = """\
id = "{id}"
version = "0.1.0"

[settings.name]
type = "text"
label = "Whom to greet"
default = "world"

[jobs.greet]
handler = "{module}:greet"
every = "1h"
idempotent = true
permissions = ["folder"]
"""
_HANDLER = """\
import bide


def greet(ctx: bide.ExtensionContext) -> str:
    greeting = f"Hello, {ctx.settings['name']}!"
    (ctx.folder / "greeting.txt").write_text(greeting)
    print(greeting)
    return greeting
"""
_TEST = """\
from pathlib import Path


def test_it_greets(try_extension):
    extension = try_extension(Path(__file__).parent)
    extension.configure({"name": "Ada"})
    assert extension.run("greet").result == "Hello, Ada!"
    assert (extension.folder / "greeting.txt").read_text() == "Hello, Ada!"
"""


def create(folder: Path) -> None:
    """The extension takes its id from the folder's name."""
    id = folder.resolve().name.lower()
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,63}", id):
        raise InvalidInput(f"the folder's name {id[:70]!r} is the id: use letters, digits, - and _, a letter first")
    if folder.exists() and (not folder.is_dir() or any(not path.name.startswith(".") for path in folder.iterdir())):
        raise InvalidInput(f"{folder} is there already, and is not an empty folder: choose another name")
    module = id.replace("-", "_")
    if module in sys.stdlib_module_names or module == "bide" or keyword.iskeyword(module):
        module += "_jobs"
    files = {MANIFEST: _MANIFEST.format(id=id, module=module), f"{module}.py": _HANDLER, f"test_{module}.py": _TEST}
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
