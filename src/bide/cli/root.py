"""The root of the command: its options, its list of subcommands, and how it reports errors."""

import gc
import importlib
import io
import os
import shlex
import sys
from collections.abc import Sequence

import click

from bide import BideError, InvalidInput, NotFound
from bide.cli.repeats import refuse_repeats
from bide.cli.target import Target
from bide.model.errors import MisspeltJob

# A command's module is imported only when it is used.
_COMMANDS = {
    **dict.fromkeys(("add", "set"), "add"),
    **dict.fromkeys(("apply", "edit", "crontab"), "apply"),
    "show": "show",
    **dict.fromkeys(("run", "now"), "run"),
    **dict.fromkeys(("status", "why"), "status"),
    **dict.fromkeys(("runs", "failures", "retry", "cancel", "resolve"), "runs"),
    "logs": "logs",
    **dict.fromkeys(("pause", "resume", "remove", "emit"), "control"),
    "notify": "notify",
    "config": "config",
    "health": "health",
    "device": "device",
    "ext": "extensions",
    **dict.fromkeys(("policy", "privacy"), "policies"),
    **dict.fromkeys(("export", "import", "approve"), "bundles"),
    **dict.fromkeys(("backup", "restore", "recover"), "backups"),
    "service": "service",
    "tray": "tray",
    "usage": "usage",
    "ui": "ui",
    **dict.fromkeys(("doctor", "migrate", "completion"), "maintenance"),
}
_WORDS = "bide.command"


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in _COMMANDS:
            return None
        command: click.Command = getattr(
            importlib.import_module(f"bide.cli.{_COMMANDS[name]}"), f"{name}_" if name in ("import", "set") else name
        )
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:
            refuse_repeats(None, ctx.info_name, self, args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except MisspeltJob as error:
            words = ctx.meta[_WORDS]
            if error.given not in words[1:]:
                raise
            place = words.index(error.given, 1)
            meant = shlex.join(["bide", *words[:place], error.meant, *words[place + 1 :]])
            raise NotFound(f"there is no job named {error.given!r}. Did you mean: {ctx.obj.hint(meant)}") from None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, words = super().resolve_command(ctx, args)
        ctx.meta[_WORDS] = [name, *words]
        return name, command, words


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option("--app", metavar="MODULE:NAME", envvar="BIDE_APP", help="The app to work on, if not the command's own.")
@click.option("--data-dir", metavar="DIR", type=click.Path(), help="The folder that holds the store.")
@click.option("--store", metavar="URL", envvar="BIDE_STORE", help="The store's address.")
@click.option("--tenant", metavar="NAME", envvar="BIDE_TENANT", help="Work on this tenant's runs, and see no others.")
@click.version_option(package_name="bide", prog_name="bide")
@click.pass_context
def cli(ctx: click.Context, app: str | None, data_dir: str | None, store: str | None, tenant: str | None) -> None:
    """Durable background jobs that wait for the right moment."""
    if data_dir and ctx.get_parameter_source("store") is click.core.ParameterSource.ENVIRONMENT:
        store = None
    program, programs_app = ctx.obj or ("bide", None)
    ctx.obj = target = Target(app, data_dir, store, tenant, program, programs_app)
    ctx.call_on_close(target.close)


def main(words: Sequence[str] | None, app: str | None, program: str) -> None:
    for stream in (sys.stdout, sys.stderr) if sys.platform == "win32" else ():
        if isinstance(stream, io.TextIOWrapper):  # On Windows a pipe has a code page, which lacks most letters.
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    try:
        sys.exit(cli.main(words, program, "_BIDE_COMPLETE", standalone_mode=False, obj=(program, app)))
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "bide"
        _fail(f"{error.format_message().rstrip('.')} (see `{path} --help`)", 2)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except BideError as error:
        _fail(str(error), 2 if isinstance(error, InvalidInput) else 1)
    except click.Abort:
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:  # The working folder may be gone, or the output's disk full.
        _fail(f"{error.filename or 'the working folder or the output'} cannot be used: {error.strerror or error}", 1)
    except UnicodeEncodeError as error:
        _fail(f"{error.object[:50]!a} is not valid text here: check its encoding, and the locale", 2)
    finally:
        gc.freeze()  # A last collection would take longer than many a command.


def _fail(message: str, code: int) -> None:
    click.echo(f"bide: {' '.join(message.split())}", err=True)
    sys.exit(code)
