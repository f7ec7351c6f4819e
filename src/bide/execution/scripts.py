"""Where a job is being declared, which decides whether a worker can declare it again by importing."""

import inspect
import sys
from collections.abc import Callable
from types import FrameType

from bide.system import frozen

_MAIN_GUARDS = ("__name__ == '__main__'", "'__main__' == __name__")


def module_being_imported() -> str | None:
    """A worker that imports it declares the job again, even if the function was made elsewhere, as a webhook's is."""
    frame = _module_frame()
    return frame.f_globals.get("__name__") if frame else None


def main_uses_bide() -> bool:
    return any(type(value).__module__.startswith("bide.") for value in list(vars(sys.modules["__main__"]).values()))


def why_no_import_declares(function: Callable[..., object]) -> str | None:
    """For a function that is being declared now. None unless it is certain that no worker will ever find it."""
    frame = _module_frame()
    is_the_scripts = frame and frame.f_globals.get("__name__") == function.__module__ == "__main__"
    if frame is None or not is_the_scripts or frozen.is_frozen():
        return None
    script = frame.f_globals.get("__file__")
    if script in (None, "<stdin>"):
        return "it is not declared in a file"
    if frame.f_code.co_filename == script and _is_under_main_guard(frame):
        return 'it is declared only under `if __name__ == "__main__":`'
    return None


def _module_frame() -> FrameType | None:
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame


def _is_under_main_guard(frame: FrameType) -> bool:
    import ast
    import linecache

    source = "".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals))
    return any(
        isinstance(statement, ast.If)
        and ast.unparse(statement.test) in _MAIN_GUARDS
        and statement.lineno <= frame.f_lineno <= (statement.body[-1].end_lineno or 0)
        for statement in ast.parse(source).body
    )
