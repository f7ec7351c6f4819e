"""What entering calls costs the disk."""

import random
import sqlite3
from contextlib import closing

from bide.usage import schema
from bide.usage.batch import Batch, Standing
from bide.usage.ledger import Ledger


def test_a_batch_does_not_rewrite_the_history(tmp_path):
    rng, counters, origin = random.Random(1), (0, 70_405, 1, 5, 400, 69_000, 1000, 1000, 0, 0), (0, 2**40, 2**62, 0)
    with closing(sqlite3.connect(tmp_path / "db")) as db:
        db.executescript("PRAGMA journal_mode = WAL;" + "".join(schema._SCRIPTS))
        for size in (20_000, 1000):
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            sightings = [(rng.getrandbits(63), 0, counters, origin) for _ in range(size)]
            with db:
                Ledger(db).enter(Batch(1, Standing("current"), sightings))
        assert db.execute("SELECT sum(calls) FROM usage_buckets").fetchone() == (21_000,)
        assert (tmp_path / "db-wal").stat().st_size < (tmp_path / "db").stat().st_size / 3
