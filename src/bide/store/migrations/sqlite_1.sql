-- A job is a definition. Its triggers, or a client, create runs. An owner claims a ready run, which begins
-- an attempt, and settles it with a receipt. Times are milliseconds of UTC; documents are JSON text.

-- One row. Each change to a job or to the settings raises `revision`, so an owner sees at a glance what to reload.
CREATE TABLE bide_store (
    app         TEXT NOT NULL,
    uid         TEXT NOT NULL,
    import_path TEXT,
    revision    INTEGER NOT NULL DEFAULT 0,
    settings    TEXT NOT NULL DEFAULT '{}',
    timeline    TEXT NOT NULL DEFAULT '{}'
);

-- A removed job keeps its row for as long as it has history. Its name is free at once.
CREATE TABLE bide_jobs (
    id             INTEGER PRIMARY KEY AUTOINCREMENT,
    name           TEXT NOT NULL,
    spec           TEXT NOT NULL,
    revision       INTEGER NOT NULL,
    device         TEXT,     -- a command stays where it was added
    extension      TEXT,
    paused_at      INTEGER,
    review_at      INTEGER,  -- imported or recovered, and not yet approved
    quarantined_at INTEGER,
    removal        TEXT,
    state          TEXT,     -- ctx.job_state
    overdue_run    INTEGER   -- the last run that raised an overdue alert
);
CREATE UNIQUE INDEX bide_jobs_name ON bide_jobs (name) WHERE removal IS NULL;
CREATE INDEX bide_jobs_extension ON bide_jobs (extension) WHERE extension IS NOT NULL;
CREATE INDEX bide_jobs_revision ON bide_jobs (revision);

-- A trigger may fire from `opens_at` and wakes the owner at `wake_at`. While its run waits it has neither.
CREATE TABLE bide_triggers (
    id            INTEGER PRIMARY KEY,
    job_id        INTEGER NOT NULL,
    rule          TEXT NOT NULL,
    event         TEXT,
    anchored_at   INTEGER NOT NULL,
    due_at        INTEGER,
    opens_at      INTEGER,
    wake_at       INTEGER,
    last_run      INTEGER,
    signs         INTEGER NOT NULL DEFAULT 0,
    first_sign_at INTEGER,
    scopes        TEXT NOT NULL DEFAULT '[]'
);
CREATE INDEX bide_triggers_job ON bide_triggers (job_id);
CREATE INDEX bide_triggers_event ON bide_triggers (event) WHERE event IS NOT NULL;
CREATE INDEX bide_triggers_opens ON bide_triggers (opens_at) WHERE opens_at IS NOT NULL;
CREATE INDEX bide_triggers_wake ON bide_triggers (wake_at) WHERE wake_at IS NOT NULL;

-- No AUTOINCREMENT, which would cost a page for each enqueue: pruning spares the newest row, so no id comes twice.
CREATE TABLE bide_runs (
    id            INTEGER PRIMARY KEY,
    job_id        INTEGER NOT NULL,
    state         TEXT NOT NULL,
    origin        INTEGER NOT NULL,
    priority      INTEGER NOT NULL,
    version       INTEGER NOT NULL,
    key           TEXT NOT NULL,
    attempts      INTEGER NOT NULL DEFAULT 0,  -- the number of the latest attempt, and its fencing token
    spent         INTEGER NOT NULL DEFAULT 0,
    interruptions INTEGER NOT NULL DEFAULT 0,
    commits       INTEGER NOT NULL DEFAULT 0,  -- by the running attempt
    attention     INTEGER NOT NULL DEFAULT 0,  -- kept until a person or the app deals with it
    depth         INTEGER NOT NULL DEFAULT 0,
    children      INTEGER NOT NULL DEFAULT 0,
    parent        INTEGER,
    step          TEXT,                        -- of the workflow that is its parent
    item          INTEGER,
    owner         INTEGER,
    created_at    INTEGER NOT NULL,
    ready_at      INTEGER,
    due_at        INTEGER,                     -- only while waiting or retry_scheduled
    delay         INTEGER,                     -- the wait that gave `due_at`, so that a wrong clock can be undone
    deadline      INTEGER,                     -- for the next attempt to start; only while active
    expires_at    INTEGER,
    finish_by     INTEGER,
    started_at    INTEGER,
    finished_at   INTEGER,
    unique_name   TEXT,
    open_name     TEXT,                        -- the unique name, until the run first starts
    cause         TEXT,
    error         TEXT,
    progress      TEXT,
    effects       TEXT,                        -- of the running attempt
    output        TEXT,                        -- likewise
    checkpoint    TEXT,
    result        TEXT,
    payload       TEXT,
    -- Runs with the same value are alike to the engine. It decides once for each, so held runs are never scanned.
    queue INTEGER AS (job_id * 16777216 + version * 256 + origin * 32 + priority * 2 + (interruptions >= 2))
);
CREATE INDEX bide_runs_ready ON bide_runs (queue) WHERE state = 'ready';
CREATE INDEX bide_runs_state ON bide_runs (state, job_id) WHERE state <> 'ready';
CREATE INDEX bide_runs_due ON bide_runs (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX bide_runs_deadline ON bide_runs (deadline) WHERE deadline IS NOT NULL AND state <> 'running';
CREATE INDEX bide_runs_attention ON bide_runs (job_id, state) WHERE attention = 1;
CREATE UNIQUE INDEX bide_runs_open_name ON bide_runs (job_id, open_name) WHERE open_name IS NOT NULL;

-- The receipt of each attempt that has ended.
CREATE TABLE bide_attempts (
    run_id      INTEGER NOT NULL,
    number      INTEGER NOT NULL,
    owner       INTEGER,
    ending      TEXT NOT NULL,
    started_at  INTEGER NOT NULL,
    finished_at INTEGER NOT NULL,
    commits     INTEGER NOT NULL,
    error_class TEXT,
    error       TEXT,
    effects     TEXT,
    output      TEXT,
    PRIMARY KEY (run_id, number)
) WITHOUT ROWID;

-- Where there are several owners, each has a lease for as long as it holds runs.
CREATE TABLE bide_owners (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    started_at  INTEGER NOT NULL,
    lease_until INTEGER,
    info        TEXT NOT NULL
);

-- What clients have asked an owner to do. A request is deleted once it is done.
CREATE TABLE bide_requests (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    kind   TEXT NOT NULL,
    run_id INTEGER
);

-- Small documents by name: rate windows, circuit breakers, wakeup budgets and each device's overrides.
CREATE TABLE bide_documents (
    name  TEXT PRIMARY KEY,
    state TEXT NOT NULL
) WITHOUT ROWID;

-- An extension's grant; its code, exactly as consented to; and its private storage.
CREATE TABLE bide_extensions (
    id     TEXT PRIMARY KEY,
    record TEXT NOT NULL
);
CREATE TABLE bide_extension_code (
    extension TEXT NOT NULL,
    digest    TEXT NOT NULL,
    archive   TEXT NOT NULL,
    PRIMARY KEY (extension, digest)
);
CREATE TABLE bide_extension_data (
    extension TEXT NOT NULL,
    key       TEXT NOT NULL,
    size      INTEGER NOT NULL,
    value     TEXT NOT NULL,
    PRIMARY KEY (extension, key)
);

-- A workflow is a run that no owner holds, with its own copy of the graph. Each step has a run for each item.
CREATE TABLE bide_flows (
    run_id    INTEGER PRIMARY KEY,
    graph     TEXT NOT NULL,
    phase     TEXT NOT NULL,
    error     TEXT,
    arguments TEXT NOT NULL
);
CREATE TABLE bide_steps (
    flow     INTEGER NOT NULL,
    name     TEXT NOT NULL,
    state    TEXT NOT NULL DEFAULT 'ahead',
    total    INTEGER NOT NULL DEFAULT 0,
    open     INTEGER NOT NULL DEFAULT 0,
    size     INTEGER NOT NULL DEFAULT 0,
    position INTEGER NOT NULL DEFAULT 0,
    heard    INTEGER NOT NULL DEFAULT 0,
    event    TEXT,
    scope    TEXT,
    result   TEXT,
    PRIMARY KEY (flow, name)
);
CREATE INDEX bide_steps_event ON bide_steps (event, scope) WHERE event IS NOT NULL;
CREATE TABLE bide_items (
    flow   INTEGER NOT NULL,
    step   TEXT NOT NULL,
    number INTEGER NOT NULL,
    run_id INTEGER NOT NULL,
    state  TEXT NOT NULL,
    value  TEXT,
    result TEXT,
    PRIMARY KEY (flow, step, number)
);
