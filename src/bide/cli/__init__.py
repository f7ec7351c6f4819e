"""The `bide` command. A service imports `default_app` from this package, so importing it must load nothing."""


def main() -> None:
    from bide.cli import root

    root.main()
