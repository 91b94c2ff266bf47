"""A Hermes without the bridge is let in until it ends. Nothing else is."""

import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from harness import is_fenced, needs, query, wait_for
from harness.hermes import USUALLY_ONE_VERSION, hermes
from harness.install import SAVE, Machine
from harness.writes import Writers, check_store, create, set_journal_mode

INSERT = "INSERT INTO state_meta VALUES (hex(randomblob(8)), 'outside')"

# Runs each line of its input on a connection, which `close` closes, and answers with a line.
SHELL = """
import sqlite3, sys
conn = None
for line in sys.stdin:
    try:
        conn = conn or sqlite3.connect(sys.argv[-1], timeout=float(sys.argv[-2]), isolation_level=None)
        if line == "close\\n":
            conn = conn.close()
        print(conn and conn.execute(line).fetchall(), flush=True)
    except sqlite3.Error as error:
        print(error, flush=True)
"""


@contextmanager
def shell(database, *python_arguments, patience=60):
    """Yields a function that runs a statement in another process."""
    command = [sys.executable, *python_arguments, str(patience), database]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def run(statement):
            print(statement, file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        run.pid = process.pid
        yield run


def launched_like_hermes(database, **options):
    """Started as Hermes's own launcher starts it, but writing what the test says."""
    return shell(database, "-I", "-c", f"if False:\n    import hermes_bootstrap\n{SHELL}", **options)


def await_state(daemon, state, name="state.db"):
    wait_for(lambda: (daemon.store(name) or {}).get("state") == f"STORE_STATE_{state}")


@pytest.mark.parametrize("version", USUALLY_ONE_VERSION)
def test_an_unbridged_hermes_keeps_its_turn(daemon, version):
    # Stock 0.22.2 can crash as it exits, while its thread for titles is still at work.
    assert "echo: remember" in hermes(version).chat(daemon.home, "remember the lantern", status=None).stdout
    saved = query(daemon.db, "SELECT role, content FROM messages ORDER BY id")
    assert [role for role, _ in saved] == ["user", "assistant"] and "remember the lantern" in saved[0][1]
    assert "is a Hermes without the bridge" in daemon.log
    await_state(daemon, "OWNED")
    assert is_fenced(daemon.db)
    assert daemon.json("sessions", "search", "lantern")


def test_its_environment_is_bridged_for_next_time(home, tmp_path):
    with Machine(home) as machine:
        machine.install_hermes()
        machine.ctl("setup")
        later = machine.install_hermes(tmp_path / "later")
        # Hermes 0.19 loads no plugin for this, so the loader in the home does not reach it.
        launcher = f"if False:\n    import hermes_bootstrap\n{SAVE}"
        assert "hermesd" not in later.python(home, launcher, "first")
        wait_for((later.site_packages / "hermesd.pth").exists)
        assert machine.save(later, "second") and machine.sessions() >= {"first", "second"}


@pytest.mark.parametrize("mode", ["wal", "delete"])
def test_the_store_is_shared_until_that_process_ends_and_clients_lose_nothing(stopped, mode):
    set_journal_mode(stopped, mode)
    daemon = stopped.start()
    with Writers(daemon, pause=0.02) as writers, shell(daemon.db, "-c", SHELL, patience=0) as script:
        with launched_like_hermes(daemon.db) as unbridged:
            for _ in range(10):
                writers.wait_for_more(2)
                assert (unbridged(INSERT), unbridged("close")) == ("[]", "None")
            assert f"pid {unbridged.pid}" in daemon.findings()["store_shared"]["message"]
            script("SELECT count(*) FROM sessions")
        # The script has the file open, which keeps nothing shared.
        await_state(daemon, "OWNED")
        assert script(INSERT) == "database is locked"
        writers.wait_for_more(2)
    assert not writers.errors and "store_shared" not in daemon.findings()
    assert query(daemon.db, "SELECT count(*) FROM state_meta WHERE value = 'outside'") == [(10,)]
    check_store(daemon.db, writers.acknowledged)


def test_only_the_daemon_checkpoints_a_shared_store(daemon):
    wal = daemon.db.with_name("state.db-wal")
    inode = wal.stat().st_ino
    assert daemon.json("sessions", "list") == []
    with launched_like_hermes(daemon.db) as unbridged:
        assert unbridged("INSERT INTO sessions (id, source, started_at) VALUES ('s', 'cli', 1e9)") == "[]"
        wait_for(lambda: daemon.json("sessions", "list"))
        before = daemon.db.read_bytes()
        assert unbridged("PRAGMA wal_checkpoint(TRUNCATE)") == "[(1, -1, -1)]"
        unbridged("PRAGMA busy_timeout = 0")
        assert unbridged("PRAGMA journal_mode = DELETE") == "database is locked"
        unbridged("close")
        assert (daemon.db.read_bytes(), wal.stat().st_ino) == (before, inode)

        assert unbridged("UPDATE sessions SET system_prompt = hex(randomblob(6000000))") == "[]"
        wait_for(lambda: daemon.db.stat().st_size > 12_000_000)
        assert daemon.store()["state"] == "STORE_STATE_SHARED"


@pytest.mark.slow
def test_a_write_that_gives_up_behind_that_hermes_is_remembered(daemon):
    with launched_like_hermes(daemon.db) as unbridged:
        assert unbridged("BEGIN IMMEDIATE") == "[]"
        with pytest.raises(AssertionError, match="database is locked"):
            hermes().bridged().python(
                daemon.home, f'import sqlite3; sqlite3.connect("{daemon.db}").execute("{INSERT}")'
            )
    assert "waiting too long" in daemon.restart().findings()["writes_failed"]["message"]


def test_each_store_of_a_profile_lets_hermes_in_by_itself(stopped, home):
    ledger = home / "profiles/work/cron/executions.db"
    ledger.parent.mkdir(parents=True)
    (ledger.parents[1] / "config.yaml").touch()
    with closing(sqlite3.connect(ledger)) as conn:
        conn.execute("PRAGMA journal_mode = WAL")
    daemon = stopped.start()
    assert is_fenced(ledger)
    with launched_like_hermes(ledger) as unbridged:
        assert unbridged("CREATE TABLE mine (a)") == "[]"
        assert is_fenced(daemon.db)
    await_state(daemon, "OWNED", "profiles/work/cron/executions.db")


def test_a_script_with_hermes_in_its_name_is_refused_and_that_is_remembered(daemon, tmp_path):
    script = tmp_path / "hermes_cli/hermes"
    script.parent.mkdir()
    script.write_text(SHELL)
    with shell(daemon.db, script, "hermes", "-m", "hermes_cli.main", patience=4) as run:
        assert run(INSERT) == "database is locked"
    assert "store_shared" not in daemon.log
    assert f"pid {run.pid}" in daemon.restart().findings()["writes_refused"]["message"]


@needs("sqlite3")
def test_a_reader_that_opens_for_writing_leaves_no_finding(daemon):
    create(daemon)
    slow = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 3000000) SELECT count(*) FROM n"
    with subprocess.Popen(["sqlite3", daemon.db], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as reader:
        print("SELECT id FROM sessions;", file=reader.stdin, flush=True)
        wait_for(lambda: "outside_writer" in daemon.findings())
        assert reader.communicate(f"{slow};\n.shell sleep 1.5\n")[0].split() == ["s", "3000000"]
    wait_for(lambda: "outside_writer" not in daemon.findings())
    assert "writes_refused" not in daemon.findings()


def test_a_setting_turns_it_off_and_the_refusal_is_remembered(daemon):
    with launched_like_hermes(daemon.db) as unbridged:
        assert unbridged(INSERT) == "[]"
        (daemon.home / "hermesd/config.toml").write_text("[fence]\nadmit_unbridged_hermes = false\n")
        daemon.ctl("daemon", "reload")
        await_state(daemon, "OWNED")
        unbridged("PRAGMA busy_timeout = 0")
        assert unbridged(INSERT) == "database is locked"
        assert "Not healthy" in daemon.ctl("doctor", status=1).stdout
    message = daemon.restart().findings()["turns_refused"]["message"]
    assert f"pid {unbridged.pid}" in message and "was not let in" in message
    daemon.ctl("dismiss", "turns_refused")
    assert "turns_refused" not in daemon.findings()
