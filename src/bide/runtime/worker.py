"""The entry point of a worker process: a fresh interpreter that finds handlers by importing their modules."""

import gc
import importlib
import importlib.util
import sys
from importlib.machinery import SourceFileLoader

from bide.execution.handler import Handler
from bide.execution.runners.handlers import Target
from bide.execution.runners.worker_side import serve
from bide.runtime.client import Runtime
from bide.system.clock import SystemClock

_MAIN = "__bide_main__"


def load(target: Target) -> Handler:
    with Runtime.during_import():
        for module in target.modules:
            importlib.import_module(module)
        if target.main_script and _MAIN not in sys.modules:
            _import_script(target.main_script, target.main_package)
    for runtime in Runtime.instances:
        if runtime.name == target.app and target.handler in runtime.handlers:
            if (runtime.url, runtime.tenant) != (target.store, target.tenant):
                runtime.tenant = target.tenant
                runtime.place(None, target.store)
            return runtime.handlers[target.handler]
    raise LookupError(f"importing its module does not declare {target.handler!r}: declare it at module level")


def _import_script(path: str, package: str | None) -> None:
    """Under another name, so that what it keeps for `__main__` is not run."""
    loader = SourceFileLoader(_MAIN, path)
    spec = importlib.util.spec_from_loader(_MAIN, loader)
    assert spec is not None
    module = importlib.util.module_from_spec(spec)
    module.__package__, module.__spec__ = package, None
    sys.modules[_MAIN] = sys.modules["__main__"] = module
    loader.exec_module(module)


def main() -> None:
    socket_number, orders_number = map(int, sys.argv[2:])
    del sys.argv[1:]
    serve(socket_number, orders_number, load, SystemClock())
    gc.freeze()  # a last collection would only keep the owner waiting
