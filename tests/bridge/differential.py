"""Runs seeded random calls on real `sqlite3` and on the bridge, and stops at the first difference.

Usage: differential.py OWNED_DATABASE SCRATCH_FOLDER FIRST_SEED SEEDS STEPS
Prints, as JSON, how often each outcome came up, so that the caller can see the run had substance.
"""

import datetime
import decimal
import json
import random
import re
import sqlite3
import sys
import warnings
from collections import Counter
from pathlib import Path

SCHEMA = """
DROP TABLE IF EXISTS child; DROP TABLE IF EXISTS item; DROP TABLE IF EXISTS audit;
DROP TABLE IF EXISTS extra; DROP TABLE IF EXISTS pair;
CREATE TABLE item(id INTEGER PRIMARY KEY, name TEXT UNIQUE, n INTEGER CHECK (n IS NOT 13), data, day DATE);
CREATE TABLE child(item INTEGER NOT NULL REFERENCES item DEFERRABLE INITIALLY DEFERRED, note);
CREATE TABLE pair(k TEXT PRIMARY KEY, v) WITHOUT ROWID;
CREATE TABLE audit(what);
CREATE TRIGGER noted AFTER UPDATE ON item BEGIN INSERT INTO audit VALUES (new.id); SELECT 1; END;
CREATE TRIGGER fatal BEFORE INSERT ON pair WHEN new.k = 'k7' BEGIN SELECT RAISE(ROLLBACK, 'not k7'); END;
"""


class Conforming:
    def __conform__(self, protocol):
        return "conformed"


class Text(str):
    pass


PLAIN = [None, 0, 1, 2, 3, 13, -1, 2**63 - 1, -(2**63), 1.5, -2.0, 1e300, "", "a", "b", "k7", "é\0中😀", b"", b"\0\xff"]
ODD = [
    *(True, 2**63, float("nan"), float("inf"), "\ud800", bytearray(b"ab"), memoryview(b"cd"), Text("sub")),
    *(datetime.date(2026, 1, 2), decimal.Decimal(1), Conforming(), [1], "x" * 70_000),
]
STATEMENTS = [
    *3 * ["INSERT INTO item(name, n, data) VALUES (?, ?, ?)"],
    "INSERT INTO item(name, day) VALUES (?, '2026-03-04')",
    "INSERT OR IGNORE INTO item(id, name) VALUES (abs(? % 7), ?)",
    "INSERT OR FAIL INTO item(name) VALUES (?), (?), (?)",
    "INSERT OR ROLLBACK INTO item(name) VALUES (?)",
    "INSERT INTO item(id) VALUES (nullif(?, 9223372036854775807))",
    " /* why */ -- and how\n replace INTO pair VALUES (?, ?)",
    "INSERT INTO pair VALUES (:k, :v) ON CONFLICT DO UPDATE SET v = :v",
    "INSERT INTO child VALUES (?2, ?1)",
    "INSERT INTO item(name) VALUES (?), (?) RETURNING id, name",
    "UPDATE item SET n = ?, data = ? WHERE id % 2",
    "UPDATE item SET n = 1 WHERE 0",
    "WITH few AS (SELECT id FROM item ORDER BY id LIMIT 2) UPDATE item SET data = ? WHERE id IN few",
    "DELETE FROM item WHERE name = ? RETURNING data",
    "DELETE FROM child",
    *2 * ["SELECT * FROM item ORDER BY id", "SELECT changes(), total_changes(), last_insert_rowid()"],
    'SELECT k, v AS "the ""v""", typeof(v) AS K FROM pair ORDER BY k',
    "SELECT day AS 'when [date]', count(*) FROM item WHERE day NOT NULL",
    "SELECT ?, typeof(?1), length(?1)",
    "SELECT $a, @b, :a",
    "SELECT * FROM extra",
    "SELECT 1 WHERE 0; -- nothing more",
    "SELECT CAST(column1 AS TEXT) AS t FROM (VALUES (x'61'), (x'62ff'), (x'63'))",
    "SELECT abs(column1) FROM (VALUES (1), (2), (-9223372036854775807 - 1), (4))",
    *("BEGIN", "BEGIN IMMEDIATE", "begin exclusive", "COMMIT", "END", "ROLLBACK", "rollback transaction;"),
    *("SAVEPOINT a", "SAVEPOINT b", "RELEASE a", "RELEASE b", "ROLLBACK TO a"),
    *("CREATE TABLE extra(a)", "CREATE TABLE IF NOT EXISTS extra(a)", "DROP TABLE extra", "DROP TABLE IF EXISTS extra"),
    *("ALTER TABLE extra ADD COLUMN b DEFAULT 5", "INSERT INTO extra(a) VALUES (?)"),
    *("CREATE TEMP TABLE scratch(a)", "INSERT INTO scratch VALUES (?)", "SELECT * FROM scratch", "DROP TABLE scratch"),
    *("PRAGMA foreign_keys", "PRAGMA foreign_keys = ON", "PRAGMA foreign_keys = 0", "PRAGMA table_info(item)"),
    *("PRAGMA journal_mode", "PRAGMA busy_timeout", "PRAGMA busy_timeout = 1234", "PRAGMA user_version"),
    *("PRAGMA user_version = 7", "PRAGMA no_such_pragma"),
    *("", " -- only a comment", ";", "SELECT 1; SELECT 2", "SELECT 1;;", "SELEC 1", "SELECT '\0'", b"SELECT 1", None),
    *("SELECT nope FROM item", "INSERT INTO nowhere VALUES (1)", "SELECT nope(1)", "SELECT 'open"),
]
# For the others, what executemany() reports depends on the state of Python's statement cache.
REPEATED = [s for s in STATEMENTS if isinstance(s, str) and not re.search("RETURNING|PRAGMA|TABLE", s)]
SCRIPTS = [
    "INSERT INTO audit VALUES ('x;y'); SELECT * FROM item; UPDATE item SET n = 2 -- no semicolon",
    "BEGIN; INSERT INTO audit VALUES (1); COMMIT; BEGIN; INSERT INTO audit VALUES (2);",
    "INSERT INTO audit VALUES (3); INSERT INTO nowhere VALUES (4); INSERT INTO audit VALUES (5);",
    "BEGIN; INSERT INTO audit VALUES (6); INSERT INTO item(n) VALUES (13); COMMIT;",
    "CREATE TABLE IF NOT EXISTS extra(a);; /* x */ INSERT INTO extra(a) VALUES (?);",
    "",
    "SELECT '\0'",
]
ROW_FACTORIES = [None, sqlite3.Row, sqlite3.Row, lambda cursor, row: dict(sqlite3.Row(cursor, row))]


class Counting(sqlite3.Connection):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.commits = 0

    def commit(self):
        self.commits += 1
        super().commit()


class Upper(sqlite3.Cursor):
    def fetchone(self):
        return ("one", super().fetchone())


def parameters(rng, sql):
    def value():
        return rng.choice(ODD if rng.random() < 0.08 else PLAIN)

    text = sql if isinstance(sql, str) else ""
    if "TABLE" in text or "PRAGMA" in text:
        return ()  # these act as they are compiled, which Python's statement cache may skip
    if ":" in text and rng.random() < 0.9:
        return {name: value() for name in "kvab" if rng.random() < 0.95} | {"unused": object()}
    count = 1 if "?1)" in text and "?2" not in text else text.count("?")
    roll = rng.random()
    if roll < 0.02:
        return rng.choice([5, {}, "ab", None])
    values = [value() for _ in range(count + (roll < 0.05))]
    return values if roll < 0.3 else tuple(values)


def plain(value):
    """A form that compares equal only if types and column names are equal too."""
    if isinstance(value, sqlite3.Row):
        return ["Row", value.keys(), repr(tuple(value)), repr(value[value.keys()[0].upper()])]
    if isinstance(value, (list, tuple)):
        return [type(value).__name__, *map(plain, value)]
    return "Cursor" if isinstance(value, sqlite3.Cursor) else repr(value)


def attempt(action, *args):
    try:
        return ["ok", plain(action(*args))]
    except Exception as error:
        codes = [getattr(error, name, None) for name in ("sqlite_errorcode", "sqlite_errorname")]
        return [type(error).__name__, str(error), *codes]


def choose(rng):
    """Returns a description of a step, and a function that takes it on either connection."""
    roll = rng.random()
    sql = rng.choice(STATEMENTS)
    if roll < 0.74:
        values, factory, size = parameters(rng, sql), rng.choice([sqlite3.Cursor, Upper]), rng.randrange(1, 4)
        fetches = [*rng.choices(["fetchone", "fetchmany", "__next__"], k=rng.randrange(3)), "fetchall"]

        def execute(db):
            cursor = db.cursor(factory)
            cursor.arraysize = size
            seen = [attempt(cursor.execute, sql, values), cursor.description, cursor.rowcount, cursor.lastrowid]
            seen += [[attempt(getattr(cursor, fetch)), cursor.rowcount] for fetch in fetches]
            cursor.close()
            return [*seen, attempt(cursor.fetchone), cursor.connection is db, isinstance(cursor, factory)]

        return (sql, values, fetches), execute
    if roll < 0.82:
        sql = rng.choice(REPEATED)
        sets, wrap = [parameters(rng, sql) for _ in range(rng.randrange(4))], rng.choice([list, tuple, iter])

        def many(db):
            cursor = db.cursor()
            return [attempt(cursor.executemany, sql, wrap(sets)), cursor.rowcount, cursor.lastrowid, cursor.fetchall()]

        return ("many", sql, sets, wrap), many
    if roll < 0.86:
        script = rng.choice(SCRIPTS)
        return ("script", script), lambda db: [attempt(db.executescript, script)]
    if roll < 0.93:
        method = rng.choice(["commit", "commit", "rollback"])
        return method, lambda db: [attempt(getattr(db, method))]
    if roll < 0.96:
        values = parameters(rng, "?, ?")

        def block(db):
            with db:
                db.execute("INSERT INTO child VALUES (?, ?)", values)

        return ("with", values), lambda db: [attempt(block, db)]
    settings = [
        ("isolation_level", rng.choice([None, "", "immediate", "EXCLUSIVE", "sideways", 3])),
        ("row_factory", rng.choice(ROW_FACTORIES)),
        ("text_factory", rng.choice([str, str, bytes, lambda text: text.decode("latin-1")])),
    ]
    if sys.version_info >= (3, 12):
        settings.append(("autocommit", rng.choice([True, False, *2 * [sqlite3.LEGACY_TRANSACTION_CONTROL], 7])))
    name, value = rng.choice(settings)
    return (name, value), lambda db: [attempt(setattr, db, name, value), attempt(getattr, db, name)]


def state(db):
    return [db.in_transaction, db.total_changes, getattr(db, "commits", None)]


def contents(path):
    db = sqlite3.connect(f"file:{path}?mode=ro", uri=True)
    db.text_factory = bytes
    tables = [attempt(list, db.execute(f"SELECT * FROM {name}")) for name in ("item", "child", "pair", "audit")]
    db.close()
    return tables


def run(seed, paths, steps, outcomes):
    rng = random.Random(seed)
    options = {
        "isolation_level": rng.choice([None, "", "IMMEDIATE"]),
        "factory": rng.choice([sqlite3.Connection, Counting]),
        "detect_types": rng.choice([0, 0, sqlite3.PARSE_DECLTYPES | sqlite3.PARSE_COLNAMES]),
    }
    for path in paths:
        db = sqlite3.connect(path)
        db.executescript(f"PRAGMA journal_mode = WAL; PRAGMA user_version = 0; {SCHEMA}")
        db.close()
    real, bridged = (sqlite3.connect(path, **options) for path in paths)
    assert not hasattr(real, "_bridge") and bridged._bridge is not None and isinstance(bridged, options["factory"])
    real.execute("PRAGMA synchronous = OFF")
    for step in range(steps):
        what, take = choose(rng)
        # Otherwise Python can blame a value that it cannot bind on SQLite's previous error.
        real.execute("SELECT 1").close()
        expected, got = ([*take(db), state(db)] for db in (real, bridged))
        assert got == expected, (
            f"seed {seed}, step {step}: {what!r:.600}\n real: {expected!r:.2000}\n ours: {got!r:.2000}"
        )
        outcomes[expected[0][0]] += 1
    for db in (real, bridged):
        db.close()
    for use in (lambda db: db.execute("SELECT 1"), lambda db: db.commit(), state, lambda db: db.close()):
        assert attempt(use, real) == attempt(use, bridged)
    assert contents(paths[0]) == contents(paths[1]), f"seed {seed}: the files differ"


def main():
    owned, scratch, first, seeds, steps = Path(sys.argv[1]), Path(sys.argv[2]), *map(int, sys.argv[3:])
    warnings.simplefilter("ignore", DeprecationWarning)
    outcomes = Counter()
    for seed in range(first, first + seeds):
        run(seed, (scratch / "plain.db", owned), steps, outcomes)
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main()
