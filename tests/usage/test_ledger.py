"""What entering calls costs the disk."""

import random
import sqlite3
from contextlib import closing

from bide.usage.storage import buckets, schema
from bide.usage.storage.entries import CALL, Entry
from bide.usage.storage.ledger import Ledger

COUNTERS = (0, 70_405, 1, 5, 400, 69_000, 1000, 1000, 0, 0)


def written_by_a_batch(path, calls_before):
    rng = random.Random(1)
    with closing(sqlite3.connect(path)) as db:
        db.executescript("PRAGMA journal_mode = WAL;" + "".join(schema._SCRIPTS))
        for size in (calls_before, 2000):
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            labels = {rng.getrandbits(63): ("claude", None, "m", None, "/code", str(n)) for n in range(size // 100)}
            origins = [(0, 2**40 + rng.randrange(5 * 10**9), label, 1, 0) for label in labels] * 100
            with db:
                buckets.add_labels(db, labels)
                Ledger(db).enter([Entry(rng.getrandbits(63), 0, 0, CALL, 0, COUNTERS, origin) for origin in origins])
        assert db.execute("SELECT sum(calls) FROM usage_buckets").fetchone() == (calls_before + 2000,)
        return path.with_name(f"{path.name}-wal").stat().st_size


def test_what_a_batch_writes_does_not_grow_with_the_history(tmp_path):
    assert written_by_a_batch(tmp_path / "long", 40_000) < 1.3 * written_by_a_batch(tmp_path / "short", 2000)
