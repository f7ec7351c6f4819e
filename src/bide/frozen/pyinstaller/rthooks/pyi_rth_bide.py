"""This runs before a frozen app's own script, and plays the roles that must have none of the app in their memory."""


def _bide_close_splash_screen() -> None:
    """A service or an uninstaller never reaches the app's code that would close it."""
    import os
    import sys

    if sys.argv[1:2] in (["--bide-role"], ["--bide-uninstall"]) and os.environ.get("_PYI_SPLASH_IPC", "0") != "0":
        import pyi_splash

        pyi_splash.close()


def _bide_play_role() -> None:
    import os
    import sys
    from typing import Any

    if len(sys.argv) < 3 or sys.argv[1] != "--bide-role":
        return
    bundle, role = vars(sys)["_MEIPASS"], sys.argv[2]

    def run(script: str, name: str = "__main__") -> dict[str, Any]:
        path = os.path.join(bundle, "bide", *script.split("/"))
        names = {"__name__": name, "__file__": path}
        with open(path, "rb") as file:
            exec(compile(file.read(), path, "exec"), names)
        return names

    def keep_only_the_standard_library() -> None:
        import zipimport
        from importlib import machinery

        library = os.path.join(bundle, "bide", "extensions", "sandbox", "stdlib.zip")
        compiled = [entry for entry in sys.path if entry.endswith("lib-dynload")]
        sys.path[:] = [library, *(compiled or [bundle])]
        sys.meta_path[:] = [machinery.BuiltinImporter, machinery.FrozenImporter, machinery.PathFinder]
        sys.path_hooks[:] = [zipimport.zipimporter, *(hook for hook in sys.path_hooks if "FileFinder" in repr(hook))]
        sys.path_importer_cache.clear()
        for name, module in list(sys.modules.items()):
            if name != "__main__" and name.partition(".")[0] not in sys.stdlib_module_names:
                del sys.modules[name]
            elif hasattr(module, "__path__"):
                module.__path__ = [os.path.join(library, *name.split("."))]
        sys.dont_write_bytecode = True

    if role == "sandbox":
        del sys.argv[1:3]
        keep_only_the_standard_library()
        run("extensions/sandbox/guest.py")
    elif role == "guardian":
        # A one-file build's unpacked files are deleted when its owner dies, which is when the guardian needs this.
        __import__("psutil")
        del sys.argv[1:3]
        run("execution/runners/guardian.py")
    elif role == "break":
        import ctypes

        kernel, group = vars(ctypes)["windll"].kernel32, int(sys.argv[3])
        kernel.FreeConsole()
        if kernel.AttachConsole(group):
            kernel.GenerateConsoleCtrlEvent(1, group)
    elif role != "on-demand" or run("launch.py", "launch")["may_be_due"](sys.argv[3]):
        return
    sys.exit(0)


_bide_close_splash_screen()
_bide_play_role()
del _bide_close_splash_screen, _bide_play_role
