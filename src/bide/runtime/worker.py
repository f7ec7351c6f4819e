"""The entry point of a worker process: a fresh interpreter that finds handlers by importing their modules."""

import gc
import importlib
import sys
from functools import cache
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType

from bide.execution.handler import Handler
from bide.execution.runners.handlers import Target
from bide.execution.runners.worker_side import Undeclared, serve
from bide.runtime.client import Runtime
from bide.system import frozen
from bide.system.clock import SystemClock

_MAIN = "__mp_main__"
"""multiprocessing gives the script this name too, so its children find the functions that a handler sends them."""


def load(target: Target) -> Handler:
    """Import no more of the target's modules than it takes."""
    for module in target.modules:
        with Runtime.during_import():
            if module != "__main__":
                importlib.import_module(module)
            elif target.main_script and not frozen.is_frozen():  # A frozen app's script has run already.
                _import_script(target.main_script, target.main_module)
        for runtime in list(Runtime.instances):
            if runtime.name == target.app and (handler := runtime.registry.handlers.get(target.handler)):
                if (runtime.url, runtime.tenant) != (target.store, target.tenant):
                    runtime.tenant = target.tenant
                    runtime.place(None, target.store)
                return handler
    raise Undeclared(f"importing its module does not declare {target.handler!r}: declare it at module level")


@cache
def _import_script(path: str, name: str | None) -> None:
    """Under another name, so that what it keeps for `__main__` is not run."""
    module, loader = ModuleType(_MAIN), SourceFileLoader(_MAIN, path)
    module.__file__ = path
    module.__loader__ = loader
    if name:
        module.__spec__ = ModuleSpec(name, loader, origin=path)
        module.__package__ = module.__spec__.parent
    sys.modules[_MAIN] = sys.modules["__main__"] = module
    loader.exec_module(module)


def main() -> None:
    channel_number, control_number = map(int, sys.argv[2:])
    del sys.argv[1:]
    serve(channel_number, control_number, load, SystemClock())
    gc.freeze()  # A last collection would only keep the owner waiting.
