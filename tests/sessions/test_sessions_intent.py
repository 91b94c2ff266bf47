"""A command destroys only what was meant, finishes what it began, and says what happened."""

import subprocess
import tempfile
from pathlib import Path

import pytest
from session_rows import alter, count, jsonl, load, session, stored_ids

from harness import query, wait_for
from harness.daemon import RpcError
from harness.hermes import hermes


def test_a_title_means_the_session_that_has_it(daemon, tmp_path):
    load(
        daemon,
        session("a1", "x", title="Budget", days_ago=9),
        session("a2", "x", title="Budget #final - keep", pinned=1, days_ago=1),
        session("a3", "x", title="Budget #2", days_ago=2),
        session("a4", "x", title="cron"),
        session("cron_1", "x"),
    )
    printed = daemon.ctl("sessions", "delete", "Budget", "cron", "--yes").stdout
    assert "a1 (Budget)" in printed and "a4 (cron)" in printed
    assert stored_ids(daemon) == {"a2", "a3", "cron_1"}

    assert daemon.json("sessions", "show", "Budget")["id"] == "a3"
    export = ("export", str(tmp_path / "out"), "--format", "md", "--delete-after-verified", "--session-id")
    for command in (("delete",), export):
        assert "a3 (Budget #2)" in daemon.ctl("sessions", *command, "Budget", "--yes", status=1).stderr
    assert stored_ids(daemon) == {"a2", "a3", "cron_1"}
    assert ", pinned" in daemon.ctl("sessions", "delete", "@session:default/Budget #final - keep", "--yes").stdout


def test_an_export_of_nothing_leaves_an_existing_file(daemon, tmp_path):
    load(daemon, session("silent"))
    file = tmp_path / "all.jsonl"
    file.write_text("earlier")
    for flags in ("--source nosuch", "--source nosuch --format html", "--only user-prompts", "--format trace"):
        assert "nothing to export" in daemon.ctl("sessions", "export", str(file), *flags.split(), status=1).stderr
        assert file.read_text() == "earlier"
    assert not list(tmp_path.glob(".export-*"))
    daemon.ctl("sessions", "export", str(file), "--source", "nosuch", "--force")
    assert file.read_text() == ""


def test_an_export_to_a_descriptor_keeps_what_the_file_behind_it_has(daemon, tmp_path):
    load(daemon, session("s", "hello"))
    log = tmp_path / "log"
    log.write_text("earlier\n")
    with log.open("a") as out:
        subprocess.run(daemon.command("sessions", "export", "/dev/stderr"), env=daemon.env, stderr=out, check=True)
    assert log.read_text().startswith("earlier\n{") and "hello" in log.read_text()


def test_the_question_before_an_export_deletes_names_the_conversation_and_the_masking(daemon, tmp_path):
    load(daemon, session("s", "hello", title="Budget"))
    daemon.ctl("sessions", "pin", "s")
    flags = ("--format", "md", "--session-id", "s", "--redact", "--delete-after-verified")
    question = daemon.ctl("sessions", "export", tmp_path / "out", *flags, status=1).stderr
    assert "secrets masked, then delete s (Budget), pinned" in question


@pytest.mark.skipif(not Path("/dev/shm").is_dir(), reason="needs /dev/shm")
def test_an_export_below_dev_is_private(daemon):
    load(daemon, session("s", "secret"))
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        daemon.ctl("sessions", "export", f"{folder}/all.jsonl")
        assert Path(folder, "all.jsonl").stat().st_mode & 0o777 == 0o600
    assert "secret" in daemon.ctl("sessions", "export", "/dev/stdout").stdout


def test_a_request_id_stands_for_one_request(daemon):
    load(daemon, session("a"), session("b"), session("c"))
    first = daemon.json("sessions", "append", "a", "one", "--request-id", "r")
    for other in ("append b one", "append a two", "create"):
        assert "different request" in daemon.ctl("sessions", *other.split(), "--request-id", "r", status=1).stderr
    assert daemon.json("sessions", "append", "a", "one", "--request-id", "r") == first
    assert count(daemon) == 1

    daemon.rpc("Sessions/PinSessions", session_ids=["a"], request_id="flag")
    with pytest.raises(RpcError, match="different request"):
        daemon.rpc("Sessions/ArchiveSessions", session_ids=["a"], request_id="flag")
    list(daemon.rpc("Sessions/DeleteSessions", session_ids=["b"], request_id="d"))
    with pytest.raises(RpcError, match="different request"):
        list(daemon.rpc("Sessions/DeleteSessions", session_ids=["c"], request_id="d"))

    jobs = [daemon.rpc("Cron/CreateJob", fields={"schedule": "every 1h", "prompt": p})["job"]["id"] for p in "pq"]
    daemon.rpc("Cron/RemoveJob", job=jobs[0], request_id="j")
    with pytest.raises(RpcError, match="different request"):
        daemon.rpc("Cron/RemoveJob", job=jobs[1], request_id="j")


def test_a_receipt_without_a_digest_still_answers_its_retry(daemon):
    load(daemon, session("a"))
    daemon.stop()
    alter(
        daemon,
        "INSERT INTO state_meta VALUES ('hermesd.receipt.request.r', strftime('%s', 'now', '+1 hour') || ' [7]')",
    )
    assert daemon.start().json("sessions", "append", "a", "one", "--request-id", "r")["message_ids"] == [7]
    assert count(daemon) == 0


@pytest.mark.parametrize("version", ["0.13.0", "0.19.0"])
def test_hermess_own_prune_spares_pins(daemon, version):
    load(daemon, session("kept", "a", end_reason="compression"), session("old", "a"))
    daemon.ctl("sessions", "pin", "kept")
    load(daemon, session("later", "a", parent_session_id="kept", days_ago=150))
    code = """
        shown = [row["id"] for row in db.list_prune_candidates(90)] if hasattr(db, "list_prune_candidates") else ["old"]
        result = [shown, db.prune_sessions(90)]
    """
    assert hermes(version).bridged().db(daemon.home, code) == [["old"], 1]
    assert (stored_ids(daemon), count(daemon)) == ({"kept", "later"}, 2)


def test_files_of_deleted_sessions_go_after_a_crash(daemon):
    names = [f"s{number}" for number in range(1500)]
    load(daemon, session("open", ended=False), *(session(name, "a") for name in names))
    folder = daemon.home / "sessions"
    folder.mkdir(exist_ok=True)
    for name in ["open", *names]:
        (folder / f"{name}.jsonl").touch()
    call = daemon.rpc("Sessions/PruneSessions")
    wait_for(lambda: count(daemon) < len(names))
    daemon.kill()
    call.cancel()
    daemon.start()
    wait_for(lambda: {file.stem for file in folder.iterdir()} == stored_ids(daemon))
    assert "open" in stored_ids(daemon) and len(stored_ids(daemon)) <= len(names)
    wait_for(lambda: not query(daemon.db, "SELECT 1 FROM state_meta WHERE key LIKE 'hermesd.transcripts.%'"))


def test_prune_names_what_changed_since_it_was_shown(daemon):
    load(daemon, session("revived", "a"), session("old", "a"))
    shown = [found["id"] for found in daemon.json("sessions", "prune", "--dry-run")["sessions"]]
    daemon.ctl("sessions", "append", "revived", "again")
    replies = list(daemon.rpc("Sessions/PruneSessions", only_session_ids=shown))
    spared = [(each["id"], each["reason"]) for reply in replies for each in reply.get("spared", [])]
    assert (spared, stored_ids(daemon)) == ([("revived", "changed")], {"revived"})


def test_an_import_does_not_pass_over_new_messages_in_silence(daemon):
    load(daemon, *(session(name, "a", "b") for name in ("grown", "diverged", "behind")))
    text = jsonl(session("grown", "a", "b", "b"), session("diverged", "a", "c"), session("behind", "a"), session("new"))
    refusal = daemon.ctl("sessions", "import", "-", input=text, status=1).stderr
    assert "'grown'" in refusal and "'diverged'" in refusal and "'behind'" not in refusal
    assert "new" not in stored_ids(daemon)
    result = daemon.json("sessions", "import", "-", "--allow-loss", input=text)
    assert (result["imported"], result["skipped"], len(result["warnings"]), count(daemon)) == (1, 3, 2, 6)
