-- Format 1 of a profile's log.
CREATE TABLE notes (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

-- Each session as its latest revision leaves it. `state` is 0 while it is in the store, 1 in the trash,
-- and 2 once only the fact of its deletion is left. `parent` is the last one that it had. `label` is JSON,
-- and `cells` has a digest of each cell of its head.
CREATE TABLE sessions (key INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, state INTEGER NOT NULL DEFAULT 2,
    number INTEGER NOT NULL DEFAULT 0, time REAL NOT NULL DEFAULT 0, messages INTEGER NOT NULL DEFAULT 0,
    parent TEXT, label TEXT NOT NULL DEFAULT '{}', cells BLOB NOT NULL DEFAULT x'');
CREATE INDEX sessions_by_parent ON sessions (parent) WHERE parent IS NOT NULL;

-- `settled` marks those that expiry need not look at.
CREATE TABLE revisions (position INTEGER PRIMARY KEY AUTOINCREMENT, id BLOB NOT NULL,
    session INTEGER NOT NULL, number INTEGER NOT NULL, since REAL NOT NULL, time REAL NOT NULL,
    machine TEXT NOT NULL, cause TEXT NOT NULL, batch INTEGER NOT NULL, deleted INTEGER NOT NULL,
    keep INTEGER NOT NULL, added INTEGER NOT NULL, settled INTEGER NOT NULL, UNIQUE (session, number));
CREATE INDEX revisions_to_expire ON revisions (time) WHERE NOT settled;

CREATE TABLE parts (session INTEGER NOT NULL, number INTEGER NOT NULL, part INTEGER NOT NULL,
    body BLOB NOT NULL, UNIQUE (session, number, part));

-- Each message of the latest revision: its id in this machine's store, and its place in the session.
CREATE TABLE digests (session INTEGER NOT NULL, message INTEGER NOT NULL, place INTEGER NOT NULL,
    digest INTEGER NOT NULL, PRIMARY KEY (session, message)) WITHOUT ROWID;

-- For a profile that syncs: each session under its key on the server, with the `base` that both sides last agreed on.
-- `to_send` and `to_fetch` order the work that is left. `held` says why a session is left alone.
CREATE TABLE synced (key BLOB PRIMARY KEY, id TEXT UNIQUE, version INTEGER, parent TEXT, bytes INTEGER NOT NULL DEFAULT 0,
    to_send INTEGER, to_fetch INTEGER, verify INTEGER NOT NULL DEFAULT 0, held TEXT, base BLOB);
CREATE INDEX synced_by_parent ON synced (parent) WHERE parent NOT NULL;
CREATE INDEX synced_to_send ON synced (to_send, key) WHERE to_send NOT NULL;
CREATE INDEX synced_to_fetch ON synced (to_fetch, key) WHERE to_fetch NOT NULL;
CREATE INDEX synced_held ON synced (key) WHERE held NOT NULL;
