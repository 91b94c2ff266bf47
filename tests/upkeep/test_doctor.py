import json
import re
import shlex

import pytest
from upkeep_stores import MESSAGES, append, appending, assert_whole, count, edit, findings, holding, rebuilding, smash

from harness import wait_for
from harness.daemon import RpcError
from harness.hermes import hermes

SNAPSHOT = ("BEGIN", "SELECT count(*) FROM messages")


def paste(daemon, finding):
    """Run the command in a finding's remedy."""
    program, *args = shlex.split(re.search(r"`(hermesctl .*)`", finding["remedy"])[1])
    return daemon.ctl(*args).stdout


@pytest.mark.parametrize("version", ["0.19.0", "schema31"])
def test_a_healthy_store_gets_no_warning_and_no_write(store, version):
    daemon = store(version).start()
    before = daemon.db.read_bytes()
    assert re.search(r"state\.db: WAL journal mode \(\d+\.\d MB\)", daemon.ctl("doctor").stdout)
    report = daemon.json("doctor", "--deep", "--fix")
    assert report["healthy"] and report["fixes"] == []
    assert report["findings"] == []
    topics = {"database", "disk", "structure", "search", "rows", "retention", "backups", "bridge", "service", "cron"}
    assert {check["topic"] for check in report["checks"]} >= topics
    assert daemon.db.read_bytes() == before and daemon.store()["wal_bytes"] == 0


def test_holders_are_named_with_their_locks_and_transactions(store):
    daemon, bridged = store().start(), hermes().bridged()
    through_daemon = {"mode": "rw", "python": bridged.executable, "env": bridged.env(daemon.home)}
    with holding(daemon.db, *SNAPSHOT) as reader, holding(daemon.db, "BEGIN IMMEDIATE", **through_daemon) as client:
        holders = {holder["pid"]: holder for holder in daemon.json("doctor")["holders"]}
    assert holders[daemon.pid]["kind"] == "daemon"
    assert holders[reader]["kind"] == "outside" and "holder.py" in holders[reader]["command"]
    assert any(lock.startswith("read") for lock in holders[reader]["locks"])
    assert holders[client]["kind"] == "client" and holders[client]["locks"] == ["write"]
    assert holders[client]["transaction_seconds"] > 0


def test_with_the_daemon_down_it_says_so_and_opens_nothing(store):
    daemon = store()
    assert "daemon_down" in findings(daemon.json("doctor", "--fix", "--deep", status=3))
    assert [path.name for path in daemon.home.iterdir()] == ["state.db"]
    with holding(daemon.db, "BEGIN IMMEDIATE", mode="rw") as writer:
        [holder] = daemon.json("doctor", status=3)["holders"]
        assert f"pid {writer}" in daemon.ctl("dump").stdout
    assert holder["pid"] == writer and "write" in holder["locks"]


def test_a_large_wal_names_what_pins_it_and_shrinks_when_that_ends(store):
    daemon = store().start()
    append(daemon)
    with holding(daemon.db, *SNAPSHOT) as reader:
        daemon.ctl("sql", "--write", "CREATE TABLE ballast AS SELECT zeroblob(55 << 20)")
        report = daemon.json("doctor", "--fix")
        finding = findings(report)["wal_large"]
        assert finding["severity"] == "warning" and f"pid {reader}" in finding["message"]
        assert "--fix" not in finding["remedy"] and not report["fixes"][0]["done"]
        blocked = daemon.json("db", "checkpoint", status=1)
        assert blocked["outcome"] == "blocked" and f"pid {reader}" in blocked["reason"]
    wait_for(lambda: daemon.store()["wal_bytes"] < 10 << 20)


def test_doctor_and_checkpoints_never_disturb_a_writer(store):
    daemon = store().start()
    wal = daemon.home / "state.db-wal"
    with appending(daemon):
        inode = wal.stat().st_ino
        for round in range(50):
            [*_, last] = daemon.rpc("Doctor/RunDoctor", fix=round % 2 == 0, deep=round == 25)
            assert last["diagnosis"]["healthy"], last
            daemon.rpc("Maintenance/CheckpointDatabase")
        assert wal.stat().st_ino == inode
    assert_whole(daemon)


def test_junk_in_the_messages_table_is_transcript_damage_and_stops_writes(store):
    daemon = store()
    smash(daemon.db, "messages")
    before = daemon.db.read_bytes()
    daemon.start()
    for _ in range(2):
        with pytest.raises(RpcError, match="transcript damage") as refused:
            append(daemon)
        assert refused.value.reason == "STORE_DAMAGED"
    report = daemon.json("doctor", "--fix", status=1)
    assert "transcript_damage" in findings(report) and "fts_index" not in findings(report)
    for command in (("db", "vacuum"), ("sessions", "optimize", "--rebuild")):
        assert "sessions repair" in daemon.ctl(*command, status=1).stderr
    daemon.stop()
    assert daemon.db.read_bytes() == before


@pytest.mark.parametrize(
    "version, table", [("0.19.0", "messages_fts_data"), ("schema31", "messages_fts_trigram_config")]
)
def test_junk_in_the_search_index_is_index_damage_and_the_remedy_cures_it(store, version, table):
    daemon = store(version)
    smash(daemon.db, table)
    found = findings(daemon.start().json("doctor", status=1))
    assert "transcripts are intact" in found["fts_index"]["message"] and "transcript_damage" not in found
    assert "is being rebuilt" in daemon.log
    assert "Healthy" in paste(daemon, found["fts_index"])
    assert_whole(daemon)


@pytest.mark.parametrize("version", ["0.19.0", "schema31"])
def test_a_write_that_meets_a_damaged_index_is_saved_and_starts_the_rebuild(store, version):
    daemon = store(version)
    smash(daemon.db, "messages_fts_trigram_data")
    with appending(daemon.start()):
        assert "transcripts are intact" in daemon.log
        wait_for(lambda: "fts_index" not in daemon.findings() and not rebuilding(daemon.db))
    assert_whole(daemon)


def test_hermes_keeps_its_turn_when_the_index_is_damaged(store):
    daemon = store()
    edit(daemon.db, "UPDATE messages_fts_data SET block = x'ffffffffffffffffff' WHERE id = 10")
    hermes().bridged().db(daemon.start().home, "db.append_message('s0', 'user', 'needle from Hermes')")
    assert count(daemon.db, "messages") == MESSAGES + 1
    wait_for(lambda: not rebuilding(daemon.db))
    assert_whole(daemon)


def test_a_deep_check_sees_messages_missing_from_a_sound_index(store):
    daemon = store()
    edit(daemon.db, "DELETE FROM messages_fts WHERE rowid < 4")
    assert (
        "3 messages are missing" in findings(daemon.start().json("doctor", "--deep", status=1))["fts_index"]["message"]
    )


def test_a_picture_that_hermes_indexed_is_no_alarm_and_hides_no_damage(store):
    daemon = store()
    hermes().db(daemon.home, "db.append_message('s0', 'user', [{'type': 'text', 'text': 'a picture'}])")
    assert daemon.start().json("doctor", "--deep")["findings"] == []
    daemon.stop()
    edit(daemon.db, "UPDATE messages_fts_trigram_docsize SET sz = x'07' WHERE id = 1")
    assert "fts_index" in findings(daemon.start().json("doctor", "--deep", status=1))


@pytest.mark.parametrize("version", ["0.13.0", "0.19.0", "schema31"])
def test_messages_that_hermes_indexed_up_to_a_nul_can_be_edited_and_deleted(store, version):
    daemon = store(version)
    write = """
        for session in ('s0', 's2', 's4', 's6'):
            db.append_message(session, 'user', [{'type': 'text', 'text': 'needle in a picture'}])
            db.append_message(session, 'user', 'a needle before the \\0 and words after it')
    """
    hermes(version).db(daemon.home, write)
    daemon.start().ctl("sessions", "delete", "s0", "--yes")
    daemon.ctl("sessions", "prune", "--older-than", "55", "--yes")
    hermes(version).bridged().db(daemon.home, "db.delete_session('s2')")
    daemon.ctl("sql", "--write", "UPDATE messages SET content = 'needle' WHERE session_id = 's4'")
    assert "fts_index" not in findings(daemon.json("doctor", "--deep", status=None))
    assert "rebuil" not in daemon.log
    assert_whole(daemon)


def test_bad_rows_and_leftovers_are_named_with_remedies_that_run(store):
    daemon = store()
    edit(
        daemon.db,
        """
        INSERT INTO sessions (id, source, started_at, model_config) VALUES ('-a'' $(b)', 'cli', 'yesterday', '{oops');
        UPDATE sessions SET system_prompt = CAST(x'61e4b8' AS TEXT) WHERE id = 's2';
        UPDATE messages SET timestamp = 1e250 WHERE id = 7;
        UPDATE sessions SET ended_at = NULL WHERE id IN ('s3', 's4');
        DELETE FROM sessions WHERE id = 's11';
        """,
    )
    found = findings(daemon.start().json("doctor", "--deep", status=1))
    for cell in ("started_at of session -a'", "model_config of", "system_prompt of session s2", "of message 7 in"):
        assert cell in found["bad_rows"]["message"]
    assert "replaced bad values (4)" in paste(daemon, found["bad_rows"])
    assert "s11" in paste(daemon, found["orphan_messages"])
    abandoned = found["abandoned_sessions"]
    listed = re.findall(r"^s\d+\b", paste(daemon, abandoned), re.MULTILINE)
    assert "s3" in listed and abandoned["message"].endswith(f"({len(listed)})")


def test_a_remedy_names_the_home_and_profile_that_the_shell_would_not_pick(store, tmp_path):
    daemon = store()
    edit(daemon.db, "DELETE FROM sessions WHERE id = 's11'")
    (daemon.home / "profiles/work").mkdir(parents=True)
    (daemon.home / "active_profile").write_text("work\n")
    daemon.start().env["HERMES_HOME"] = str(tmp_path / "elsewhere")
    found = findings(daemon.json("--home", daemon.home, "-p", "default", "doctor"))
    assert "s11" in paste(daemon, found["orphan_messages"])


def test_dump_holds_no_colour_secret_or_content(store):
    daemon = store()
    (daemon.home / "config.yaml").write_text("model:\n  api_key: sk-hunter2\n")
    (daemon.home / ".env").write_text("TOKEN=sk-hunter2\n")
    job = {"id": "0123456789ab", "name": "needle", "prompt": "needle", "schedule": {"kind": "cron", "expr": "never"}}
    (daemon.home / "cron").mkdir()
    (daemon.home / "cron/jobs.json").write_text(json.dumps({"jobs": [job]}))
    daemon.start(TOKEN="sk-hunter2")
    with holding(daemon.db, *SNAPSHOT, mode="rw", argv=["sk-hunter2"]):
        wait_for(lambda: "outside_writer" in daemon.findings())
        for form in ([], ["--json"]):
            text = daemon.ctl(*form, "dump", env={"CLICOLOR_FORCE": "1"}).stdout
            assert "WAL journal mode" in text and "holder.py" in text
            assert not re.search("\x1b|hunter2|needle", text)


def test_metrics_count_what_happened(store):
    daemon = store().start()
    for _ in range(5):
        append(daemon)
    lines = daemon.ctl("daemon", "metrics").stdout.splitlines()
    value = {name: float(number) for name, number in (line.split(" ") for line in lines if not line.startswith("#"))}
    state = '{database="state.db"}'
    assert value[f"hermesd_commit_seconds_count{state}"] >= 5 and value[f"hermesd_sync_seconds_count{state}"] >= 5
    assert value[f"hermesd_wal_bytes{state}"] == daemon.store()["wal_bytes"] > 0
    assert value[f"hermesd_queue_depth{state}"] == 0 and value["hermesd_clients"] >= 2
    assert value["hermesd_evictions_total"] == value["hermesd_cron_lateness_seconds_count"] == 0
