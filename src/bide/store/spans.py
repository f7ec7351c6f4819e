"""When the runs in each block of ids were created.

An index on the time would cost every enqueue a page. Ids follow the time closely, so these few rows let a search pass
over nearly every block, and they stay right when a clock jumps. A block that has no row is always searched.
"""

from bide.model.units import Millis
from bide.store.base import Connection

BLOCK = 1024
_LATE_COMMIT: Millis = 5000
"""On PostgreSQL a run may be committed after its block was noted. It was created close in time to its neighbours."""


def extend(db: Connection, most_blocks: int) -> None:
    """Note the next blocks that are full. It reads nothing back, so it costs a step no round trip."""
    noted = f"SELECT coalesce(max(block) + 1, 0) * {BLOCK} FROM bide_spans"
    first = f"SELECT min(id) FROM bide_runs WHERE id >= ({noted})"
    full = f"SELECT (max(id) / {BLOCK} - 1) * {BLOCK} FROM bide_runs"
    db.run(
        f"""INSERT INTO bide_spans (block, earliest, latest)
        SELECT id / {BLOCK}, min(created_at), max(created_at) FROM bide_runs
        WHERE id >= ({first}) AND id < {"least" if db.shared else "min"}((({first}) / {BLOCK} + ?) * {BLOCK}, ({full}))
        GROUP BY 1 ORDER BY 1 ON CONFLICT DO NOTHING""",
        most_blocks,
    )


def forget_empty(db: Connection) -> None:
    db.run(
        f"""DELETE FROM bide_spans WHERE block IN (
            SELECT block FROM bide_spans WHERE block < (SELECT max(block) FROM bide_spans)
            AND (SELECT min(id) FROM bide_runs WHERE id >= block * {BLOCK}) >= (block + 1) * {BLOCK} {{skip_locked}}
        )"""
    )


def ranges(db: Connection, since: Millis | None, until: Millis | None, highest: int) -> list[tuple[int, int]]:
    """The first and last id of each stretch that may hold a run created in that time, the newest first."""
    if since is None and until is None:
        return [(0, highest)]
    slack, found = _LATE_COMMIT * db.shared, []
    outside = db.column(
        "SELECT block FROM bide_spans WHERE (latest < ? OR earliest > ?) AND block <= ? ORDER BY block DESC",
        (since or 0) - slack,
        2**62 if until is None else until + slack,
        highest // BLOCK,
    )
    for block in (*outside, -1):
        if (block + 1) * BLOCK <= highest:
            found.append(((block + 1) * BLOCK, highest))
        highest = block * BLOCK - 1
    query = "SELECT id FROM bide_runs WHERE id BETWEEN ? AND ? ORDER BY id LIMIT 1"
    return [stretch for stretch in found if db.row(query, *stretch)]
