"""Repair on every shape of damage, measured against what SQLite's own `.recover` gets back."""

import random
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest
from stores import PAGE, append, damaged_copies, edit, junk, leftovers, overwrite, pages, sample, seed

from harness import needs, query

pytestmark = needs("sqlite3-recover")

CJK = """
    CREATE VIEW messages_fts_cjk_src AS SELECT id, role, content, tool_name, tool_calls
        FROM messages WHERE role <> 'tool';
    CREATE VIRTUAL TABLE messages_fts_cjk USING fts5(content, tool_name, tool_calls,
        content='messages_fts_cjk_src', content_rowid='id', tokenize='unicode61');
    INSERT INTO messages_fts_cjk(messages_fts_cjk) VALUES ('rebuild');
    CREATE TRIGGER messages_fts_cjk_insert AFTER INSERT ON messages WHEN new.role <> 'tool' BEGIN
        INSERT INTO messages_fts_cjk(rowid, content, tool_name, tool_calls)
        VALUES (new.id, new.content, new.tool_name, new.tool_calls); END;
"""


def torn_header(database):
    overwrite(database, 0, junk(100))


def first_page(database):
    overwrite(database, 0, junk())


def phantom_rows(database):
    strict, lax = "'session_id TEXT NOT NULL REFERENCES sessions(id),'", "'session_id TEXT REFERENCES sessions(id), '"
    swap = (
        "UPDATE sqlite_master SET sql = replace(replace(replace(sql, {}, {}), {}, {}), {}, {}) WHERE name = 'messages'"
    )
    pairs = [
        (strict, lax),
        ("'role TEXT NOT NULL'", "'role  TEXT'"),
        ("'timestamp REAL NOT NULL'", "'timestamp  REAL'"),
    ]
    edit(database, swap.format(*(text for pair in pairs for text in pair)))
    edit(database, "INSERT INTO messages (id) VALUES (9001), (9002)")
    edit(database, swap.format(*(text for pair in pairs for text in reversed(pair))))


def rowid_edges(database):
    leaves = pages(database, "messages")
    overwrite(database, leaves[0], junk(8))
    overwrite(database, leaves[-1], bytes(PAGE))


def right_pointer(database):
    overwrite(database, pages(database, "messages", "internal")[0] + 8, b"\x7f\xff\xff\xff")


def roots(database):
    for offset in [pages(database, table, "internal")[0] for table in ("sessions", "messages")]:
        overwrite(database, offset, junk())


def cjk_family(database):
    edit(database, CJK)
    leaves = [pages(database, "messages_fts_cjk_data")[1], pages(database, "messages")[4]]
    edit(database, "UPDATE sqlite_master SET sql = replace(sql, '''unicode61', '''cjk_unicode61')")
    for offset in leaves:
        overwrite(database, offset, junk())


def orphan_shadow_tables(database):
    edit(database, "DELETE FROM sqlite_master WHERE sql LIKE 'CREATE VIRTUAL TABLE%'")


def search_table_listed_twice(database):
    edit(database, "INSERT INTO sqlite_master SELECT * FROM sqlite_master WHERE name = 'messages_fts'")


def table_definitions(database):
    for table in ("system_prompts", "sessions", "messages"):
        for found in re.finditer(rf'CREATE TABLE "?{table}"? \('.encode(), database.read_bytes()):
            overwrite(database, found.end() + 20, bytes(16))


def ordinary_index(database):
    overwrite(database, pages(database, "idx_messages_session")[0], junk())


def freelist(database):
    overwrite(database, 32, (pages(database, "messages")[2] // PAGE + 1).to_bytes(4, "big"))


def overflow_page(database):
    overwrite(database, pages(database, "messages", "overflow")[0], junk())


def truncated(fraction):
    def damage(database):
        with database.open("r+b") as file:
            file.truncate(int(database.stat().st_size * fraction))

    return damage


def random_pages(number):
    def damage(database):
        rng = random.Random(number)
        transcript = pages(database, "messages") + pages(database, "sessions")
        anywhere = range(0, database.stat().st_size, PAGE)
        overwrite(database, rng.choice(transcript), junk(seed=number))
        for offset in rng.sample(transcript, 3) + rng.sample(anywhere, 20):
            start, size = rng.choice([(0, PAGE), (0, 512), (rng.randrange(PAGE - 64), 64), (rng.randrange(12), 1)])
            overwrite(database, offset + start, rng.choice([bytes, rng.randbytes])(size))

    return damage


LOSSLESS = [torn_header, first_page, phantom_rows, right_pointer, roots, orphan_shadow_tables]
LOSSLESS += [search_table_listed_twice, table_definitions, ordinary_index, freelist]
SHAPES = {shape.__name__: shape for shape in [*LOSSLESS, rowid_edges, cjk_family, overflow_page]}
SHAPES |= {f"truncated_{percent}": truncated(percent / 100) for percent in (30, 77.7)}
SHAPES |= {f"random_{number}": random_pages(number) for number in range(40)}
EVERY_RUN = [name for name in SHAPES if not name.startswith("random") or name in ("random_8", "random_22")]
CASES = [
    pytest.param(name, version, marks=() if name in EVERY_RUN and version == "schema31" else pytest.mark.slow)
    for name in SHAPES
    for version in ("schema31", "0.19.0", "0.13.0")
]


def contents(database):
    """What identifies each session and each message, including those that `.recover` could not place."""
    with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as conn:
        conn.text_factory = bytes
        conn.execute("PRAGMA writable_schema = ON")

        def rows(sql):
            try:
                return set(conn.execute(sql))
            except sqlite3.OperationalError:
                return set()

        sessions = rows("SELECT id, source FROM sessions") | rows("SELECT c0, c1 FROM lost_and_found")
        messages = rows("SELECT session_id, role, content FROM messages") | rows(
            "SELECT c1, c2, c3 FROM lost_and_found"
        )
        return sessions, messages


def recovered_by_sqlite(database, folder):
    copy, output = shutil.copy(database, folder / "damaged.db"), folder / "recovered.db"
    script = subprocess.run(["sqlite3-recover", copy, ".recover"], capture_output=True).stdout
    script = b"PRAGMA synchronous = OFF;\n" + script + b"\nCOMMIT;"
    output.touch()
    subprocess.run(["sqlite3-recover", output], input=script, capture_output=True)
    return contents(output)


def test_the_yardstick_recovers_a_store_whose_roots_are_gone(home, tmp_path):
    database = seed(home, "schema31")
    roots(database)
    for theirs, all_of_them in zip(recovered_by_sqlite(database, tmp_path), contents(sample("schema31")), strict=True):
        assert theirs >= all_of_them


@pytest.mark.parametrize(("shape", "version"), CASES)
def test_repair_gets_back_at_least_what_sqlite_does(stopped, home, tmp_path, record_property, shape, version):
    database, original = seed(home, version), contents(sample(version))
    SHAPES[shape](database)
    found, theirs = database.read_bytes(), recovered_by_sqlite(database, tmp_path)
    daemon = stopped.start()

    report = daemon.json("sessions", "repair")
    ours = contents(database)
    for kind, all_of_them, by_sqlite, by_us in zip(("sessions", "messages"), original, theirs, ours, strict=True):
        record_property(kind, f"{len(by_us & all_of_them)} against {len(by_sqlite & all_of_them)}")
        assert by_sqlite & all_of_them <= by_us, kind
        if SHAPES[shape] in LOSSLESS:
            assert (by_us, report[f"{kind}_lost"]) == (all_of_them, 0)
            assert version == "0.13.0" or not query(database, "SELECT id FROM messages WHERE NOT active")
        if report["losses_exact"]:
            assert report[f"{kind}_recovered"] + report[f"{kind}_lost"] >= len(all_of_them)
            assert not [row for row in by_us if row[0].startswith(b"deleted")]
    assert report["messages_recovered"] == query(database, "SELECT count(*) FROM messages")[0][0]
    if report["action"] == "salvaged" and shape != "orphan_shadow_tables":
        assert [copy.read_bytes() for copy in damaged_copies(home)] == [found]

    assert report["healthy"] and "store_damaged" not in daemon.findings()
    assert query(database, "PRAGMA integrity_check") == [("ok",)]
    assert query(database, "PRAGMA foreign_key_check(sessions)") == []
    append(daemon, query(database, "SELECT min(id) FROM sessions WHERE id GLOB 's[0-9][0-9]'")[0][0], "xylophone")
    assert query(database, "SELECT count(*) FROM messages_fts WHERE messages_fts MATCH 'xylophone'") == [(1,)]
    assert not leftovers(home)
