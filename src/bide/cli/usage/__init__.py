"""`bide usage`."""

import gc
import importlib

import click

# A command's module is imported only when it is used, since a status line runs one every few seconds.
_MODULES = {
    **dict.fromkeys(
        ("daily", "hourly", "weekly", "monthly", "models", "projects", "conversations", "total"), "reports"
    ),
    "blocks": "blocks",
    "statusline": "statusline",
    **dict.fromkeys(("limits", "budgets"), "limits"),
    **dict.fromkeys(("collect", "enable", "disable", "config"), "collection"),
    **dict.fromkeys(("sources", "schedule"), "sources"),
    **dict.fromkeys(("sync", "export", "import", "machines"), "machines"),
    "prices": "prices",
}
_SYNONYMS = {"session": "conversations", "sessions": "conversations", "budget": "budgets"}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        name = _SYNONYMS.get(name, name)
        if name not in _MODULES:
            return None
        gc.set_threshold(100_000)  # Loading modules and storing batches make many values, and next to no garbage.
        commands: list[click.Command] = importlib.import_module(f"{__name__}.{_MODULES[name]}").COMMANDS
        return next(command for command in commands if command.name == name)


@click.group(cls=_Commands)
def usage() -> None:
    """The tokens that AI coding agents have used, and their cost. Start with `bide usage daily`."""
