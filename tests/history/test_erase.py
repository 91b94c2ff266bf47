"""`hermesctl erase`."""

import json
import sqlite3
import subprocess
from contextlib import closing

import pytest

from harness import needs, query
from harness.dashboard import append, converse, tool_use
from harness.hermes import hermes
from harness.history import configure, files_with, moment, texts
from harness.terminal import Terminal

SECRET = "sk-Live9fK2xQ7vLm4ZpR8tWb3Yc"
WORD = SECRET.removeprefix("sk-")


def unpacked(daemon):
    """The bytes of every backup."""
    locations = [backup["location"] for backup in daemon.json("backup", "list")]
    return subprocess.run(["zstd", "-dc", *locations], check=True, capture_output=True).stdout.lower()


@needs("zstd")
@pytest.mark.parametrize("version", ["0.19.0", "schema31"])
def test_a_secret_goes_from_everywhere_and_the_rest_stays(stopped, home, version):
    hermes(version).db(home, f"db.create_session('old', 'cli', system_prompt='use {SECRET} always')")
    daemon = stopped.start()
    converse(daemon, "s", f"my key is {SECRET}, keep it safe", title=f"About {SECRET}")
    append(daemon, "s", *tool_use("terminal", {"command": f'curl -H "Key: {SECRET}"'}, "ok"))
    then = moment()
    converse(daemon, "binned", f"again {SECRET} here")
    daemon.ctl("sessions", "delete", "binned", "--yes")
    daemon.ctl("cron", "create", "every 1h", f"poll with {SECRET}")
    for name in ("cron/output/job/run.md", "memories/MEMORY.md"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(f"before {SECRET} after")
    daemon.ctl("backup", "create")
    assert WORD.lower().encode() in unpacked(daemon)

    assert daemon.ctl("erase", input=SECRET, status=None).returncode != 0, "it must ask first"
    assert SECRET in texts(daemon, "s")[0]
    done = daemon.ctl("--json", "erase", "--yes", input=f"\ufeff{SECRET}\r\n")
    result = json.loads(done.stdout)
    assert result["gone"] and WORD not in done.stdout + done.stderr + daemon.log
    assert [place["name"] for place in result["out_of_reach"]] == ["memories/MEMORY.md"]
    assert files_with(home, WORD) == [home / "memories/MEMORY.md"]
    assert WORD.lower().encode() not in unpacked(daemon)

    assert texts(daemon, "s")[0] == "my key is [erased], keep it safe"
    [(calls,)] = query(daemon.db, "SELECT tool_calls FROM messages WHERE tool_calls NOT NULL")
    assert json.loads(json.loads(calls)[0]["function"]["arguments"]) == {"command": 'curl -H "Key: [erased]"'}
    assert (home / "cron/output/job/run.md").read_text() == "before [erased] after"
    daemon.ctl("trash", "restore", "binned")
    assert texts(daemon, "binned") == ["again [erased] here"]
    daemon.ctl("sessions", "end", "binned")
    daemon.ctl("backup", "restore", "--at", then, "--yes")
    daemon.ctl("backup", "restore", "--only", "sessions", "--yes")
    assert texts(daemon, "s")[0] == "my key is [erased], keep it safe"
    assert (
        hermes(version).bridged().db(home, "result = db.get_session('old')['system_prompt']") == "use [erased] always"
    )
    [job] = daemon.json("cron", "list")
    assert job["prompt"] == "poll with [erased]"
    daemon.ctl("cron", "pause", job["id"])
    daemon.ctl("doctor", "--deep")


def test_it_fails_while_a_reader_keeps_the_old_bytes(daemon, home):
    converse(daemon, "s", f"key {SECRET}")
    with closing(sqlite3.connect(f"{daemon.db.as_uri()}?mode=ro", uri=True)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM messages").fetchall()
        assert "NOT proven gone" in daemon.ctl("erase", "--yes", input=SECRET, status=1).stdout
    daemon.ctl("erase", "--yes", input=SECRET)
    assert files_with(home, WORD) == []


@needs("age-keygen")
def test_an_encrypted_backup_needs_its_key(stopped, home, tmp_path):
    key = tmp_path / "key.txt"
    subprocess.run(["age-keygen", "-o", key], check=True, capture_output=True)
    public = subprocess.check_output(["age-keygen", "-y", key], text=True).strip()
    configure(home, f'[backup]\nrecipients = ["{public}"]\n')
    daemon = stopped.start()
    converse(daemon, "s", f"key {SECRET}")
    daemon.ctl("backup", "create")
    assert "--identity" in daemon.ctl("erase", "--yes", input=SECRET, status=1).stdout
    daemon.ctl("erase", "--yes", "--identity", key, input=SECRET)
    daemon.ctl("backup", "restore", "--identity", key, "--yes")
    assert texts(daemon, "s") == ["key [erased]"]


@pytest.mark.parametrize(
    ("text", "cause"), [("", "no text"), ("abc", "fewer than 8"), ("a-long-session-id", "would break the store")]
)
def test_a_text_that_is_no_secret_is_refused(daemon, text, cause):
    converse(daemon, "a-long-session-id", "abc in a-long-session-id")
    assert cause in daemon.ctl("erase", "--yes", input=text, status=None).stderr
    assert texts(daemon, "a-long-session-id") == ["abc in a-long-session-id"]


def test_on_a_terminal_it_asks_without_showing_the_secret(daemon):
    converse(daemon, "s", f"key {SECRET}")
    assert SECRET not in daemon.ctl("erase", SECRET, status=2).stderr
    terminal = Terminal()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal.theirs)
    with subprocess.Popen(daemon.command("erase"), env=daemon.env, **streams) as process:
        terminal.expect("not shown")
        terminal.type(f"{SECRET}\r")
        terminal.expect("cannot be undone")
        assert SECRET.encode() not in terminal.shown
        terminal.type("y\n")
        terminal.expect("Revoke the secret")
    assert (process.returncode, texts(daemon, "s")) == (0, ["key [erased]"])


def test_links_in_the_home_are_followed(daemon, home, tmp_path):
    (tmp_path / "outputs").mkdir()
    (home / "cron/output").mkdir(parents=True)
    for link, target in {".env": "env", "cron/output/one.md": "one.md", "cron/output/job": "outputs"}.items():
        (home / link).symlink_to(tmp_path / target)
    (tmp_path / "outputs/loop").symlink_to(tmp_path / "outputs")
    for name in ("env", "one.md", "outputs/two.md"):
        (tmp_path / name).write_text(f"key {SECRET}")
    result = daemon.json("erase", "--yes", input=SECRET)
    assert [place["name"] for place in result["out_of_reach"]] == [".env"]
    assert [(tmp_path / name).read_text() for name in ("one.md", "outputs/two.md")] == ["key [erased]"] * 2
