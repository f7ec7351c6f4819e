"""The `bide` command. A service imports `default_app` from this package, so importing it must load nothing."""

from collections.abc import Sequence


def main(words: Sequence[str] | None = None, *, app: str | None = None, program: str = "bide") -> None:
    """Run the command, and exit. Another command that wraps it gives its `app`, and the `program` that users type."""
    from bide.cli import root

    root.main(words, app, program)
