"""Exporting calls and importing them. An import goes through the ledger, as a log does, so nothing counts twice."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice
from typing import IO, TypeVar

import bide
from bide.usage.exchange import export_file
from bide.usage.exchange.export_file import Chunk, FoldedSums, Header, Machine
from bide.usage.storage import buckets, machines, pages, records
from bide.usage.storage.entries import CALL, FOLDED, READING, Counters, Entry, Labels
from bide.usage.storage.ledger import Ledger
from bide.usage.views import Transfer

T = TypeVar("T")
_IN_A_CHUNK = 8192
_MOST_LABELS = 1000
"""A chunk ends early at so many, since each may be some kilobytes long."""
_Shares = dict[int, tuple[int, ...]]
"""The folded sums of one bucket, by machine."""


def export_all(app: bide.App, given: str | os.PathLike[str]) -> Transfer:
    path = os.path.realpath(os.path.expanduser(given))
    if os.path.exists(path) and not (
        os.path.isfile(path) and (not os.path.getsize(path) or export_file.is_export(path))
    ):
        raise bide.Conflict(f"{path} exists and is no export of usage, so it is left alone: name another file")
    now = records.millis(app.time())
    try:
        with app.tables.read() as sql:
            chunks = chain(call_chunks(sql, 0, 2**62), folded_chunks(sql))
            export_file.write(path, header(sql, now), chunks, mode=0o600)  # It names the user's projects.
            return Transfer(total_calls(sql), 0, sorted(machines.names(sql).values()))
    except OSError as error:
        raise bide.BideError(f"{path} cannot be written: {error.strerror}") from None


def header(sql: bide.HostSql, now: int) -> Header:
    others = [Machine(*row) for row in sql.execute("SELECT id, name, named_at FROM usage_machines")]
    own = Machine(records.own_machine(sql), machines.own_name(sql), now)
    return Header(export_file.VERSION, [own, *others], records.limits(sql))


def call_chunks(sql: bide.HostSql, first_page: int, end_page: int) -> Iterator[Chunk]:
    """The calls of these pages that have their detail. Links come first, since ids within a family depend on them."""
    yield from _link_chunks(sql)
    entries = (entry for entry in _entries(sql, "id >= ? AND id < ?", first_page, end_page) if entry.kind != FOLDED)
    chunk = Chunk()
    for entry in entries:
        chunk.entries.append(entry)
        if entry.label not in chunk.labels:
            chunk.labels[entry.label] = buckets.labels_of(sql, entry.label)
        if len(chunk.entries) >= _IN_A_CHUNK or len(chunk.labels) >= _MOST_LABELS:
            yield chunk
            chunk = Chunk()
    if chunk.entries:
        yield chunk


def folded_chunks(sql: bide.HostSql) -> Iterator[Chunk]:
    """The ids and the sums of folded calls, which make sense only together."""
    for entries in _in_lists((entry for entry in _entries(sql, "folded") if entry.kind == FOLDED), _IN_A_CHUNK):
        yield Chunk(folded_entries=entries)
    query = f"""SELECT digest, quarter, band, span, machine, {", ".join(buckets.COUNTED)}
        FROM usage_folded JOIN usage_labels ON id = label ORDER BY label, quarter, band, span"""
    for rows in _in_lists(sql.execute(query), _MOST_LABELS):
        labels: dict[int, Labels] = {label: buckets.labels_of(sql, label) for label in {row[0] for row in rows}}
        sums = [
            FoldedSums(label, at, band, span, machine, tuple(rest)) for label, at, band, span, machine, *rest in rows
        ]
        yield Chunk(labels, folded_sums=sums)


def _link_chunks(sql: bide.HostSql) -> Iterator[Chunk]:
    links = sql.execute("SELECT member, family FROM usage_families WHERE member != family")
    return (Chunk(links=some) for some in _in_lists(links, _IN_A_CHUNK))


def _entries(sql: bide.HostSql, condition: str, *values: object) -> Iterator[Entry]:
    for _, entries in pages.where(sql, condition, *values):
        for entry in entries:
            entry.id ^= entry.family  # Another store may have chosen another member to stand for the family.
            yield entry


def _in_lists(items: Iterable[T], length: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while some := list(islice(remaining, length)):
        yield some


def total_calls(sql: bide.HostSql) -> int:
    calls: int = sql.execute("SELECT coalesce(sum(calls), 0) FROM usage_buckets").fetchone()[0]
    return calls


def import_file(app: bide.App, given: str | os.PathLike[str]) -> Transfer:
    """The whole file is checked before any of it is stored. An import that is cut short can simply be repeated."""
    path = os.path.abspath(os.path.expanduser(given))
    name = records.shown(path)
    if not os.path.isfile(path):
        raise bide.InvalidInput(f"{name} is not a file: name one that `bide usage export` wrote")
    try:
        with open(path, "rb") as raw:
            calls = _calls_in(export_file.read(raw, name))
            return _store(app, raw, name, calls)
    except OSError as error:
        raise bide.InvalidInput(f"{name} cannot be read: {error.strerror}") from None


def _calls_in(found: Iterable[Header | Chunk]) -> int:
    """The readings of a running sum overlap, so only the newest counts."""
    calls, newest = 0, dict[int, Counters]()
    for chunk in (record for record in found if isinstance(record, Chunk)):
        calls += sum(entry.counters[2] for entry in chunk.entries if entry.kind == CALL)
        calls += sum(folded.sums[0] for folded in chunk.folded_sums)
        for reading in (entry for entry in chunk.entries if entry.kind == READING):
            newest[reading.id] = max(reading.counters, newest.get(reading.id, reading.counters))
    return calls + sum(counters[2] for counters in newest.values())


def _store(app: bide.App, raw: IO[bytes], name: str, calls: int) -> Transfer:
    found, new_calls, senders = export_file.read(raw, name), 0, list[int]()
    for record in found:
        with app.tables.write() as sql:
            new_calls -= total_calls(sql)
            if isinstance(record, Header):
                senders = [machine.id for machine in record.machines]
                _store_header(sql, record)
            else:
                # Folded ids take calls out of the sums, and folded sums put them back, so they share one transaction.
                _store_chunks(sql, chain([record], found if record.has_folded else ()))
            new_calls += total_calls(sql)
    with app.tables.read() as sql:
        names = machines.names(sql)
    return Transfer(calls, new_calls, sorted(names[machine] for machine in senders))


def _store_header(sql: bide.HostSql, found: Header) -> None:
    own = records.own_machine(sql)
    sql.executemany(
        """INSERT INTO usage_machines VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE
        SET name = excluded.name, named_at = excluded.named_at WHERE excluded.named_at >= named_at""",
        [(machine.id, machine.name, machine.named_at) for machine in found.machines if machine.id != own],
    )
    records.save_limits(sql, found.limits)


def _store_chunks(sql: bide.HostSql, chunks: Iterable[Header | Chunk]) -> None:
    def folded_sums() -> Iterator[FoldedSums]:
        for chunk in chunks:
            assert isinstance(chunk, Chunk)
            buckets.add_labels(sql, chunk.labels)
            Ledger(sql).enter([*chunk.entries, *chunk.folded_entries], chunk.links)
            yield from chunk.folded_sums

    for bucket, parts in groupby(folded_sums(), lambda one: buckets.Key(one.label, one.quarter, one.band, one.span, 0)):
        _merge_folded(sql, bucket, {part.machine: part.sums for part in parts})


def _merge_folded(sql: bide.HostSql, bucket: buckets.Key, arrived: _Shares) -> None:
    """Folded sums cannot be compared call by call. Those of one conversation and quarter of an hour come from one
    log, whichever machines read it, so the fuller stands for both. Without a conversation, that holds for one machine.
    """
    held = buckets.folded_sums(sql, bucket)
    if buckets.labels_of(sql, bucket.label)[-1] is None:
        kept = {machine: max(held.get(machine, ()), arrived.get(machine, ())) for machine in held | arrived}
    else:
        kept = max(held, arrived, key=_fullness)
    if kept != held:
        changes = buckets.Changes()
        for shares, sign in ((held, -1), (kept, 1)):
            for machine, sums in shares.items():
                changes.add_sums(bucket._replace(machine=machine), sums, sign)
        changes.save(sql, "usage_buckets", "usage_folded")


def _fullness(shares: _Shares) -> tuple[object, ...]:
    """A tie goes to the lowest machine, as it does for calls, so that all stores come to agree."""
    whole = tuple(map(sum, zip(*shares.values(), strict=True)))
    return whole, [(-machine, shares[machine]) for machine in sorted(shares)]
