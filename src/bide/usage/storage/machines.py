"""The names of the machines whose calls the store has."""

from collections import Counter

from bide import HostSql
from bide.usage.storage import records
from bide.usage.storage.buckets import QUARTER
from bide.usage.views import Machine


def own_name(sql: HostSql) -> str:
    import socket

    return records.settings(sql).machine or records.shown(socket.gethostname().partition(".")[0]) or "unnamed"


def _given_names(sql: HostSql) -> dict[int, str]:
    return dict(sql.execute("SELECT id, name FROM usage_machines")) | {records.own_machine(sql): own_name(sql)}


def names(sql: HostSql) -> dict[int, str]:
    """Machines that have the same name are told apart by the end of their ids."""
    given = _given_names(sql)
    bearers = Counter(given.values())
    return {id: name if bearers[name] == 1 else f"{name}-{id % 0x10000:04x}" for id, name in given.items()}


def views(sql: HostSql) -> list[Machine]:
    rows = sql.execute("SELECT machine, sum(calls), max(quarter) FROM usage_buckets GROUP BY machine")
    used = {machine: (calls, records.instant(quarter * QUARTER)) for machine, calls, quarter in rows}
    own = records.own_machine(sql)
    found = [Machine(name, id == own, *used.get(id, (0, None))) for id, name in names(sql).items()]
    return sorted(found, key=lambda machine: (not machine.is_this_one, machine.name))
