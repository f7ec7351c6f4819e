"""`bide usage export`, `import`, `sync` and `machines`."""

import sys

import click

import bide
from bide.cli.output import counted, print_json, print_table, relative, say
from bide.cli.target import Target, json_option, pass_target
from bide.cli.usage import shared
from bide.usage.reports.text import one_line


@click.command()
@click.argument("file", type=click.Path())
@json_option
@pass_target
def export(target: Target, file: str, as_json: bool) -> None:
    """Collect, then write every call to a file for another machine. It holds counts and labels, and no text."""
    if file == "-" or file.lower().endswith((".csv", ".json")):
        report = target.hint("bide usage daily --csv")
        raise bide.InvalidInput(
            f"an export is a compressed file for `import`, not {file!r}: for figures, use `{report}` or --json"
        )
    sources = shared.collect(target, quick=True)
    transfer = shared.collector_of(target).export_calls(file)
    if as_json:
        print_json(transfer)
    else:
        say(one_line(f"Wrote {counted(transfer.calls, 'call')} of {', '.join(transfer.machines)} to {file}."))
    shared.warn_of(target, sources)


@click.command("import")
@click.argument("file", type=click.Path())
@json_option
@pass_target
def import_(target: Target, file: str, as_json: bool) -> None:
    """Add the calls of an export that are not here yet. A damaged file changes nothing."""
    transfer = shared.collector_of(target).import_calls(file)
    if as_json:
        print_json(transfer)
    else:
        calls, machines = counted(transfer.calls, "call"), ", ".join(transfer.machines)
        say(one_line(f"Imported {calls} of {machines}: {transfer.new_calls:,} new."))


@click.command()
@click.argument("folder", type=click.Path(), required=False)
@click.option("--off", is_flag=True, help="Stop syncing. The folder's files and the imported calls stay.")
@json_option
@pass_target
def sync(target: Target, folder: str | None, off: bool, as_json: bool) -> None:
    """Keep machines in step through a folder that something else syncs, such as Syncthing or Dropbox.

    The folder is remembered: reports sync from now on, and so does the job usage-sync. Exits with 1 if a file in it
    could not be imported.
    """
    collector = shared.collector_of(target)
    if off:
        if folder:
            raise bide.InvalidInput("--off takes no folder: give one or the other")
        collector.configure(sync_folder=None)
        say("Sync is off.")
        return
    folder = folder or collector.settings().sync_folder
    if folder is None:
        raise bide.InvalidInput(f"no sync folder has been chosen: {target.hint('bide usage sync FOLDER')}")
    before = sum(machine.calls for machine in collector.machines() if not machine.is_this_one)
    if folder != collector.settings().sync_folder:
        collector.configure(sync_folder=folder)
    shared.collect(target, quick=True)
    transfer = collector.sync()
    machines = collector.machines()
    arrived = max(0, sum(machine.calls for machine in machines if not machine.is_this_one) - before)
    if as_json:
        print_json({"new_calls": arrived, "machines": machines, "problems": transfer.problems})
    else:
        others = ", ".join(machine.name for machine in machines if not machine.is_this_one)
        news = f"{counted(arrived, 'new call')} from {others}" if others else "no other machine has written there yet"
        say(one_line(f"Synced {machines[0].name} through {collector.settings().sync_folder}: {news}."))
    for problem in transfer.problems:
        shared.note(problem)
    sys.exit(bool(transfer.problems))


@click.command()
@json_option
@pass_target
def machines(target: Target, as_json: bool) -> None:
    """The machines whose usage is here. Name this one with `bide usage config machine=NAME`."""
    found, now = shared.collector_of(target).machines(), target.app.time()
    if as_json:
        print_json(found)
        return
    rows = (
        [
            one_line(machine.name) + (" (this one)" if machine.is_this_one else ""),
            f"{machine.calls:,}",
            relative(machine.last_used_at, now) if machine.last_used_at else "never",
        ]
        for machine in found
    )
    print_table(("MACHINE", "CALLS", "LAST USED"), rows)


COMMANDS = [export, import_, sync, machines]
