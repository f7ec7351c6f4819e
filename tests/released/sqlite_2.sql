BEGIN TRANSACTION;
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
INSERT INTO "bide_attempts" VALUES(1,1,1,'succeeded',1893456000000,1893456000000,0,NULL,NULL,NULL,NULL);
INSERT INTO "bide_attempts" VALUES(2,1,1,'failed',1893456000000,1893456000000,0,'permanent','refused',NULL,NULL);
INSERT INTO "bide_attempts" VALUES(3,1,1,'failed',1893456000000,1893456000000,0,'permanent','it bounced',NULL,NULL);
INSERT INTO "bide_attempts" VALUES(8,1,1,'succeeded',1893456000000,1893456000000,0,NULL,NULL,NULL,NULL);
INSERT INTO "bide_attempts" VALUES(9,1,1,'succeeded',1893456000000,1893456000000,0,NULL,NULL,NULL,NULL);
INSERT INTO "bide_attempts" VALUES(10,1,1,'succeeded',1893456000000,1893456000000,0,NULL,NULL,NULL,NULL);
INSERT INTO "bide_attempts" VALUES(12,1,1,'succeeded',1893461400000,1893461400000,0,NULL,NULL,NULL,NULL);
INSERT INTO "bide_attempts" VALUES(13,1,1,'succeeded',1893542400000,1893542400000,1,NULL,NULL,NULL,NULL);
INSERT INTO "bide_attempts" VALUES(14,1,1,'failed',1893542400000,1893542400000,0,'rate_limit','not yet',NULL,NULL);
CREATE TABLE bide_documents (
    name  TEXT PRIMARY KEY,
    state TEXT NOT NULL
) WITHOUT ROWID;
INSERT INTO "bide_documents" VALUES('count 0 attempts:extension:succeeded:','1');
INSERT INTO "bide_documents" VALUES('count 0 attempts:host:failed:permanent','2');
INSERT INTO "bide_documents" VALUES('count 0 attempts:host:failed:rate_limit','1');
INSERT INTO "bide_documents" VALUES('count 0 attempts:host:succeeded:','5');
INSERT INTO "bide_documents" VALUES('count 0 cpu','21');
INSERT INTO "bide_documents" VALUES('count 0 retries','1');
INSERT INTO "bide_documents" VALUES('count 0 wakeups','1');
INSERT INTO "bide_documents" VALUES('extension counter','{"day":21915,"used":[21,0,70,0],"strikes":0,"struck_at":0}');
INSERT INTO "bide_documents" VALUES('kept counter','{"states":{},"paused":[]}');
INSERT INTO "bide_documents" VALUES('partitions 4','{"settings":"Partition(argument=''chat'', concurrency=1, ordered=True, on_failure=''hold'') None"}');
INSERT INTO "bide_documents" VALUES('pool counter/extension','{"seen":[[1893456000000,1]]}');
CREATE TABLE bide_extension_code (
    extension TEXT NOT NULL,
    digest    TEXT NOT NULL,
    archive   TEXT NOT NULL,
    PRIMARY KEY (extension, digest)
);
INSERT INTO "bide_extension_code" VALUES('counter','47a6b9ec5edfe80e3cfbccba5bb67f6edbee5dfdfec379ff7bd4bd2985bccad9','grNiaWRlLWV4dGVuc2lvbi50b21sxF1pZCA9ICJjb3VudGVyIgp2ZXJzaW9uID0gIjEuMC4wIgpbam9icy5tYWluXQpoYW5kbGVyID0gImNvdW50ZXI6bWFpbiIKcGVybWlzc2lvbnMgPSBbInRlbGwiXQqqY291bnRlci5wecRgZGVmIG1haW4oY3R4KToKICAgIGN0eC5zdG9yYWdlWyduJ10gPSBuID0gY3R4LnN0b3JhZ2UuZ2V0KCduJywgMCkgKyAxCiAgICBjdHguY2FsbCgndGVsbCcsIG49bikK');
CREATE TABLE bide_extension_data (
    extension TEXT NOT NULL,
    key       TEXT NOT NULL,
    size      INTEGER NOT NULL,
    value     TEXT NOT NULL,
    PRIMARY KEY (extension, key)
);
INSERT INTO "bide_extension_data" VALUES('counter','n',66,'1');
CREATE TABLE bide_extension_events (
    job_id   INTEGER NOT NULL,
    scope    TEXT NOT NULL,
    position INTEGER NOT NULL,
    PRIMARY KEY (job_id, scope)
);
CREATE TABLE bide_extension_results (
    run_id    INTEGER PRIMARY KEY,
    extension TEXT NOT NULL,
    result    TEXT NOT NULL,
    until     INTEGER NOT NULL
);
CREATE TABLE bide_extensions (
    id     TEXT PRIMARY KEY,
    record TEXT NOT NULL
);
INSERT INTO "bide_extensions" VALUES('counter','{"id":"counter","version":"1.0.0","digest":"47a6b9ec5edfe80e3cfbccba5bb67f6edbee5dfdfec379ff7bd4bd2985bccad9","standing":"enabled","epoch":1893456000000,"since":1893456000000,"trusted":false,"daemon":false,"interactive":null,"jobs":1,"periodic":false,"serial":1893456000000,"update":null,"previous":null,"key":null,"edition":2}');
CREATE TABLE bide_flows (
    run_id    INTEGER PRIMARY KEY,
    graph     TEXT NOT NULL,
    phase     TEXT NOT NULL,
    error     TEXT,
    arguments TEXT NOT NULL
);
INSERT INTO "bide_flows" VALUES(7,'{"$":"Graph","steps":[{"$":"Step","name":"greet","call":{"$":"Call","job":"greet","version":1,"takes":["name","fail"]},"after":[],"over_argument":"names","each":"name","max_items":1000,"within":"30d"},{"$":"Step","name":"ship","call":{"$":"Call","job":"ship","version":1,"takes":[]},"after":["greet"],"max_items":1000,"event":"paid","within":"30d"}]}','forward',NULL,'{"names":["a","b"]}');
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
INSERT INTO "bide_items" VALUES(7,'greet',0,9,'done','"a"','"hello a"');
INSERT INTO "bide_items" VALUES(7,'greet',1,10,'done','"b"','"hello b"');
INSERT INTO "bide_items" VALUES(7,'ship',0,11,'running',NULL,NULL);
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
, queue TEXT, pool_name TEXT, group_name TEXT, breaker_name TEXT, partition_name TEXT);
INSERT INTO "bide_jobs" VALUES(1,'greet','{"$":"JobSpec","name":"greet","handler":"greet","declared":true,"version":1,"payload":"","routed":false,"scope":"this_device","on":[],"when":[],"idempotent":true,"retry":{"$":"Exponential","base":"1h","max_delay":"1h","jitter":true,"attempts":3},"timeout":"1h","stop_grace":"2s","priority":"normal","essential":false,"large_transfer":false,"budget":{"$":"Budget","cleanup":"5s"},"on_expiry":"notify","overdue":"24h"}',1,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bide_jobs" VALUES(2,'nightly','{"$":"JobSpec","name":"nightly","handler":"nightly","declared":true,"version":1,"payload":"{}","routed":false,"scope":"this_device","on":[{"$":"Daily","time":"02:30","tz":"Europe/Berlin","missing":"next","missed":"merge"}],"when":[],"idempotent":false,"timeout":"1h","stop_grace":"2s","priority":"normal","essential":false,"large_transfer":false,"budget":{"$":"Budget","cleanup":"5s"},"on_expiry":"notify","overdue":"24h"}',2,NULL,NULL,NULL,NULL,NULL,NULL,'{"nights":1}',NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bide_jobs" VALUES(3,'pay','{"$":"JobSpec","name":"pay","handler":"pay","declared":true,"version":1,"payload":"","routed":false,"scope":"this_device","on":[],"when":[],"idempotent":false,"timeout":"1h","stop_grace":"2s","priority":"normal","essential":false,"large_transfer":false,"budget":{"$":"Budget","cleanup":"5s"},"on_expiry":"notify","overdue":"24h"}',3,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bide_jobs" VALUES(4,'post','{"$":"JobSpec","name":"post","handler":"post","declared":true,"version":1,"payload":"","routed":false,"scope":"this_device","on":[],"when":[],"idempotent":false,"timeout":"1h","stop_grace":"2s","priority":"normal","essential":false,"large_transfer":false,"queue":"mail","partition":{"$":"Partition","argument":"chat","concurrency":1,"ordered":true,"on_failure":"hold"},"budget":{"$":"Budget","cleanup":"5s"},"on_expiry":"notify","overdue":"24h","tag_by":["chat"],"tag_defaults":"{}"}',4,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'mail',NULL,NULL,NULL,NULL);
INSERT INTO "bide_jobs" VALUES(5,'held','{"$":"JobSpec","name":"held","handler":"held","declared":true,"version":1,"payload":"","routed":false,"scope":"this_device","on":[],"when":[{"$":"Mains","if_unknown":"wait"}],"idempotent":false,"timeout":"1h","stop_grace":"2s","priority":"normal","essential":false,"large_transfer":false,"budget":{"$":"Budget","cleanup":"5s"},"on_expiry":"notify","overdue":"24h"}',5,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bide_jobs" VALUES(6,'order','{"$":"JobSpec","name":"order","handler":{"$":"Graph","steps":[{"$":"Step","name":"greet","call":{"$":"Call","job":"greet","version":1,"takes":["name","fail"]},"after":[],"over_argument":"names","each":"name","max_items":1000,"within":"30d"},{"$":"Step","name":"ship","call":{"$":"Call","job":"ship","version":1,"takes":[]},"after":["greet"],"max_items":1000,"event":"paid","within":"30d"}]},"declared":true,"version":1,"payload":"","routed":false,"scope":"this_device","on":[],"when":[],"idempotent":false,"timeout":"1h","stop_grace":"2s","priority":"normal","essential":false,"large_transfer":false,"budget":{"$":"Budget","cleanup":"5s"},"on_expiry":"notify","overdue":"24h"}',6,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bide_jobs" VALUES(7,'ship','{"$":"JobSpec","name":"ship","handler":"ship","declared":true,"version":1,"payload":"{}","routed":false,"scope":"this_device","on":[],"when":[],"idempotent":false,"timeout":"1h","stop_grace":"2s","priority":"normal","essential":false,"large_transfer":false,"budget":{"$":"Budget","cleanup":"5s"},"on_expiry":"notify","overdue":"24h"}',7,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bide_jobs" VALUES(8,'backup','{"$":"JobSpec","name":"backup","handler":{"$":"Command","argv":["tar","czf","notes.tgz","notes"],"shell":false,"cwd":"/home/user","env":{},"stop_signal":"SIGTERM","ok_exit":[0],"inherited":{"PATH":"/bin:/usr/bin","HOME":"/home/user"}},"declared":false,"version":1,"payload":"{}","routed":false,"scope":"this_device","on":[{"$":"Every","interval":"7d","missed":"merge"}],"when":[],"idempotent":false,"timeout":"24h","stop_grace":"5s","priority":"normal","essential":false,"large_transfer":false,"budget":{"$":"Budget","cleanup":"5s"},"on_expiry":"notify","overdue":"24h"}',9,NULL,NULL,1893456000000,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bide_jobs" VALUES(9,'counter/main','{"$":"JobSpec","name":"counter/main","handler":{"$":"Sandboxed","entry":"counter:main","permissions":["tell"],"network":10485760,"writes":1048576,"daemon":false},"declared":false,"version":1,"payload":"{}","extension":"counter","routed":false,"scope":"this_device","on":[],"when":[],"idempotent":false,"timeout":"1m","stop_grace":"2s","priority":"background","essential":false,"large_transfer":false,"concurrency":1,"pool":{"$":"Pool","name":"counter/extension"},"group":{"$":"Group","name":"counter/extension","weight":1},"budget":{"$":"Budget","cpu":"10s","memory":134217728,"cleanup":"5s"},"expires":"7d","on_expiry":"notify","overdue":"24h"}',10,NULL,'counter',NULL,NULL,NULL,NULL,'{}',NULL,NULL,'counter/extension','counter/extension',NULL,NULL);
INSERT INTO "bide_jobs" VALUES(10,'usage/claude','{"$":"JobSpec","name":"usage/claude","handler":"usage.collect","declared":false,"version":1,"payload":"{\"source\":1}","routed":false,"scope":"this_device","on":[],"when":[],"idempotent":true,"retry":{"$":"Delays","delays":["5s","15s"]},"timeout":"5m","stop_grace":"2s","priority":"background","essential":false,"large_transfer":false,"concurrency":1,"pool":{"$":"Pool","name":"usage","concurrency":2},"budget":{"$":"Budget","cleanup":"5s"},"on_expiry":"notify","overdue":"24h"}',12,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'usage',NULL,NULL,NULL);
CREATE TABLE bide_migrations (name TEXT PRIMARY KEY, version INTEGER NOT NULL);
INSERT INTO "bide_migrations" VALUES('bide',2);
INSERT INTO "bide_migrations" VALUES('usage',2);
CREATE TABLE bide_owners (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    started_at  INTEGER NOT NULL,
    lease_until INTEGER,
    info        TEXT NOT NULL
);
INSERT INTO "bide_owners" VALUES(1,1893456000000,NULL,'{"pid":7080,"device":"laptop","concurrency":4,"handlers":{"bide.send_alert":[1],"bide.notify":[1],"greet":[1],"nightly":[1],"pay":[1],"post":[1],"held":[1],"ship":[1],"usage.collect":[1],"usage.maintain":[1],"usage.discover":[1],"usage.sync":[1],"usage.alert":[1]},"presence":"","temporary":false,"stopping":false,"unconfined":null,"command_concurrency":64,"queues":{},"unreadable":{},"broken":{},"stuck":[],"sensed":{"power":{"reading":{"value":"battery","source":"simulated"},"since":1893456000000},"battery":{"reading":{"value":100,"source":"simulated"},"since":1893456000000},"energy_saver":{"reading":{"value":false,"source":"simulated"},"since":1893456000000},"thermal":{"reading":{"value":"normal","source":"simulated"},"since":1893456000000}},"followed":["power"],"unwatched":{},"wakeups_held":{},"lifespan":null,"time_left":null}');
CREATE TABLE bide_requests (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    kind   TEXT NOT NULL,
    run_id INTEGER
, attempts INTEGER);
CREATE TABLE "bide_runs" (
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
    queue         TEXT NOT NULL DEFAULT '',    -- empty for the queue that its job names
    precedence    INTEGER NOT NULL DEFAULT 0,  -- among its job's runs of one priority
    part          TEXT,                        -- its partition
    readied       INTEGER,                     -- set when it becomes ready after its insertion, until the owner has seen it
    cause         TEXT,
    metadata      TEXT,                        -- what middleware sent along with it
    error         TEXT,
    progress      TEXT,
    effects       TEXT,                        -- of the running attempt
    output        TEXT,                        -- likewise
    checkpoint    TEXT,
    result        TEXT,
    payload       TEXT,
    -- Runs with the same lane and queue are alike to the engine. It decides once for them all.
    lane INTEGER AS (
        job_id * 4294967296 + (precedence & 255) * 16777216
        + version * 256 + origin * 32 + (part IS NOT NULL) * 16 + priority * 2 + (interruptions >= 2)
    )
, error_kind TEXT, resolved INTEGER);
INSERT INTO "bide_runs" VALUES(1,1,'succeeded',0,3,1,'87d9fabeb386e6ee9f4f26659fc10a17',1,1,0,0,0,0,0,NULL,NULL,NULL,1,1893456000000,NULL,NULL,NULL,NULL,NULL,NULL,1893456000000,1893456000000,NULL,NULL,'',0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'"hello Zoë"',NULL,NULL,NULL);
INSERT INTO "bide_runs" VALUES(2,3,'failed',0,3,1,'62cf3b71d8b270814f3878a0e65f225c',1,1,0,0,1,0,0,NULL,NULL,NULL,1,1893456000000,1893456000000,NULL,NULL,NULL,NULL,NULL,1893456000000,1893456000000,NULL,NULL,'',0,NULL,NULL,NULL,NULL,'refused',NULL,NULL,NULL,NULL,NULL,'{"refuse":true}','permanent error',NULL);
INSERT INTO "bide_runs" VALUES(3,4,'failed',0,3,1,'b1dbe18f6d645c15f6f04a0869b9afd6',1,1,0,0,1,0,0,NULL,NULL,NULL,1,1893456000000,1893456000000,NULL,NULL,NULL,NULL,NULL,1893456000000,1893456000000,NULL,NULL,'',0,'#4=7',NULL,NULL,NULL,'it bounced',NULL,NULL,NULL,NULL,NULL,'{"chat":7,"text":"bounces"}','permanent error',NULL);
INSERT INTO "bide_runs" VALUES(4,4,'ready',0,3,1,'910f48026cfa7592b5c638fba22d170b',0,0,0,0,0,0,0,NULL,NULL,NULL,NULL,1893456000000,1893456000000,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'',0,'#4=7',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"chat":7,"text":"second"}',NULL,NULL);
INSERT INTO "bide_runs" VALUES(5,4,'ready',0,3,1,'b7794989c12e74d3d63d62e7e05ece54',0,0,0,0,0,0,0,NULL,NULL,NULL,NULL,1893456000000,1893456000000,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'',0,'#4=7',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"chat":7,"text":"third"}',NULL,NULL);
INSERT INTO "bide_runs" VALUES(6,5,'ready',0,3,1,'18e41e9b84c0ed383cf2e48d1ed99035',0,0,0,0,0,0,0,NULL,NULL,NULL,NULL,1893456000000,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'',0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"note":{"kept":[1,2.5]}}',NULL,NULL);
INSERT INTO "bide_runs" VALUES(7,6,'running',0,3,1,'0b3081c22fb019bf633727d0b297cf49',0,0,0,0,0,0,0,NULL,NULL,NULL,NULL,1893456000000,NULL,NULL,NULL,NULL,NULL,NULL,1893456000000,NULL,NULL,NULL,'',0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"names":["a","b"]}',NULL,NULL);
INSERT INTO "bide_runs" VALUES(8,9,'succeeded',0,4,1,'e8005103ae2e26796e7ad26e5c538865',1,1,0,0,0,0,0,NULL,NULL,NULL,1,1893456000000,NULL,NULL,NULL,NULL,NULL,NULL,1893456000000,1893456000000,NULL,NULL,'',0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bide_runs" VALUES(9,1,'succeeded',0,3,1,'5aacff3f44917d5e23c94283323d40e8',1,1,0,0,0,0,0,7,'greet',0,1,1893456000000,1893456000000,NULL,NULL,NULL,NULL,NULL,1893456000000,1893456000000,NULL,NULL,'',0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'"hello a"',NULL,NULL,NULL);
INSERT INTO "bide_runs" VALUES(10,1,'succeeded',0,3,1,'5e2422314825cdbcb06dab5b2efa60e9',1,1,0,0,0,0,0,7,'greet',1,1,1893456000000,1893456000000,NULL,NULL,NULL,NULL,NULL,1893456000000,1893456000000,NULL,NULL,'',0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'"hello b"',NULL,NULL,NULL);
INSERT INTO "bide_runs" VALUES(11,7,'waiting',0,3,1,'0965318f365abb9878e4383a2570d253',0,0,0,0,0,0,0,7,'ship',0,NULL,1893456000000,NULL,NULL,NULL,1896048000000,NULL,NULL,NULL,NULL,NULL,NULL,'',0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{}',NULL,NULL);
INSERT INTO "bide_runs" VALUES(12,2,'succeeded',1,3,1,'55172a393bcb02bab9af21daa0840e59',1,1,0,0,0,0,0,NULL,NULL,NULL,1,1893461400000,1893461400000,NULL,NULL,NULL,NULL,NULL,1893461400000,1893461400000,'next',NULL,'',0,NULL,NULL,'{"trigger":"every day at 02:30 (Europe/Berlin)","due_at":1893461400000,"period":"every day at 02:30 (Europe/Berlin) 1893547800000"}',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bide_runs" VALUES(13,10,'succeeded',3,2,1,'187851f5cc42a43ff18d61d7226daf8f',1,1,0,1,0,0,0,NULL,NULL,NULL,1,1893542400000,1893542400000,NULL,NULL,NULL,NULL,NULL,1893542400000,1893542400000,'next',NULL,'',0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL);
INSERT INTO "bide_runs" VALUES(14,1,'retry_scheduled',0,3,1,'6dfd054b764508bac9157d373dee7ab2',1,1,0,0,0,0,0,NULL,NULL,NULL,1,1893542400000,1893542400000,1893546000000,3600000,NULL,NULL,NULL,1893542400000,NULL,NULL,NULL,'',0,NULL,NULL,NULL,NULL,'not yet',NULL,NULL,NULL,NULL,NULL,'{"name":"late","fail":true}','rate limit error',NULL);
INSERT INTO "bide_runs" VALUES(15,3,'running',0,3,1,'cbebee4427050fb78869951116d940fd',1,0,0,0,0,0,0,NULL,NULL,NULL,1,1893542400000,NULL,NULL,NULL,NULL,NULL,NULL,1893542400000,NULL,NULL,NULL,'',0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,'{"refuse":false}',NULL,NULL);
CREATE TABLE bide_spans (
    block    INTEGER PRIMARY KEY,
    earliest INTEGER NOT NULL,
    latest   INTEGER NOT NULL
);
CREATE TABLE bide_starts (
    part  TEXT NOT NULL,
    until INTEGER NOT NULL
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
INSERT INTO "bide_steps" VALUES(7,'greet','done',2,0,18,1,0,NULL,'','["hello a","hello b"]');
INSERT INTO "bide_steps" VALUES(7,'ship','running',1,1,0,0,0,'paid','',NULL);
CREATE TABLE bide_store (
    app         TEXT NOT NULL,
    uid         TEXT NOT NULL,
    import_path TEXT,
    revision    INTEGER NOT NULL DEFAULT 0,
    settings    TEXT NOT NULL DEFAULT '{}',
    timeline    TEXT NOT NULL DEFAULT '{}'
);
INSERT INTO "bide_store" VALUES('released','3a9e59c967b2b6fb3efeab4d672935fb',NULL,12,'{}','{"seen":1893542400000,"trusted":null,"doubt_from":null,"swept":1893542400000}');
CREATE TABLE bide_sums (
    length       INTEGER NOT NULL,
    start        INTEGER NOT NULL,
    subject      TEXT NOT NULL,
    attempts     INTEGER NOT NULL,
    succeeded    INTEGER NOT NULL,
    failed       INTEGER NOT NULL,
    timed        INTEGER NOT NULL,
    waited       INTEGER NOT NULL,
    ran          INTEGER NOT NULL,
    longest_wait INTEGER NOT NULL,
    longest_run  INTEGER NOT NULL,
    PRIMARY KEY (length, start, subject)
) WITHOUT ROWID;
INSERT INTO "bide_sums" VALUES(60000,1893461400000,'j nightly',1,1,0,1,0,0,0,0);
INSERT INTO "bide_sums" VALUES(60000,1893461400000,'q default',1,1,0,1,0,0,0,0);
INSERT INTO "bide_sums" VALUES(60000,1893542400000,'j usage/claude',1,1,0,1,0,0,0,0);
INSERT INTO "bide_sums" VALUES(60000,1893542400000,'q default',1,1,0,1,0,0,0,0);
INSERT INTO "bide_sums" VALUES(3600000,1893456000000,'j greet',3,3,0,3,0,0,0,0);
INSERT INTO "bide_sums" VALUES(3600000,1893456000000,'j pay',1,0,1,1,0,0,0,0);
INSERT INTO "bide_sums" VALUES(3600000,1893456000000,'j post',1,0,1,1,0,0,0,0);
INSERT INTO "bide_sums" VALUES(3600000,1893456000000,'q default',4,3,1,4,0,0,0,0);
INSERT INTO "bide_sums" VALUES(3600000,1893456000000,'q mail',1,0,1,1,0,0,0,0);
INSERT INTO "bide_sums" VALUES(3600000,1893459600000,'j nightly',1,1,0,1,0,0,0,0);
INSERT INTO "bide_sums" VALUES(3600000,1893459600000,'q default',1,1,0,1,0,0,0,0);
INSERT INTO "bide_sums" VALUES(3600000,1893542400000,'j usage/claude',1,1,0,1,0,0,0,0);
INSERT INTO "bide_sums" VALUES(3600000,1893542400000,'q default',1,1,0,1,0,0,0,0);
INSERT INTO "bide_sums" VALUES(86400000,1893456000000,'j greet',3,3,0,3,0,0,0,0);
INSERT INTO "bide_sums" VALUES(86400000,1893456000000,'j nightly',1,1,0,1,0,0,0,0);
INSERT INTO "bide_sums" VALUES(86400000,1893456000000,'j pay',1,0,1,1,0,0,0,0);
INSERT INTO "bide_sums" VALUES(86400000,1893456000000,'j post',1,0,1,1,0,0,0,0);
INSERT INTO "bide_sums" VALUES(86400000,1893456000000,'q default',5,4,1,5,0,0,0,0);
INSERT INTO "bide_sums" VALUES(86400000,1893456000000,'q mail',1,0,1,1,0,0,0,0);
INSERT INTO "bide_sums" VALUES(86400000,1893542400000,'j usage/claude',1,1,0,1,0,0,0,0);
INSERT INTO "bide_sums" VALUES(86400000,1893542400000,'q default',1,1,0,1,0,0,0,0);
CREATE TABLE bide_tags (
    tag    TEXT NOT NULL,
    run_id INTEGER NOT NULL,
    PRIMARY KEY (tag, run_id)
) WITHOUT ROWID;
INSERT INTO "bide_tags" VALUES('chat=7',3);
INSERT INTO "bide_tags" VALUES('chat=7',4);
INSERT INTO "bide_tags" VALUES('chat=7',5);
CREATE TABLE bide_totals (
    job    TEXT NOT NULL,
    queue  TEXT NOT NULL,
    name   TEXT NOT NULL,
    amount INTEGER NOT NULL,
    PRIMARY KEY (job, queue, name)
) WITHOUT ROWID;
INSERT INTO "bide_totals" VALUES('greet','default','duration 0',3);
INSERT INTO "bide_totals" VALUES('greet','default','succeeded',3);
INSERT INTO "bide_totals" VALUES('greet','default','wait 0',3);
INSERT INTO "bide_totals" VALUES('nightly','default','duration 0',1);
INSERT INTO "bide_totals" VALUES('nightly','default','succeeded',1);
INSERT INTO "bide_totals" VALUES('nightly','default','wait 0',1);
INSERT INTO "bide_totals" VALUES('pay','default','duration 0',1);
INSERT INTO "bide_totals" VALUES('pay','default','failed',1);
INSERT INTO "bide_totals" VALUES('pay','default','wait 0',1);
INSERT INTO "bide_totals" VALUES('post','mail','duration 0',1);
INSERT INTO "bide_totals" VALUES('post','mail','failed',1);
INSERT INTO "bide_totals" VALUES('post','mail','wait 0',1);
INSERT INTO "bide_totals" VALUES('usage/claude','default','duration 0',1);
INSERT INTO "bide_totals" VALUES('usage/claude','default','succeeded',1);
INSERT INTO "bide_totals" VALUES('usage/claude','default','wait 0',1);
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
INSERT INTO "bide_triggers" VALUES(1,2,'{"$":"Daily","time":"02:30","tz":"Europe/Berlin","missing":"next","missed":"merge"}',NULL,1893461400000,1893547800000,1893547800000,1893547800000,12,0,NULL,'[]');
INSERT INTO "bide_triggers" VALUES(2,8,'{"$":"Every","interval":"7d","missed":"merge"}',NULL,1893456000000,1894060800000,1894060800000,1894060800000,NULL,0,NULL,'[]');
CREATE TABLE bide_turns (
    id     INTEGER PRIMARY KEY,
    lane   INTEGER NOT NULL,
    queue  TEXT NOT NULL,
    part   TEXT NOT NULL,
    due_at INTEGER NOT NULL
);
CREATE TABLE usage_buckets (
        label INTEGER NOT NULL, quarter INTEGER NOT NULL, band INTEGER NOT NULL, span INTEGER NOT NULL,
        machine INTEGER NOT NULL,
        calls INTEGER NOT NULL, input INTEGER NOT NULL, output INTEGER NOT NULL, cache_read INTEGER NOT NULL,
        cache_write INTEGER NOT NULL, cache_write_1h INTEGER NOT NULL, reasoning INTEGER NOT NULL,
        searches INTEGER NOT NULL,
        PRIMARY KEY (label, quarter, band, span, machine)
    ) WITHOUT ROWID;
INSERT INTO "usage_buckets" VALUES(1,2102736,0,0,3806453658,1,1,42,0,0,0,0,0);
CREATE TABLE usage_budgets (name TEXT PRIMARY KEY, budget TEXT NOT NULL, quiet_until INTEGER);
CREATE TABLE usage_expected (agent TEXT NOT NULL, root TEXT NOT NULL, PRIMARY KEY (agent, root));
CREATE TABLE usage_families (member INTEGER PRIMARY KEY, family INTEGER NOT NULL);
CREATE TABLE usage_files (
        source INTEGER NOT NULL,
        key BLOB NOT NULL,
        finished BLOB,  -- the file's signature, if it was read to its end
        turn INTEGER NOT NULL,
        flawed INTEGER NOT NULL,
        cursor BLOB NOT NULL,
        UNIQUE (source, key)
    );
INSERT INTO "usage_files" VALUES(1,X'2F746D702F746D7039656E647131326B2F2E636C617564652F70726F6A656374732F2D776F726B2F612E6A736F6E6C',X'95A83130303432393539CCF3CF18F65CD98457A147CF18F65CD98457A147C0',1,0,X'9DC42F2F746D702F746D7039656E647131326B2F2E636C617564652F70726F6A656374732F2D776F726B2F612E6A736F6E6C95A83130303432393539CCF3CF18F65CD98457A147CF18F65CD98457A147C0CCF3C410E911ED7EADD71FF7D8F88B3B384980C9C282A973747265616D696E6792A56669727374BB323032392D31322D32302031323A30303A30302B30303A30302031A96861735F7573616765C3C3010000C0C0C0');
CREATE TABLE usage_folded (
        label INTEGER NOT NULL, quarter INTEGER NOT NULL, band INTEGER NOT NULL, span INTEGER NOT NULL,
        machine INTEGER NOT NULL,
        calls INTEGER NOT NULL, input INTEGER NOT NULL, output INTEGER NOT NULL, cache_read INTEGER NOT NULL,
        cache_write INTEGER NOT NULL, cache_write_1h INTEGER NOT NULL, reasoning INTEGER NOT NULL,
        searches INTEGER NOT NULL,
        PRIMARY KEY (label, quarter, band, span, machine)
    ) WITHOUT ROWID;
CREATE TABLE usage_labels (
        id INTEGER PRIMARY KEY, digest INTEGER NOT NULL UNIQUE,
        agent TEXT NOT NULL, provider TEXT, model TEXT, speed TEXT, project TEXT, conversation TEXT,
        first_quarter INTEGER, last_quarter INTEGER
    );
INSERT INTO "usage_labels" VALUES(1,-5484242972260299041,'claude',NULL,'claude-haiku-4-5',NULL,'/code','s',2102736,2102736);
CREATE TABLE usage_limits (
        agent TEXT NOT NULL, name TEXT NOT NULL, read_at INTEGER NOT NULL, reading TEXT NOT NULL,
        PRIMARY KEY (agent, name)
    );
CREATE TABLE usage_machines (id INTEGER PRIMARY KEY, name TEXT NOT NULL, named_at INTEGER NOT NULL);
CREATE TABLE usage_overrides (
        model TEXT NOT NULL, since TEXT NOT NULL, price TEXT NOT NULL, PRIMARY KEY (model, since)
    );
CREATE TABLE usage_pages (
        id INTEGER PRIMARY KEY, version INTEGER NOT NULL, folded INTEGER NOT NULL, first_at INTEGER, last_at INTEGER,
        ids BLOB NOT NULL, entries BLOB NOT NULL
    );
INSERT INTO "usage_pages" VALUES(0,1,0,1892462400000,1892462400000,X'4665E676EB867DCA',X'9197D3CA7D86EB76E6654600CF1CBEA60E8F0B4E3A00009A002B01012A00000000009500CF000001B89F8C9200D3B3E40E12D07E0EDFCEE2E1DF9A00');
CREATE TABLE usage_rows (row INTEGER PRIMARY KEY, version INTEGER NOT NULL, call INTEGER NOT NULL);
CREATE TABLE usage_settings (
        id INTEGER PRIMARY KEY CHECK (id = 1),
        settings TEXT NOT NULL,
        maintained_at INTEGER,
        prices_refreshed_at INTEGER
    , machine INTEGER NOT NULL DEFAULT 0, reminded INTEGER NOT NULL DEFAULT 0, restarted_at INTEGER);
INSERT INTO "usage_settings" VALUES(1,'{}',NULL,NULL,3806453658,0,NULL);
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
INSERT INTO "usage_sources" VALUES(1,'claude','claude','/home/user/.claude',0,1,NULL,'current',NULL,0,1893542400000,NULL);
CREATE TABLE usage_synced (path BLOB PRIMARY KEY, fingerprint TEXT NOT NULL, problem TEXT);
CREATE TABLE usage_tariffs (offer TEXT PRIMARY KEY, edition TEXT NOT NULL, tariff BLOB NOT NULL);
CREATE UNIQUE INDEX bide_jobs_name ON bide_jobs (name) WHERE removal IS NULL;
CREATE INDEX bide_jobs_extension ON bide_jobs (extension) WHERE extension IS NOT NULL;
CREATE INDEX bide_jobs_revision ON bide_jobs (revision);
CREATE INDEX bide_triggers_job ON bide_triggers (job_id);
CREATE INDEX bide_triggers_event ON bide_triggers (event) WHERE event IS NOT NULL;
CREATE INDEX bide_triggers_opens ON bide_triggers (opens_at) WHERE opens_at IS NOT NULL;
CREATE INDEX bide_triggers_wake ON bide_triggers (wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX bide_steps_event ON bide_steps (event, scope) WHERE event IS NOT NULL;
CREATE INDEX bide_runs_ready ON bide_runs (lane, queue) WHERE state = 'ready';
CREATE INDEX bide_runs_part_ready ON bide_runs (part, lane, queue) WHERE part IS NOT NULL AND state = 'ready';
CREATE INDEX bide_runs_part_open ON bide_runs (part, state)
    WHERE part IS NOT NULL AND (finished_at IS NULL OR attention = 1);
CREATE INDEX bide_runs_state ON bide_runs (state, job_id) WHERE state <> 'ready';
CREATE INDEX bide_runs_due ON bide_runs (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX bide_runs_deadline ON bide_runs (deadline) WHERE deadline IS NOT NULL AND state <> 'running';
CREATE INDEX bide_runs_attention ON bide_runs (job_id, state) WHERE attention = 1;
CREATE UNIQUE INDEX bide_runs_open_name ON bide_runs (job_id, open_name) WHERE open_name IS NOT NULL;
CREATE INDEX bide_runs_readied ON bide_runs (job_id) WHERE readied IS NOT NULL;
CREATE INDEX bide_turns_next ON bide_turns (lane, queue, due_at, id);
CREATE INDEX bide_turns_part ON bide_turns (part, lane, queue);
CREATE INDEX bide_starts_part ON bide_starts (part, until);
CREATE INDEX bide_starts_until ON bide_starts (until);
CREATE INDEX bide_jobs_pool ON bide_jobs (pool_name) WHERE pool_name IS NOT NULL;
CREATE INDEX bide_jobs_group ON bide_jobs (group_name) WHERE group_name IS NOT NULL;
CREATE INDEX bide_jobs_breaker ON bide_jobs (breaker_name) WHERE breaker_name IS NOT NULL;
CREATE INDEX bide_jobs_partition ON bide_jobs (partition_name) WHERE partition_name IS NOT NULL;
CREATE INDEX bide_steps_position ON bide_steps (flow, position);
CREATE INDEX bide_steps_busy ON bide_steps (flow) WHERE state IN ('running', 'compensating');
CREATE INDEX bide_extension_events_order ON bide_extension_events (job_id, position);
CREATE INDEX bide_jobs_ever_named ON bide_jobs (name);
CREATE INDEX bide_runs_error ON bide_runs (error_kind) WHERE error_kind IS NOT NULL AND error IS NOT NULL;
CREATE INDEX bide_runs_failures ON bide_runs (job_id, error_kind, state, finished_at, attention, origin, resolved)
    WHERE state IN ('failed', 'unknown');
CREATE INDEX bide_runs_part ON bide_runs (part) WHERE part IS NOT NULL;
CREATE INDEX bide_runs_queue ON bide_runs (queue) WHERE queue <> '';
CREATE INDEX bide_tags_run ON bide_tags (run_id, tag);
CREATE INDEX usage_files_flawed ON usage_files (source) WHERE flawed;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('bide_jobs',10);
INSERT INTO "sqlite_sequence" VALUES('bide_owners',1);
INSERT INTO "sqlite_sequence" VALUES('usage_sources',1);
COMMIT;
