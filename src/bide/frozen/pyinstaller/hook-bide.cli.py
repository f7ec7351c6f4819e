"""The command imports each of its subcommands by name."""

from PyInstaller.utils.hooks import collect_submodules

hiddenimports = collect_submodules("bide.cli")
