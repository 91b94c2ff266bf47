"""The bridge behaves as `sqlite3` does."""

import json
import os
from pathlib import Path

import pytest

from harness import query, wait_for
from harness.hermes import hermes

DIFFERENTIAL = Path(__file__).with_name("differential.py")


@pytest.mark.parametrize(
    ("first", "seeds"), [(0, 12), pytest.param(int(os.environ.get("SEED", 100)), 400, marks=pytest.mark.slow)]
)
def test_random_calls_give_what_sqlite3_gives(daemon, tmp_path, first, seeds):
    release = hermes().bridged()
    done = release.execute(daemon.home, release.executable, DIFFERENTIAL, daemon.db, tmp_path, first, seeds, 250)
    outcomes = json.loads(done.stdout)
    assert outcomes["ok"] > seeds * 100
    assert min(outcomes[name] for name in ("IntegrityError", "OperationalError", "ProgrammingError")) > seeds


def test_only_writable_opens_of_owned_databases_go_to_the_daemon(daemon, python, tmp_path):
    home = daemon.home
    (home / "profiles/work").mkdir(parents=True)
    (home / "profiles/Not A Profile").mkdir()
    (home / "kanban/boards/ops").mkdir(parents=True)
    (tmp_path / "elsewhere").mkdir()
    (home / "profiles/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "alias.db").symlink_to(daemon.db)
    (tmp_path / "never-set-up").mkdir()
    owned = [
        *("state.db", "shared-state.db", "cron/executions.db", "profiles/work/state.db", "profiles/../state.db"),
        *("profiles/work/cron/executions.db", "profiles/linked/state.db", "../elsewhere/state.db", "../alias.db"),
        *("kanban.db", "kanban/boards/ops/kanban.db", "cron/notepad.db"),
    ]
    others = ["projects.db", "executions.db", "profiles/work/shared-state.db", "profiles/Not A Profile/state.db"]
    run = python()
    run("def bridged(*args, **kwargs): return hasattr(sqlite3.connect(*args, **kwargs), '_bridge')")
    assert [name for name in owned + others if run(f"bridged(HOME + '/{name}')")] == owned
    assert not run("bridged(HOME + '/../never-set-up/state.db') or bridged(':memory:') or bridged('')")
    assert run("os.chdir(HOME) or bridged('state.db') and bridged(database=STATE.encode())")
    assert run("bridged(f'file://localhost{HOME}/st%61te.db?mode=rwc', uri=True)")
    assert not run("bridged(f'file:{STATE}?cache=private&mode=ro', uri=True)")


def test_a_home_whose_daemon_has_gone_and_was_never_set_up_passes_through(daemon, python):
    daemon.kill()
    python()("db = sqlite3.connect(STATE); db.executescript('CREATE TABLE direct(a)')")
    assert query(daemon.db, "SELECT count(*) FROM direct") == [(0,)]


def test_a_python_that_opens_no_database_loads_almost_nothing(home):
    code = "import sys, sqlite3; print(sorted(name for name in sys.modules if name.startswith(('hermesd', 'typing'))))"
    assert hermes().bridged().python(home, code).strip() == "['hermesd', 'hermesd._boot']"


def test_the_hook_works_when_its_environment_is_added_late(daemon):
    release = hermes().bridged()
    code = f"""if True:
        import os, site, sqlite3
        for _ in range(2):
            site.addsitedir({str(release.site_packages)!r})
        print(hasattr(sqlite3.connect({str(daemon.db)!r}), "_bridge"))"""
    assert release.execute(daemon.home, release.executable, "-S", "-c", code).stdout.strip() == "True"


def test_threads(daemon, python):
    run = python()
    run("""
        from concurrent.futures import ThreadPoolExecutor
        own, shared = sqlite3.connect(SHARED), sqlite3.connect(SHARED, check_same_thread=False, isolation_level=None)
        own.execute("CREATE TABLE t(n)")
        def insert(n):
            return shared.execute("INSERT INTO t VALUES (?) RETURNING n", (n,)).fetchone()[0]
        pool = ThreadPoolExecutor(8)
    """)
    assert run("list(pool.map(insert, range(200)))") == list(range(200))
    error = run.fails("pool.submit(own.execute, 'SELECT 1').result()")
    assert error.startswith("ProgrammingError: SQLite objects created in a thread can only be used in that same thread")


def test_a_forked_child_gets_its_own_connection_and_leaves_the_parents_transaction(daemon, python):
    run = python()
    run("""
        idle, db = sqlite3.connect(STATE), sqlite3.connect(SHARED)
        db.execute("CREATE TABLE t(who)")
        db.execute("INSERT INTO t VALUES ('parent')")
        if (pid := os.fork()) == 0:
            try:
                db.commit()
            except sqlite3.OperationalError:
                with idle:
                    idle.execute("INSERT INTO state_meta VALUES ('who', 'child')")
                db.close()
                del db, idle
                os._exit(7)
            os._exit(1)
    """)
    assert run("os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])") == 7
    run("db.commit()")
    assert query(daemon.home / "shared-state.db", "SELECT * FROM t") == [("parent",)]
    assert run("idle.execute(\"SELECT value FROM state_meta WHERE key = 'who'\").fetchall()") == [["child"]]


def test_closing_rolls_back_even_if_a_forked_child_keeps_the_socket(daemon, python):
    run = python()
    run("""
        db = sqlite3.connect(STATE)
        db.execute("INSERT INTO state_meta VALUES ('dropped', '')")
        hold, release = os.pipe()
        if os.fork() == 0:
            os.close(release)
            os.read(hold, 1)
            os._exit(0)
        del db
    """)
    daemon.ctl("sql", "--write", "INSERT INTO state_meta VALUES ('dropped', 'free again')")
    assert "transaction_evicted" not in daemon.findings()


def test_large_values_and_long_results(daemon, python):
    run = python()
    run("""
        db = sqlite3.connect(SHARED)
        db.execute("CREATE TABLE t(n, text)")
        db.executemany("INSERT INTO t VALUES (?, ?)", [(n, "é" * 2500) for n in range(2500)])
        db.commit()
        big = "\\0json:" + "x" * 20_000_000
        endless = "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c) SELECT n, zeroblob(9999) FROM c"
    """)
    assert run("db.execute('SELECT ?', (big,)).fetchone() == (big,)")
    assert run("[n for n, _ in db.execute('SELECT * FROM t')]") == list(range(2500))
    assert run("db.execute(endless).fetchmany(1000)[-1][0]") == 1000
    assert run.fails("db.execute('SELECT ?', (bytes(170 << 20),))").startswith("DataError: string or blob too big")

    # A cursor that is dropped half read lets go of its snapshot.
    run("db.execute('SELECT * FROM t').fetchone()")
    daemon.ctl("sql", "--database", "shared", "--write", "DELETE FROM t")
    assert run("db.execute('SELECT count(*) FROM t').fetchone()") == [0]


def test_a_statement_can_be_interrupted(daemon, python):
    run = python()
    run("""
        db = sqlite3.connect(STATE)
        forever = "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n FROM c) SELECT count(*) FROM c"
        deadline = time.monotonic() + 0.1
        db.set_progress_handler(lambda: time.monotonic() > deadline, 1000)
    """)
    assert run.fails("db.execute(forever)") == "OperationalError: interrupted"
    run("""
        db.set_progress_handler(None, 0)
        done = threading.Event()
        def keep_interrupting():
            while not done.wait(0.2):
                db.interrupt()
        interrupter = threading.Thread(target=keep_interrupting)
    """)
    assert run.fails("interrupter.start(); db.execute(forever)") == "OperationalError: interrupted"
    run("done.set(); interrupter.join()")
    run("signal.signal(signal.SIGALRM, signal.default_int_handler)")
    assert run.fails("signal.setitimer(signal.ITIMER_REAL, 0.2); db.execute(forever)").startswith("KeyboardInterrupt")
    assert run("db.execute('SELECT 1').fetchone()") == [1]


def test_what_needs_this_process_is_read_locally(daemon, python, tmp_path):
    run = python()
    run("""
        db, traced = sqlite3.connect(SHARED), []
        db.set_trace_callback(traced.append)
        db.execute("CREATE TABLE t(n)")
        with db:
            db.execute("INSERT INTO t VALUES (?)", (21,))
        db.create_function("twice", 1, lambda n: 2 * n)
        db.execute("VACUUM INTO ?", ("vacuumed.db",))
        db.backup(copy := sqlite3.connect("copied.db"))
        copy.close()
    """)
    assert run("traced") == ["CREATE TABLE t(n)", "BEGIN ", "INSERT INTO t VALUES (21)", "COMMIT"]
    assert run("db.execute('SELECT twice(n), ? FROM t', ('é',)).fetchall()") == [[42, "é"]]
    assert (
        query(tmp_path / "vacuumed.db", "SELECT * FROM t")
        == query(tmp_path / "copied.db", "SELECT * FROM t")
        == [(21,)]
    )
    assert run.fails("db.execute('UPDATE t SET n = twice(n)')").startswith("NotSupportedError")
    # A restore through the backup API must not seem to have worked.
    assert run.fails("sqlite3.connect('copied.db').backup(db)").startswith("ProgrammingError")


def test_pragmas_that_would_endanger_the_store_are_answered_or_refused(daemon, python):
    run = python()
    run("db = sqlite3.connect(STATE); one = lambda sql: db.execute(sql).fetchone()")
    assert run("one('PRAGMA journal_mode = DELETE')") == run("one('pragma \"main\".JOURNAL_MODE(off)')") == ["wal"]
    assert run("one('PRAGMA synchronous = OFF'), one('PRAGMA synchronous')") == [None, [2]]
    assert run("one('PRAGMA locking_mode = EXCLUSIVE')") == ["normal"]
    assert run("one('PRAGMA database_list')") == [0, "main", str(daemon.db)]
    assert len(run("one('PRAGMA wal_checkpoint(TRUNCATE)')")) == 3
    for sql in (
        "PRAGMA writable_schema = ON",
        "PRAGMA schema_version = 1",
        "ATTACH 'x' AS x",
        "ATTACH 'x' || 'y' AS x",
    ):
        assert run.fails(f"one({sql!r})").startswith("OperationalError: hermesd does not allow")
        assert run.fails(f"db.executescript({sql!r})").startswith("OperationalError: hermesd does not allow")
    assert "not authorized" in run.fails("one('SELECT load_extension(\"libm.so.6\")')")
    assert daemon.store()["journal_mode"] == "wal"


def test_only_committed_changes_reach_the_feed(daemon, python):
    events = daemon.rpc("Watch/WatchChanges")
    next(events)
    run = python()
    run("""
        db = sqlite3.connect(STATE, isolation_level=None)
        add = "INSERT INTO sessions(id, source, started_at) VALUES ('{}', 'cli', 1)".format
        db.executescript(f"BEGIN; {add('undone')}; ROLLBACK; SAVEPOINT a; {add('kept')}; SAVEPOINT b; {add('gone')}")
        db.execute("ROLLBACK TO b")
    """)
    run.fails("db.execute(add('failed') + \", ('kept', 'cli', 1)\")")
    run("db.execute('RELEASE a'); db.execute(add('last'))")
    seen = []
    wait_for(lambda: seen.append(str(next(events))) or "last" in seen[-1])
    assert [name for name in ("undone", "kept", "gone", "failed") if name in "".join(seen)] == ["kept"]
