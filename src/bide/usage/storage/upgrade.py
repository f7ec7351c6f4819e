"""What the second script of the schema leaves to Python, and the correction of calls that the old format folded."""

from operator import ge

from msgspec.structs import replace

from bide import HostSql
from bide.usage.storage import buckets, pages
from bide.usage.storage.entries import CALL, FOLDED, OLD_FORMAT, Entry, label_digest

_ROWS_AT_ONCE = 40 * pages.PAGE


def pack_old_calls(sql: HostSql) -> None:
    """Move the calls from their rows into pages. What is then left of a copy of the sums had been folded."""
    (machine,) = sql.execute("SELECT machine FROM usage_settings").fetchone()
    changes = buckets.Changes()
    detailed = sql.execute("SELECT * FROM usage_old_calls WHERE revision IS NOT NULL ORDER BY rowid")
    while rows := detailed.fetchmany(_ROWS_AT_ONCE):
        entries = [
            Entry(id, family, OLD_FORMAT, CALL, counters=tuple(counters), origin=(replay, at, label, machine, since))
            for id, family, *counters, replay, at, label, since in rows
        ]
        pages.append(sql, entries)
        changes.take_back((entry.counters, entry.origin) for entry in entries)
        changes.save(sql, "usage_folded")
    (last_quarter,) = sql.execute("SELECT coalesce(max(quarter), 0) FROM usage_folded").fetchone()
    origin = (0, (last_quarter + 1) * buckets.QUARTER, 0, 0, 0)
    folded = sql.execute("SELECT id, family FROM usage_old_calls WHERE revision IS NULL ORDER BY rowid")
    while rows := folded.fetchmany(_ROWS_AT_ONCE):
        pages.append(sql, [Entry(id, family, OLD_FORMAT, FOLDED, origin=origin) for id, family in rows])
    sql.execute("DROP TABLE usage_old_calls")


def with_folded_tier_corrected(sql: HostSql, stored: list[Entry], sightings: list[Entry]) -> list[Entry]:
    """The old format knew no tiers of Codex. If its log shows that a folded call had one, its sums move there."""
    if len(stored) != 1 or stored[0].kind != FOLDED or stored[0].variant != OLD_FORMAT:
        return stored
    for sighting in sightings:
        if sighting.kind != CALL or sighting.is_replay:
            continue
        agent, provider, model, speed, project, conversation = buckets.labels_of(sql, sighting.label)
        if agent != "codex" or speed is None:
            continue
        key, sums = buckets.Key(*buckets.key_of(sighting.counters, sighting.origin)), sighting.counters[2:]
        standard = key._replace(label=label_digest((agent, provider, model, None, project, conversation)))
        for machine, held in buckets.folded_sums(sql, standard).items():
            if all(map(ge, held, sums)):
                changes = buckets.Changes()
                changes.add_sums(standard._replace(machine=machine), sums, -1)
                changes.add_sums(key._replace(machine=machine), sums)
                changes.save(sql, "usage_buckets", "usage_folded")
                return [replace(sighting.folded(), id=stored[0].id)]
    return stored
