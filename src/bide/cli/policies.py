"""`bide policy` and `bide privacy`."""

import click

import bide
from bide.cli.output import clock_time, print_json, say
from bide.cli.target import Target, json_option, pass_target


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def policy(ctx: click.Context, as_json: bool) -> None:
    """Show, sign and apply the policies that bound extensions."""
    if as_json:
        print_json(ctx.obj.app.policy.list())
    elif ctx.invoked_subcommand is None:
        for info in ctx.obj.app.policy.list():
            _show(info)


def _show(info: bide.PolicyInfo) -> None:
    until = f", epoch {info.epoch}, until {clock_time(info.expires_at)}" if info.expires_at else ""
    denies = info.state in ("missing", "expired")
    say(
        f"The {info.layer} policy is {info.state}{until}{', so no extension runs' * denies}.",
        "red" if denies else "green",
    )
    for name, value in info.limits.items():
        say(f"  {name} = {value}")


@policy.command()
@click.argument("file", type=click.Path())
@pass_target
def keygen(target: Target, file: str) -> None:
    """Write a new private key to FILE, and print the public key."""
    click.echo(target.app.policy.make_key(file))


@policy.command()
@click.argument("source", type=click.Path())
@click.option("--key", required=True, metavar="FILE", type=click.Path(), help="The private key.")
@pass_target
def sign(target: Target, source: str, key: str) -> None:
    """Print the policy in the TOML file SOURCE, signed."""
    click.echo(target.app.policy.sign(source, key), nl=False)


@policy.command()
@click.argument("public_key")
@click.option("--layer", default="device", metavar="device|tenant|privacy", help="Default: device.")
@click.option("--replace", is_flag=True, help="In place of another key.")
@pass_target
def pin(target: Target, public_key: str, layer: str, replace: bool) -> None:
    """Trust a key for a layer. From then on, no extension runs without a fresh policy signed by it."""
    target.app.policy.pin(public_key, layer, replace=replace)
    _show(next(info for info in target.app.policy.list() if info.layer == layer.strip().lower()))


@policy.command()
@click.argument("file", type=click.Path())
@pass_target
def apply(target: Target, file: str) -> None:
    """Put a signed policy in force, on running work too."""
    _show(target.app.policy.apply(file))


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def privacy(ctx: click.Context, as_json: bool) -> None:
    """Show or change whether jobs' traffic must take an anonymous route."""
    if as_json:
        print_json(ctx.obj.app.privacy.read())
    elif ctx.invoked_subcommand is None:
        _show_privacy(ctx.obj)


def _show_privacy(target: Target) -> None:
    info = target.app.privacy.read()
    if not info.anonymous:
        say("Standard mode: jobs use the network directly.")
        return
    way = f"go only through {info.route}" if info.route else "wait, since no route is set: give one with --route"
    say(f"Anonymous mode: extensions' and routed jobs' requests {way}.")
    say(
        "Other jobs that wait for the network are held. Bide cannot see the traffic of a job that does not declare any."
    )
    if not info.periodic_network:
        say("Extensions may not use the network on a schedule.")


@privacy.command()
@click.option("--route", metavar="URL", help="A SOCKS 5 server, such as socks5://127.0.0.1:9050.")
@click.option(
    "--periodic-network/--no-periodic-network",
    default=None,
    help="Whether extensions may use the network on a schedule.",
)
@pass_target
def anonymous(target: Target, route: str | None, periodic_network: bool | None) -> None:
    """Send traffic and name lookups only through the route. Without it, runs wait."""
    target.app.privacy.anonymous(route, periodic_network=periodic_network)
    _show_privacy(target)


@privacy.command()
@pass_target
def standard(target: Target) -> None:
    """Leave anonymous mode."""
    target.app.privacy.standard()
    _show_privacy(target)
