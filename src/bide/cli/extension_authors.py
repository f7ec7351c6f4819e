"""The commands of `bide ext` for those who write and publish extensions."""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import bide
from bide.cli.output import say
from bide.cli.parsers import pairs
from bide.cli.target import Target, pass_target
from bide.extensions import lint, scaffold, versions
from bide.extensions.manifests import read_manifest
from bide.extensions.packages import SUFFIX, Package
from bide.model import extras

if TYPE_CHECKING:
    from bide.api.extension_trial import ExtensionTrial

_folder_argument = click.argument("folder", metavar="DIR", type=click.Path())
_key_option = click.option("--key", required=True, metavar="FILE", type=click.Path(), help="The private key.")


@click.command()
@_folder_argument
def new(folder: str) -> None:
    """Start an extension in a new folder, with a job, a setting and a test."""
    scaffold.create(Path(folder).expanduser())
    say(f"{folder} is a new extension. Run it with: bide ext try {shlex.quote(folder)} greet")


def _trial(target: Target, folder: str, trusted: bool) -> "ExtensionTrial":
    from bide.api.extension_trial import ExtensionTrial

    extras.require("extensions", "trying an extension")
    return ExtensionTrial(folder, host=None if target.is_own else target.app, network=True, trusted=trusted)


@click.command()
@_folder_argument
@pass_target
def check(target: Target, folder: str) -> None:
    """Check the manifest and the imports, and show what the user will be asked. No code is run.

    With --app, it is checked against what that app offers.
    """
    with _trial(target, folder, trusted=True) as trial:
        review = trial.review
    say(f"The request for consent to {review.id} {review.version} will say:", "cyan")
    for line in review.summary:
        say(f"  {line}")
    _require_no_problems(Package.read(folder))
    say("Nothing is wrong with it.", "green")


def _require_no_problems(package: Package) -> None:
    problems = lint.problems(package, read_manifest(package))
    for problem in problems:
        say(problem, "red")
    if problems:
        raise click.ClickException("the extension will not work as it is")


@click.command("try")
@_folder_argument
@click.argument("job")
@click.argument("arguments", nargs=-1, metavar="[NAME=VALUE]...")
@click.option("--set", "settings", multiple=True, metavar="NAME=VALUE", help="A setting or a secret.")
@click.option("--folder", "folders", multiple=True, metavar="NAME=DIR", help="A folder that it asks for.")
@click.option("--event", "events", multiple=True, metavar="NAME[=SCOPE]", help="An event that awaits the job.")
@click.option("--trust", is_flag=True, help="Run it even where it cannot be confined, with all of your rights.")
@pass_target
def try_(
    target: Target,
    folder: str,
    job: str,
    arguments: tuple[str, ...],
    settings: tuple[str, ...],
    folders: tuple[str, ...],
    events: tuple[str, ...],
    trust: bool,
) -> None:
    """Run a job once, confined and in a scratch store, and show its output and whatever it was refused.

    An argument's VALUE is read as JSON if it can be. With --app, the job can use what that app offers.
    """
    with _trial(target, folder, trust) as trial:
        declared = read_manifest(Package.read(folder))
        for name, value in pairs(settings, "--set", "limit=10").items():
            if name not in declared.settings and f"secret:{name}" in declared.permissions:
                trial.set_secret(name, value)
            else:
                trial.configure({name: value})
        for name, path in pairs(folders, "--folder", "photos=~/Pictures").items():
            trial.grant_folder(name, path)
        for event in events:
            name, _, scope = event.partition("=")
            trial.emit(name, scope or None)
        given = pairs(arguments, "an argument", "limit=10")
        run = trial.run(job, **{name: _json_or_text(value) for name, value in given.items()})
    if run.output:
        say(run.output.rstrip())
    for notice in run.notices:
        say(f"Notice: {notice}", "cyan")
    for refusal in dict.fromkeys(run.refusals):
        say(f"Refused: {refusal}", "yellow")
    if "PermissionError: [Errno" in run.output:
        say("The sandbox refused that. A job has files only by a folder permission, and the network only by ctx.http.")
    if run.state not in (bide.State.SUCCEEDED, bide.State.WAITING):
        words = {bide.State.READY: "did not start", bide.State.RETRY_SCHEDULED: "failed, and would be retried"}
        raise click.ClickException(f"{job} {words.get(run.state, 'failed')}: {run.error}")
    returned = "" if run.result is None else f", and returned {json.dumps(run.result, ensure_ascii=False)}"
    say(f"{job} {'succeeded' if run.state is bide.State.SUCCEEDED else 'put itself off'}{returned}.", "green")
    if run.error:
        say(run.error, "yellow")


def _json_or_text(value: str) -> Any:
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value


@click.command()
@click.argument("file", type=click.Path())
def keygen(file: str) -> None:
    """Write a new private key to FILE, and print the public key. Without that file you cannot publish updates."""
    from bide.extensions import signatures

    click.echo(signatures.make_key(file))


@click.command()
@_folder_argument
@_key_option
@click.option("--output", "-o", metavar="FILE", type=click.Path(), help=f"Default: ID-VERSION{SUFFIX}.")
def pack(folder: str, key: str, output: str | None) -> None:
    """Make the one signed file that `install` and `update` take."""
    package = Package.from_folder(folder)
    manifest = read_manifest(package)
    versions.order(manifest.version)
    signed = package.signed_with(key)
    private_key = Path(key).expanduser().read_bytes()
    for name, content in package.files.items():
        if content == private_key:
            raise bide.InvalidInput(f"{name} is your private key, and would be published: move it out of {folder}")
    for problem in lint.problems(package, manifest):
        say(problem, "yellow", err=True)
    path = Path(output or f"{manifest.id}-{manifest.version}{SUFFIX}").expanduser()
    if path.suffix != SUFFIX and path.exists():
        raise bide.InvalidInput(f"{path} is there already: name a new file, or one that ends in {SUFFIX}")
    path.write_bytes(signed.archive)
    say(f"{path} holds {manifest.id} {manifest.version}, signed by the key {signed.key}.")


@click.command("sign-list")
@click.argument("source", type=click.Path())
@_key_option
def sign_list(source: str, key: str) -> None:
    """Print the list of revoked packages and keys in the TOML file SOURCE, signed."""
    from bide.extensions import signatures

    click.echo(signatures.sign_revocations(source, key), nl=False)


COMMANDS = (new, check, try_, keygen, pack, sign_list)
