"""Reported incidents that cut across the daemon's parts."""

import base64
import json
import os
import plistlib
import random
import re
import socket
import sqlite3
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import grpc
import pytest

from harness import BIN, query, wait_for
from harness.daemon import RpcError
from harness.hermes import hermes
from harness.writes import append, contents, create

BALLAST = "CREATE TABLE ballast AS SELECT zeroblob({} << 20)"


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def older_writer(daemon):
    """Start the daemon beside a process that has the write lock until the block ends."""
    create(daemon.start())
    daemon.stop()
    with closing(sqlite3.connect(daemon.db, isolation_level=None)) as conn:
        conn.execute("BEGIN IMMEDIATE")
        daemon.start()
        yield


def metric(daemon, name):
    return float(re.search(rf"^hermesd_{name}(?:{{.*}})? (\S+)$", daemon.ctl("daemon", "metrics").stdout, re.M)[1])


def test_nine_appends_wait_for_an_older_writer_and_land_once_while_a_list_answers(stopped):
    with ThreadPoolExecutor(9) as pool, older_writer(stopped):
        appends = [pool.submit(append, stopped, str(number)) for number in range(9)]
        wait_for(lambda: metric(stopped, "queue_depth") >= 8)
        assert [row["id"] for row in stopped.json("sessions", "list")] == ["s"]
        assert not any(waiting.done() for waiting in appends)
    assert all(waiting.result() for waiting in appends)
    assert sorted(contents(stopped.db)) == list("012345678")


@pytest.mark.slow
def test_a_timeout_blames_the_other_writer_and_only_the_log_and_doctor_name_it(stopped):
    with older_writer(stopped):
        with pytest.raises(RpcError, match="another writer") as refused:
            append(stopped, "too late", timeout=250)
        [holder] = [holder for holder in stopped.json("doctor")["holders"] if holder["kind"] == "outside"]
    assert holder["pid"] == os.getpid()
    assert "write" in holder["locks"] and holder["command"] in stopped.log
    assert holder["command"] not in str(refused.value) and contents(stopped.db) == []


def test_the_fence_outlasts_everything_that_opens_the_file_inside_the_daemon(daemon):
    create(daemon)
    append(daemon, "hello")
    outside = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('BEGIN IMMEDIATE')"
    for command in ("backup create", "doctor --deep", "sessions repair --check-only", "db usage", "db vacuum"):
        daemon.ctl(*command.split())
        attempt = subprocess.run([sys.executable, "-c", outside, daemon.db], capture_output=True, text=True)
        assert "database is locked" in attempt.stderr, command


def test_endless_queries_delay_no_other_call(daemon):
    create(daemon)
    endless = "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n FROM c) SELECT count(*) FROM c, sessions"

    def processor_ticks():
        return sum(map(int, Path(f"/proc/{daemon.pid}/stat").read_text().rsplit(") ", 1)[1].split()[11:13]))

    with ExitStack() as stack:
        slow, idle = [], processor_ticks()
        for _ in range(2):
            slow.append(stack.enter_context(running(daemon.command("sql", endless), env=daemon.env)))
        wait_for(lambda: processor_ticks() > idle + 30)
        append(daemon, "needle")
        assert len(daemon.json("sessions", "search", "needle")) == len(daemon.json("sessions", "list")) == 1
        daemon.ctl("status")
        assert [process.poll() for process in slow] == [None, None]


def test_a_start_after_a_crash_does_not_read_the_store(daemon):
    create(daemon)
    daemon.stop()
    with closing(sqlite3.connect(daemon.db)) as conn:
        conn.execute(BALLAST.format(64))
    append(daemon.start(), "before the crash")
    daemon.kill()
    append(daemon.start(), "after it")
    assert int(re.search(r"rchar: (\d+)", Path(f"/proc/{daemon.pid}/io").read_text())[1]) < 16 << 20
    assert contents(daemon.db) == ["before the crash", "after it"]


def test_the_wal_is_small_again_after_a_vacuum(daemon):
    daemon.ctl("sql", "--write", BALLAST.format(20))
    result = daemon.json("db", "vacuum")
    wait_for(lambda: daemon.store()["wal_bytes"] < 10 << 20)
    assert result["bytes_after"] == pytest.approx(daemon.db.stat().st_size, abs=1 << 20)


def test_a_pinned_wal_of_middling_size_is_only_information(daemon):
    create(daemon)
    with closing(sqlite3.connect(f"{daemon.db.as_uri()}?mode=ro", uri=True)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM sessions").fetchall()
        daemon.ctl("sql", "--write", BALLAST.format(12))
        found = {finding["id"]: finding["severity"] for finding in daemon.json("doctor")["findings"]}
    assert found["wal_large"] == "info"


def test_the_daemons_pid_recycled_after_a_power_cut_gets_no_signal(daemon, home):
    daemon.kill()
    owner = home / "hermesd/owner.json"
    with running(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as stranger:
        owner.write_text(json.dumps({**json.loads(owner.read_text()), "pid": stranger.pid}))
        said = daemon.ctl("status", status=3)
        assert "not running" in said.stdout + said.stderr
        daemon.ctl("daemon", "stop", status=None)
        assert daemon.start().json("daemon", "status")["pid"] == daemon.pid
        assert stranger.communicate(b"alive", timeout=60)[0] == b"alive" and stranger.returncode == 0


def test_a_socket_that_took_the_place_of_the_daemons_is_left_alone(stopped, tmp_path_factory):
    folder = tmp_path_factory.mktemp("s")
    daemon = stopped.start("--socket", folder / "d.sock")
    with socket.socket(socket.AF_UNIX) as successor:
        successor.bind(str(folder / "new"))
        successor.listen()
        inode = (folder / "new").stat().st_ino
        (folder / "new").replace(daemon.socket)
        daemon.process.wait(60)
        assert daemon.socket.stat().st_ino == inode and "another program is listening" in daemon.log


def record_setup(home, **fields):
    (home / "hermesd").mkdir(exist_ok=True)
    (home / "hermesd/setup.json").write_text(json.dumps({"root": str(home), **fields}))


def test_a_launchd_agent_that_names_the_old_path_is_stale(stopped, home, tmp_path):
    agent = tmp_path / "hermesd.plist"
    record_setup(home, service="launchd", hermesd=str(BIN / "hermesd"), definition=str(agent))
    for program, stale in ((BIN / "hermesd", False), (tmp_path / "old/hermesd", True)):
        agent.write_bytes(plistlib.dumps({"ProgramArguments": [str(program)]}))
        stopped.start()
        wait_for(lambda stale=stale: ("service_stale" in stopped.ctl("status").stdout) == stale)
        stopped.stop()


def test_a_restart_that_brings_no_daemon_back_is_a_failure(daemon, home, tmp_path):
    record_setup(home, service="on-demand", hermesd=str(tmp_path / "moved/hermesd"))
    failed = daemon.ctl("daemon", "restart", status=None)
    assert failed.returncode != 0 and failed.stdout == "" and "moved/hermesd" in failed.stderr


def test_a_daemon_of_another_version_can_be_stopped(stopped, tmp_path_factory):
    path, stops = tmp_path_factory.mktemp("s") / "old.sock", []
    version_0_0_1 = b"\x0a\x07\x0a\x050.0.1"
    methods = {"GetDaemon": lambda *_: version_0_0_1, "StopDaemon": lambda request, _: stops.append(request) or b""}
    handlers = {name: grpc.unary_unary_rpc_method_handler(method) for name, method in methods.items()}
    old = grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("hermes.v1.Daemon", handlers)])
    old.add_insecure_port(f"unix:{path}")
    old.start()
    try:
        stopped.ctl("--socket", path, "daemon", "stop")
    finally:
        old.stop(None)
    assert len(stops) == 1


@pytest.mark.slow
def test_hundreds_of_pictures_read_back_exactly_and_stay_out_of_the_index(daemon):
    def picture(number):
        url = "data:image/png;base64," + base64.b64encode(random.Random(number).randbytes(6400 * number)).decode()
        return [{"type": "text", "text": "see this"}, {"type": "image_url", "image_url": {"url": url}}]

    create(daemon)
    for number in range(1, 201):
        message = {"role": "user", "content_json": json.dumps(picture(number))}
        daemon.rpc("Sessions/AppendMessages", session_id="s", messages=[message])
    for number in range(1, 201):
        [message] = daemon.rpc("Sessions/ListMessages", session_id="s", after_id=number - 1, limit=1)["messages"]
        assert json.loads(message["content_json"]) == picture(number)
    assert query(daemon.db, "SELECT total(length(block)) FROM messages_fts_trigram_data")[0][0] < 1 << 20
    assert daemon.json("doctor", "--deep")["findings"] == []


def test_every_database_is_private_under_umask_022_in_an_open_home(stopped, home):
    (home / "profiles/work").mkdir(parents=True)
    home.chmod(0o755)
    daemon = stopped.start(prefix=["sh", "-c", 'umask 022; exec "$@"', "sh"])
    create(daemon, profile="work")
    daemon.ctl("backup", "create")
    daemon.ctl("db", "vacuum")
    files = [*home.rglob("*.db*"), *home.rglob("*.tar.zst")]
    assert len(files) >= 7 and {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}


def test_a_search_that_names_a_profile_gets_that_profiles_messages(daemon, home):
    (home / "profiles/work").mkdir(parents=True)
    for profile in ("default", "work"):
        create(daemon, profile, profile=profile)
        append(daemon, "needle", session=profile, profile=profile)
    for profile in ("work", "default"):
        assert [hit["session_id"] for hit in daemon.json("-p", profile, "sessions", "search", "needle")] == [profile]


@pytest.mark.parametrize("version", ["0.19.0", "schema31"])
def test_a_compaction_that_fails_leaves_nothing_however_often_it_is_sent(daemon, version):
    code = """
        db.create_session("s", "cli")
        for text in ("one", "two", "three"):
            db.append_message("s", "user", text)
        db._conn.execute('''CREATE TRIGGER refuse BEFORE UPDATE OF message_count ON sessions
                            BEGIN SELECT RAISE(ABORT, 'refused at the last step'); END''')
        result = []
        for attempt in range(4):
            if attempt == 3:
                db._conn.execute("DROP TRIGGER refuse")
            try:
                db.archive_and_compact("s", [{"role": "user", "content": text} for text in ("summary", "three")])
                outcome = "done"
            except Exception as error:
                outcome = str(error)
            rows = db._conn.execute("SELECT count(*), sum(active) FROM messages").fetchone()
            result.append([outcome, *rows])
    """
    outcomes = hermes(version).bridged().db(daemon.home, code)
    assert outcomes == [["refused at the last step", 3, 3]] * 3 + [["done", 5, 2]]
    assert query(daemon.db, "SELECT message_count FROM sessions") == [(2,)]
