"""An import into a store that is older than its export loses nothing, or stores nothing."""

from session_rows import alter, assert_sound, jsonl, load, session, stored_ids

from harness import query
from harness.daemon import Daemon
from harness.hermes import hermes

DERIVED = {"system_prompt_hash", "display_identity", "display_order"}


def declarations(database):
    """Each column's type, NOT NULL and default."""
    tables = ("sessions", "messages")
    return {(table, row[1]): row[2:5] for table in tables for row in query(database, f"PRAGMA table_info({table})")}


def test_every_column_of_schema_31_reaches_a_new_store_and_both_releases_use_it(stopped, history, tmp_path):
    (tmp_path / "new").mkdir()
    with Daemon(tmp_path / "new") as new:
        load(new.start(), session("own"))
        new.ctl("sessions", "delete", "--yes", "own")
        history("schema31")
        theirs, before = declarations(stopped.db), declarations(new.db)
        for (table, name), (kind, *_) in theirs.items():
            if (table, name) not in before and name not in DERIVED:
                value = {"TEXT": """'{"a": 1}'""", "INTEGER": 1, "REAL": 0.0}[kind]
                alter(stopped, f"UPDATE {table} SET {name} = {value} WHERE rowid = 1")
        export = stopped.start().ctl("sessions", "export").stdout
        stopped.stop()

        assert new.json("sessions", "import", "-", "--dry-run", input=export)["warnings"] == []
        assert declarations(new.db) == before
        assert new.json("sessions", "import", "-", input=export)["warnings"] == []
        assert declarations(new.db) == {key: value for key, value in theirs.items() if key[1] not in DERIVED}
        assert query(new.db, "SELECT version FROM schema_version") == [(22,)]
        assert_sound(new)

    write = "db.create_session('later', 'cli'); db.append_message('later', 'user', 'hi'); result = db.session_count()"
    assert hermes("0.19.0").db(new.home, write) == 11
    read = "result = [line for line in db.export_all() if line['id'] != 'later']"
    assert hermes("schema31").db(new.home, read) == hermes("schema31").db(stopped.home, read)


def test_only_columns_that_hold_a_value_are_added_and_only_by_a_good_import(daemon):
    load(daemon, session("own"))
    before = declarations(daemon.db)
    good = session("new", "a", hidden=0, title_source=None, last_read_at=0.0)
    text = jsonl(good, {"id": "bad", "pinned": "yes"})
    assert "line 2" in daemon.ctl("sessions", "import", "-", input=text, status=1).stderr
    assert load(daemon, session("own", pinned=1))["skipped"] == 1
    assert declarations(daemon.db) == before

    load(daemon, good)
    assert declarations(daemon.db).keys() - before.keys() == {("sessions", "last_read_at")}
    assert query(daemon.db, "SELECT last_read_at FROM sessions WHERE id = 'new'") == [(0.0,)]


def test_a_value_that_no_column_can_hold_stops_the_import_until_its_loss_is_allowed(daemon):
    future = session("future", "a", mood="calm", unset=None, _stored={"sketch": {"blob_base64": "/w=="}})
    text = jsonl(session("plain", "a"), future)
    for flags in ([], ["--dry-run"], ["--skip-bad-lines"]):
        said = daemon.ctl("sessions", "import", "-", *flags, input=text, status=1).stderr
        assert all(words in said for words in ("sessions.mood", "sessions.sketch", "line 2", "--allow-loss"))
        assert "unset" not in said
    assert stored_ids(daemon) == set()

    result = daemon.json("sessions", "import", "-", "--allow-loss", input=text)
    assert (result["imported"], len(result["warnings"])) == (2, 2)
    assert daemon.json("sessions", "import", "-", input=text)["skipped"] == 2


def test_the_export_of_a_lineage_by_hermes_imports_as_one_session(stopped, history):
    history("0.19.0")
    line = hermes("0.19.0").db(stopped.home, "result = db.export_session_lineage('chain2')")
    result = load(stopped.start(), {**line, "id": "whole"})
    assert (result["imported"], result["messages"]) == (1, len(line["messages"]))
    assert any("segments" in warning for warning in result["warnings"])
