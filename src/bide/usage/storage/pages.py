"""The calls, packed some hundreds to a row.

Digests are random, so an index of them would be rewritten all over by each batch. Pages are filled in order of
arrival instead, and a batch is checked against the packed ids of every page, which takes about 25 ns an id.
"""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterator

import msgspec

from bide import HostSql
from bide.usage.storage.entries import CALL, FOLDED, Entry

PAGE = 512
Place = tuple[int, int]
"""A page, and a position in it."""

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Entry]).decode
_SAVE = """INSERT INTO usage_pages VALUES (?, 1, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET version = version + 1,
    folded = excluded.folded, first_at = excluded.first_at, last_at = excluded.last_at, ids = excluded.ids,
    entries = excluded.entries"""


def find(sql: HostSql, ids: set[int], wanted: Callable[[Entry], bool]) -> dict[int, dict[Place, Entry]]:
    """The wanted entries that have these ids, by id."""
    found: defaultdict[int, dict[Place, Entry]] = defaultdict(dict)
    for page, packed in sql.execute("SELECT id, ids FROM usage_pages") if ids else ():
        if not ids.isdisjoint(struct.unpack(f"<{len(packed) // 8}q", packed)):
            for position, entry in enumerate(load(sql, page)):
                if entry.id in ids and wanted(entry):
                    found[entry.id][page, position] = entry
    return found


def load(sql: HostSql, page: int) -> list[Entry]:
    return _decode(sql.execute("SELECT entries FROM usage_pages WHERE id = ?", (page,)).fetchone()[0])


def where(sql: HostSql, condition: str, *values: object) -> Iterator[tuple[int, list[Entry]]]:
    """Pages and their entries, one at a time. The caller may save each as it goes."""
    for (page,) in sql.execute(f"SELECT id FROM usage_pages WHERE {condition} ORDER BY id", values).fetchall():
        yield page, load(sql, page)


def of_family(sql: HostSql, family: int) -> dict[Place, Entry]:
    return {
        (page, position): entry
        for page, entries in where(sql, "instr(entries, ?)", _encode(family))
        for position, entry in enumerate(entries)
        if entry.family == family
    }


def edit(sql: HostSql, changes: dict[Place, Entry | None]) -> None:
    """Replace or remove entries. Places that were found before this no longer hold."""
    by_page: defaultdict[int, dict[int, Entry | None]] = defaultdict(dict)
    for (page, position), entry in changes.items():
        by_page[page][position] = entry
    for page, changed in by_page.items():
        edited = (changed.get(position, entry) for position, entry in enumerate(load(sql, page)))
        save(sql, page, [entry for entry in edited if entry is not None])


def append(sql: HostSql, entries: list[Entry]) -> None:
    if not entries:
        return
    last = sql.execute("SELECT id, length(ids) / 8 FROM usage_pages ORDER BY id DESC LIMIT 1").fetchone()
    page = last[0] + 1 if last else 0
    if last and last[1] < PAGE:
        page -= 1
        entries = load(sql, page) + entries
    for number, start in enumerate(range(0, len(entries), PAGE)):
        save(sql, page + number, entries[start : start + PAGE])


def save(sql: HostSql, page: int, entries: list[Entry]) -> None:
    times = [entry.origin[1] for entry in entries if entry.kind == CALL]
    folded = 0 if len(times) == len(entries) else sum(entry.kind == FOLDED for entry in entries)
    ids = struct.pack(f"<{len(entries)}q", *[entry.id for entry in entries])
    sql.execute(_SAVE, (page, folded, min(times, default=None), max(times, default=None), ids, _encode(entries)))
