"""The trash."""

import os
import sqlite3
import time
from contextlib import closing

import pytest

from harness import needs_root, query, wait_for
from harness.clock import LIBRARY, FakeClock
from harness.dashboard import append, converse
from harness.disk import fill, small_disk
from harness.hermes import USUALLY_ONE_VERSION, hermes
from harness.history import configure, files_with, held, log_file, texts, trashed


@pytest.mark.parametrize("version", USUALLY_ONE_VERSION)
def test_what_hermes_deletes_just_before_a_kill_comes_back_and_resumes(daemon, home, version):
    release = hermes(version).bridged()
    release.python(
        home,
        f"""
        import os
        from hermes_state import SessionDB
        db = SessionDB()
        db.create_session("s", "cli", system_prompt="be brief")
        db.set_session_title("s", "Trip to Oslo")
        db.append_message("s", "user", "where to stay?")
        db.append_message("s", "assistant", "by the fjord")
        db.delete_session("s")
        os.kill({daemon.pid}, 9)
        os._exit(0)
        """,
    )
    daemon.process.wait()
    daemon.start()
    [entry] = daemon.json("trash", "list")
    assert (entry["id"], entry["title"], entry["messages"]) == ("s", "Trip to Oslo", 2)
    daemon.ctl("trash", "restore", "trip to oslo")
    assert trashed(daemon) == []
    release.chat(home, "and to eat?", "--resume", "s")
    assert texts(daemon, "s") == ["where to stay?", "by the fjord", "and to eat?", "echo: and to eat?"]
    assert daemon.json("sessions", "search", "fjord")


def test_one_command_undoes_a_prune(daemon):
    for number in range(5):
        converse(daemon, f"s{number}", "question", f"answer {number}", source="cron", title=f"Run {number}")
        daemon.ctl("sessions", "end", f"s{number}", "--reason", "compression" if number == 0 else "done")
    converse(daemon, "tip", "continued", source="cron", parent_session_id="s0")
    daemon.ctl("sessions", "end", "tip")
    converse(daemon, "other", "deleted by hand")
    daemon.ctl("sessions", "delete", "other", "--yes")
    before = held(daemon.db)

    undo = daemon.ctl("sessions", "prune", "--source", "cron", "--older-than", "0", "--yes").stderr.split("To undo: ")[
        1
    ]
    assert held(daemon.db) == {} and trashed(daemon) == ["other", "s1", "s2", "s3", "s4", "tip"]
    daemon.ctl(*undo.split()[1:])
    assert held(daemon.db) == before and trashed(daemon) == ["other"]


def test_what_was_deleted_while_the_daemon_was_down_is_in_the_trash(daemon):
    converse(daemon, "s", "question", "answer")
    before = held(daemon.db)
    daemon.stop()
    with closing(sqlite3.connect(daemon.db)) as conn:
        conn.executescript("DELETE FROM messages; DELETE FROM sessions")
    daemon.start().ctl("trash", "restore", "s")
    assert held(daemon.db) == before


def test_a_title_that_was_taken_meanwhile_gets_a_suffix_and_an_ambiguous_one_is_refused(daemon):
    for session in ("a", "b"):
        converse(daemon, session, "hello", title="Plans")
        daemon.ctl("sessions", "delete", session, "--yes")
    assert "ambiguous" in daemon.ctl("trash", "restore", "Plans", status=1).stderr
    assert "no session" in daemon.ctl("trash", "restore", "a", "nothing", status=1).stderr
    assert trashed(daemon) == ["a", "b"]
    daemon.ctl("trash", "restore", "a", "b")
    assert sorted(query(daemon.db, "SELECT title FROM sessions")) == [("Plans",), ("Plans (restored)",)]


def test_forever_and_emptying_leave_no_copy(daemon, home):
    for session in ("first", "second", "third"):
        converse(daemon, session, f"about {session}quokka", title=f"Title {session}wombat")
    daemon.ctl("sessions", "delete", "second", "third", "--yes")
    assert files_with(home / "hermesd/history/", "secondwombat")
    daemon.ctl("trash", "empty", "second", status=None)
    assert trashed(daemon) == ["second", "third"], "it must ask first"
    daemon.ctl("trash", "empty", "second", "--yes")
    daemon.ctl("sessions", "delete", "first", "--forever", "--yes")
    assert trashed(daemon) == ["third"]
    assert not files_with(home, "firstquokka") + files_with(home, "firstwombat")
    assert not files_with(home / "hermesd/history/", "secondwombat")
    daemon.stop()
    assert query(log_file(home), "SELECT DISTINCT id FROM parts JOIN sessions ON key = session") == [("third",)]


@pytest.mark.skipif(not LIBRARY, reason="needs libfaketime")
def test_the_trash_keeps_a_conversation_for_its_days_and_no_longer(stopped, home, tmp_path):
    configure(home, "[history]\ndays = 1\n[backup]\nenabled = false\n")
    clock = FakeClock(tmp_path)

    def start_in(hours):
        clock.show(time.time() + 3600 * hours)
        return stopped.start(prefix=clock.prefix, **clock.env)

    daemon = start_in(0)
    converse(daemon, "kept", "one")
    converse(daemon, "deleted", "one")
    daemon.ctl("sessions", "delete", "deleted", "--yes")
    append(daemon, "kept", "two")
    daemon.stop()
    start_in(20)
    assert trashed(daemon) == ["deleted"]
    append(daemon, "kept", "three")
    daemon.stop()
    start_in(30)
    wait_for(lambda: trashed(daemon) == [])
    daemon.ctl("backup", "restore", "--at", "20h", "--yes", env={**clock.env, "LD_PRELOAD": str(LIBRARY)})
    assert texts(daemon, "kept") == ["one", "two"]


def test_turned_off_it_keeps_nothing(daemon, home):
    converse(daemon, "s", "hello")
    assert trashed(daemon) == []
    configure(home, "[history]\ndays = 0\n")
    daemon.ctl("daemon", "reload")
    wait_for(lambda: not log_file(home).exists())
    assert daemon.json("sessions", "delete", "s", "--yes")["batch"] is None
    assert "turned off" in daemon.ctl("trash", "list", status=1).stderr


def test_a_damaged_log_costs_no_turn_and_is_filled_anew(daemon, home):
    converse(daemon, "s", "before")
    daemon.stop()
    with log_file(home).open("r+b") as file:
        file.write(os.urandom(8192))
    append(daemon.start(), "s", "after")
    daemon.ctl("sessions", "delete", "s", "--yes")
    daemon.ctl("trash", "restore", "s")
    assert texts(daemon, "s") == ["before", "after"]
    assert "history_damaged" in daemon.findings()


@needs_root
def test_a_full_disk_under_the_log_costs_no_turn_and_no_conversation(stopped, home):
    stopped.start().stop()
    (folder := home / "hermesd/history").mkdir(exist_ok=True)
    with small_disk(folder, "2m"), stopped.start() as daemon:
        converse(daemon, "s", "one")
        assert trashed(daemon) == []
        fill(folder / "filler")
        append(daemon, "s", "two")
        wait_for(lambda: "history_failing" in daemon.findings())
        append(daemon, "s", "three")
        assert "--forever" in daemon.ctl("sessions", "delete", "s", "--yes", status=1).stderr
        assert texts(daemon, "s") == ["one", "two", "three"]

        (folder / "filler").unlink()
        daemon.ctl("sessions", "delete", "s", "--yes")
        daemon.ctl("trash", "restore", "s")
        assert texts(daemon, "s") == ["one", "two", "three"]
        wait_for(lambda: "history_failing" not in daemon.findings())


def test_a_profile_has_its_own_trash_and_a_new_one_of_its_name_starts_empty(daemon, home):
    def make_profile():
        (home / "profiles/work").mkdir(parents=True)
        (home / "profiles/work/config.yaml").touch()

    make_profile()
    converse(daemon, "s", "hello", profile="work")
    daemon.ctl("-p", "work", "sessions", "delete", "s", "--yes")
    assert trashed(daemon) == [] and len(daemon.json("-p", "work", "trash", "list")) == 1
    daemon.stop()
    (home / "profiles/work").rename(home.parent / "removed")
    make_profile()
    assert daemon.start().json("-p", "work", "trash", "list") == []
