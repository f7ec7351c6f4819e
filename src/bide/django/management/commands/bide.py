"""`manage.py bide ...` is the whole `bide` command, on the project's app."""

import argparse
import os
import shlex
import sys
from contextlib import redirect_stdout
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from bide import cli
from bide.django.project import IMPORT_PATH


class Command(BaseCommand):
    help = "Run, inspect and steer background jobs. `bide --help` lists what it can do."
    requires_system_checks = ("bide",)
    _program = "python manage.py bide"

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("words", nargs=argparse.REMAINDER)

    def run_from_argv(self, argv: list[str]) -> None:
        """Django has acted on its own two options by now. All other words are Bide's, `--help` among them."""
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--settings")
        parser.add_argument("--pythonpath")
        end = argv.index("--") if "--" in argv else len(argv)
        djangos, words = parser.parse_known_args(argv[2:end])
        options = [f"--{name}={value}" for name, value in vars(djangos).items() if value]
        script = ["python", argv[0]] if argv[0].endswith(".py") else [os.path.basename(argv[0])]
        self._program = shlex.join([*script, "bide", *options])
        try:
            self.check(tags=["bide"])
        except CommandError as error:
            sys.exit(str(error))
        self._run([*words, *argv[end:]])

    def handle(self, *args: Any, words: list[str], stdout: Any = None, **options: Any) -> None:
        try:
            with redirect_stdout(stdout or sys.stdout):
                self._run(words)
        except SystemExit as ending:
            if ending.code:
                raise CommandError(f"bide {shlex.join(words)} ended with the code {ending.code}") from None

    def _run(self, words: list[str]) -> None:
        if "service" in words:  # A service starts without manage.py, and is given only this way to the project.
            os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [sys.path[0], os.environ.get("PYTHONPATH")]))
        cli.main(words, app=IMPORT_PATH, program=self._program)
