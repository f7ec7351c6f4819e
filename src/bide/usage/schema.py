"""The collector's tables. The list is only ever appended to."""

import sqlite3

import bide

_SCRIPTS = [
    """
    CREATE TABLE usage_settings (
        id INTEGER PRIMARY KEY CHECK (id = 1),
        settings TEXT NOT NULL,
        maintained_at INTEGER,
        prices_refreshed_at INTEGER
    );
    INSERT INTO usage_settings (id, settings) VALUES (1, '{}');

    -- One root of one agent. Each has a job, named usage/<name>.
    CREATE TABLE usage_sources (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        name TEXT NOT NULL UNIQUE,
        agent TEXT NOT NULL,
        root TEXT NOT NULL,
        manual INTEGER NOT NULL,
        enabled INTEGER NOT NULL DEFAULT 1,
        rule TEXT,
        state TEXT NOT NULL DEFAULT 'new',
        error TEXT,
        unread_bytes INTEGER NOT NULL DEFAULT 0,
        collected_at INTEGER,
        round_began INTEGER,
        UNIQUE (agent, root)
    );

    -- A cursor only saves work: deleting these rows changes no total.
    CREATE TABLE usage_files (
        source INTEGER NOT NULL,
        key BLOB NOT NULL,
        finished BLOB,  -- the file's signature, if it was read to its end
        turn INTEGER NOT NULL,
        flawed INTEGER NOT NULL,
        cursor BLOB NOT NULL,
        UNIQUE (source, key)
    );
    CREATE INDEX usage_files_flawed ON usage_files (source) WHERE flawed;

    CREATE TABLE usage_labels (
        id INTEGER PRIMARY KEY,
        agent TEXT NOT NULL, provider TEXT, model TEXT, speed TEXT, project TEXT, conversation TEXT
    );

    -- The id is the digest of the identity, XOR that of the family. Retention keeps only those two columns.
    -- Digests are random, so a batch dirties pages all over whatever they order. Let that be a narrow index, not rows.
    CREATE TABLE usage_calls (
        id INTEGER NOT NULL UNIQUE,
        family INTEGER NOT NULL,
        revision INTEGER, total INTEGER, calls INTEGER, input INTEGER, output INTEGER, cache_read INTEGER,
        cache_write INTEGER, cache_write_1h INTEGER, reasoning INTEGER, searches INTEGER,
        replay INTEGER, at INTEGER, label INTEGER, since INTEGER
    );
    CREATE TABLE usage_families (member INTEGER PRIMARY KEY, family INTEGER NOT NULL);
    CREATE TABLE usage_rows (row INTEGER PRIMARY KEY, version INTEGER NOT NULL, call INTEGER NOT NULL);

    -- The sums that reports read, by quarter of an hour since 1970 UTC. The usage happened at some time from `span`
    -- quarters earlier. `band` groups calls by the length of their prompts, on which some prices depend.
    CREATE TABLE usage_buckets (
        quarter INTEGER NOT NULL, label INTEGER NOT NULL, band INTEGER NOT NULL, span INTEGER NOT NULL,
        calls INTEGER NOT NULL, input INTEGER NOT NULL, output INTEGER NOT NULL, cache_read INTEGER NOT NULL,
        cache_write INTEGER NOT NULL, cache_write_1h INTEGER NOT NULL, reasoning INTEGER NOT NULL,
        searches INTEGER NOT NULL,
        PRIMARY KEY (quarter, label, band, span)
    ) WITHOUT ROWID;

    -- What the price list says of each model that has been seen, since the list is slow to load.
    CREATE TABLE usage_tariffs (offer TEXT PRIMARY KEY, edition TEXT NOT NULL, tariff BLOB NOT NULL);
    CREATE TABLE usage_overrides (
        model TEXT NOT NULL, since TEXT NOT NULL, price TEXT NOT NULL, PRIMARY KEY (model, since)
    );
    """,
]


def exists(app: bide.App) -> bool:
    """Whether the collector has ever been used with this store."""
    with app.tables.read() as sql:
        return _is_sqlite(sql) and bool(sql.execute("PRAGMA table_info(usage_sources)").fetchall())


def prepare(app: bide.App) -> None:
    with app.tables.read() as sql:
        if not _is_sqlite(sql):
            raise bide.Conflict("the usage collector keeps its tables in SQLite: use a data directory, not this store")
    app.tables.migrate("usage", _SCRIPTS)


def store_path(app: bide.App) -> str | None:
    with app.tables.read() as sql:
        return str(sql.execute("PRAGMA database_list").fetchone()[2]) if _is_sqlite(sql) else None


def _is_sqlite(sql: bide.HostSql) -> bool:
    return isinstance(sql.execute("SELECT 1"), sqlite3.Cursor)
