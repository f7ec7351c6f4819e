"""Bide in an app that PyInstaller has frozen."""

import os
import sys

from bide.model.errors import BideError
from bide.runtime.client import Runtime
from bide.system import frozen

_UNINSTALL, _UPGRADE = "--bide-uninstall", "--upgrade"


def freeze_support() -> None:
    """Call this first under `if __name__ == "__main__":`, with your app and its jobs declared or imported above.

    If Bide started this process as a worker or a service, it does that work and exits. So it does for an installer
    that passes `--bide-uninstall`. Otherwise, and whenever the app is not frozen, it returns at once.
    """
    if not frozen.is_frozen():
        return
    frozen.supported = True
    if sys.argv[1:2] == [_UNINSTALL]:
        sys.exit(_uninstall(upgrade=_UPGRADE in sys.argv[2:]))
    if role := frozen.role():
        del sys.argv[1:3]
        sys.exit(_play(role))


def _play(role: str) -> int | str:
    if role == "worker":
        from bide.runtime import worker

        worker.main()
        return 0
    if role == "on-demand":
        from bide import launch

        return launch.main()
    from bide import serving

    return serving.main()


def _uninstall(upgrade: bool) -> int | str:
    from bide.service.reconciler import Service

    if not Runtime.instances:
        return "bide.freeze_support() found no app: make or import it above that call"
    try:
        for runtime in list(Runtime.instances):
            Service(runtime).uninstall_own(upgrade=upgrade)
    except BideError as error:
        return str(error)
    return 0


def hook_folders() -> list[str]:
    """PyInstaller finds Bide's hooks through this entry point."""
    return [os.path.join(os.path.dirname(__file__), "pyinstaller")]
