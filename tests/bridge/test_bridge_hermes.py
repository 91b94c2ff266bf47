"""Real Hermes releases, through the bridge. The fence is up, so whatever is stored went through the daemon."""

import json
import re
from pathlib import Path

import pytest

from harness import query, wait_for
from harness.hermes import VERSIONS, hermes

SERVERS = Path(__file__).with_name("servers.py")
OWNED = {"state.db", "shared-state.db", "executions.db"}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def said(daemon, role="assistant"):
    return [text for (text,) in query(daemon.db, "SELECT content FROM messages WHERE role = ? ORDER BY id", role)]


def assert_sound(daemon):
    assert daemon.store()["state"] == "STORE_STATE_OWNED"
    assert daemon.json("sql", "PRAGMA integrity_check") == [{"integrity_check": "ok"}]


@pytest.mark.parametrize("version", VERSIONS)
def test_chat_and_sessions(daemon, version):
    release = hermes(version).bridged()
    assert "echo: hello" in release.chat(daemon.home, "hello").stdout
    assert said(daemon) == ["echo: hello"]
    [(session,)] = query(daemon.db, "SELECT id FROM sessions")
    release.run(daemon.home, "sessions", "rename", session, "Greeting")
    assert "Greeting" in release.run(daemon.home, "sessions", "list").stdout
    assert_sound(daemon)
    assert "bridge_hook_missing" not in daemon.findings()


@pytest.mark.parametrize("version", [slow("0.13.0"), "0.19.0", slow("schema31")])
def test_insights_doctor_and_maintenance_commands(daemon, tmp_path, version):
    release = hermes(version).bridged()
    release.db(
        daemon.home,
        """
        for name in ("one", "two"):
            db.create_session(name, "cli")
            db.append_message(name, "user", "x" * 300_000)
            db.end_session(name, "done")
        """,
    )

    def run(*args, **options):
        return release.run(daemon.home, *args, **options).stdout

    assert re.search(r"Sessions: +2 +Messages: +2", run("insights"))
    assert "(2 sessions" in run("doctor", status=None)
    run("sessions", "export", tmp_path / "out.jsonl")
    assert len((tmp_path / "out.jsonl").read_text().splitlines()) == 2
    run("sessions", "delete", "one", "--yes")
    run("sessions", "prune", "--older-than", "0", "--yes")
    assert query(daemon.db, "SELECT count(*) FROM sessions") == [(0,)]
    if version != "0.13.0":
        run("sessions", "optimize")
        assert query(daemon.db, "PRAGMA freelist_count") == [(0,)]
        # As with stock Hermes, what the deleted messages held in the index has gone too.
        assert query(daemon.db, "SELECT sum(length(block)) < 10000 FROM messages_fts_trigram_data") == [(1,)]
    assert_sound(daemon)


@pytest.mark.parametrize(
    ("version", "server"),
    [
        *(("0.19.0", "gateway"), slow("0.19.0", "serve"), slow("0.19.0", "dashboard")),
        *(slow("schema31", "gateway"), ("schema31", "serve"), slow("schema31", "dashboard")),
    ],
)
def test_servers(daemon, version, server):
    release = hermes(version).bridged()
    outcome = json.loads(release.execute(daemon.home, release.executable, SERVERS, server, model=True).stdout)
    assert "ping over" in outcome["answer"]
    assert not OWNED & set(outcome["writable"])
    assert server == "gateway" or outcome["listed"] == outcome["found"] == 1
    assert [text for text in said(daemon) if "ping over" in text]
    assert_sound(daemon)
    assert "bridge_hook_missing" not in daemon.findings()


def test_hermes_migrates_an_old_store_through_the_bridge(stopped, tmp_path):
    """The same steps give the same schema and the same answers as without the daemon."""
    plain = tmp_path / "plain"
    step = """
        db.create_session({0!r}, "cli")
        db.append_message({0!r}, "user", "searchable 数据库连接 {0}")
        result = [sorted(hit["session_id"] for hit in db.search_messages(text)) for text in ("searchable", "数据库")]
    """
    for home in (stopped.home, plain):
        hermes("0.13.0").db(home, step.format("0.13.0"))
    daemon = stopped.start()
    schema = "SELECT type, name, sql FROM sqlite_master UNION SELECT 'v', version, '' FROM schema_version ORDER BY 1, 2"
    for count, version in enumerate(VERSIONS[1:], 2):
        assert hermes(version).bridged().db(daemon.home, step.format(version)) == 2 * [list(VERSIONS[:count])]
        hermes(version).db(plain, step.format(version))
        assert [row[:2] for row in query(daemon.db, schema)] == [row[:2] for row in query(plain / "state.db", schema)]
        for table in ("sessions", "messages"):
            assert query(daemon.db, f"PRAGMA table_info({table})") == query(
                plain / "state.db", f"PRAGMA table_info({table})"
            )
    assert_sound(daemon)


@pytest.mark.parametrize("version", ["0.19.0", "schema31"])
def test_opening_a_settled_store_writes_nothing(daemon, version):
    release = hermes(version).bridged()
    release.db(daemon.home, "db.create_session('one', 'cli')")
    release.db(daemon.home, "")
    before = [path.read_bytes() for path in (daemon.db, daemon.home / "state.db-wal")]
    assert release.db(daemon.home, "result = len(db.list_sessions_rich())") == 1
    assert [path.read_bytes() for path in (daemon.db, daemon.home / "state.db-wal")] == before


def test_a_new_profile_gets_its_own_store(daemon):
    work = daemon.home / "profiles/work"
    work.mkdir(parents=True)
    code = "db.create_session('at work', 'cli')"
    hermes("schema31").bridged().db(daemon.home, code, env={"HERMES_HOME": work})
    assert query(work / "state.db", "SELECT id FROM sessions") == [("at work",)]
    assert query(daemon.db, "SELECT id FROM sessions") == []
    assert daemon.store("profiles/work/state.db")["state"] == "STORE_STATE_OWNED"
    assert not {"store_started_empty", "store_damaged"} & set(daemon.findings())


def test_hermess_upkeep_is_handed_over_and_costs_nobody_a_turn(daemon, python, tmp_path):
    keeper, writer = python(), python()
    for run in (keeper, writer):
        run("from hermes_state import SessionDB; db = SessionDB(); db.create_session(name := str(os.getpid()), 'cli')")
    keeper("db._conn.execute(\"INSERT INTO messages_fts(messages_fts, rank) VALUES ('automerge', 0)\")")
    keeper("for n in range(12): db.append_message(name, 'user', f'word{n}'); db.search_messages('word')")
    segments = "SELECT count(DISTINCT segid) FROM messages_fts_idx"
    assert query(daemon.db, segments) == [(12,)]

    # Neither needs the write slot, which the other client holds meanwhile, never idle enough to be evicted.
    writer("db._conn.execute('BEGIN IMMEDIATE')")
    writer.begin("while not os.path.exists('go'): db._conn.execute('SELECT 1').fetchall(); time.sleep(0.02)")
    assert keeper("db.optimize_fts(), len(db._conn.execute('PRAGMA wal_checkpoint(TRUNCATE)').fetchone())") == [2, 3]
    (tmp_path / "go").touch()
    writer.result()
    writer("db._conn.commit()")
    wait_for(lambda: query(daemon.db, segments) < [(4,)])

    keeper("db._conn.executescript('CREATE TABLE junk AS SELECT zeroblob(4000000); DROP TABLE junk')")
    writer.begin("[db.append_message(name, 'user', 'meanwhile') for _ in range(50)]")
    keeper("db.vacuum()")
    assert len(set(writer.result())) == 50
    assert query(daemon.db, "PRAGMA page_count")[0][0] < 500
    assert "transaction_evicted" not in daemon.findings()


def test_gateways_of_several_profiles_share_one_room(daemon, python):
    names = ("default", "work", "play")
    homes = [daemon.home, *(daemon.home / "profiles" / name for name in names[1:])]
    for home in homes:
        home.mkdir(parents=True, exist_ok=True)
    gateways = [python("schema31", HERMES_HOME=home) for home in homes]
    for gateway, name in zip(gateways, names, strict=True):
        gateway(f"from gateway import hosted_rooms as rooms; path = rooms.default_db_path(); name = {name!r}")
    members = [{"profile": name, "handle": name} for name in names]
    gateways[0](f"rooms.create_room(path, room_id='r', name='Room', members={members}, authority_gateway_id='g')")
    for gateway in gateways:
        gateway.begin("""[
            rooms.append_event(path, room_id="r", event_id=f"{name}-{n}", kind="message.user", payload={"text": "hi"},
                actor={"kind": "user", "id": name}, authority_gateway_id="g", authority_epoch=1)["seq"]
            for n in range(15)
        ]""")
    assert sorted(seq for gateway in gateways for seq in gateway.result()) == list(range(1, 46))
    assert query(daemon.home / "shared-state.db", "SELECT count(*) FROM hosted_room_events") == [(45,)]
    assert daemon.store("shared-state.db")["state"] == "STORE_STATE_OWNED"
    assert query(daemon.db, "SELECT name FROM sqlite_master WHERE name LIKE 'hosted_room%'") == []
