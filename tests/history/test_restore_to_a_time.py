"""`backup restore --at`, and the changes that follow a backup to its target."""

import json
import random
import subprocess

import pytest

from harness import query, wait_for
from harness.daemon import Daemon
from harness.dashboard import append, converse
from harness.hermes import hermes
from harness.history import configure, held, log_file, moment, texts, trashed

# Carries out one seeded operation for each line of input.
ACTOR = """
import random, sys
from hermes_state import SessionDB
db, rng, sessions = SessionDB(), random.Random(int(sys.argv[1])), []

def say():
    return " ".join(rng.choices(["deploy", "lantern", "数据库", "über", "\\n", '"'], k=rng.randint(1, 30)))

def transcript():
    return [{"role": ("user", "assistant")[turn % 2], "content": say()} for turn in range(rng.randint(1, 4))]

def begin(**options):
    sessions.append(f"s{rng.getrandbits(32):08x}")
    db.create_session(sessions[-1], "cli", system_prompt=rng.choice(["be brief", "be kind"]), **options)
    append(sessions[-1])

def append(session):
    for message in transcript():
        db.append_message(session, **message)
    db.update_token_counts(session, input_tokens=rng.randint(1, 99), model=rng.choice("ab"), api_call_count=1)

def compress(session):
    db.end_session(session, "compression")
    sessions.remove(session)
    begin(parent_session_id=session)

def rewind(session):
    if users := [message["id"] for message in db.get_messages(session) if message["role"] == "user"]:
        db.rewind_to_message(session, rng.choice(users))

def delete(session):
    db.delete_session(session)
    sessions.remove(session)

operations = [append] * 4 + [compress, rewind, delete] + [
    lambda session: db.replace_messages(session, transcript()),
    lambda session: db.archive_and_compact(session, transcript()),
    lambda session: db.set_session_title(session, f"Title {rng.getrandbits(32)}"),
]
for _ in sys.stdin:
    rng.choice(operations)(rng.choice(sessions)) if len(sessions) > 2 else begin()
    print("done", flush=True)
db.close()
"""


@pytest.mark.parametrize(("version", "seed"), [("0.19.0", 1), ("schema31", 2)])
def test_each_moment_comes_back_as_the_store_held_it(daemon, home, version, seed):
    check_model(daemon, version, seed, steps=60)


def check_model(daemon, version, seed, steps):
    rng, release, moments = random.Random(seed), hermes(version).bridged(), []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with release.popen(daemon.home, release.executable, "-c", ACTOR, seed, **pipes) as actor:
        unrecorded = 0
        for _ in range(steps):
            print(file=actor.stdin, flush=True)
            assert actor.stdout.readline() == "done\n"
            moments.append((moment(), held(daemon.db)))
            unrecorded += 1
            if rng.random() < 0.3:
                trashed(daemon)  # has the log catch up
                unrecorded = 0
            if rng.random() < 0.1:
                daemon.kill()
                # A kill merges the steps of its last second into one. Only the last of them can come back.
                del moments[len(moments) - unrecorded : -1]
                daemon.start()
                unrecorded = 0
                daemon.ctl("backup", "restore", "--at", moment(), "--dry-run")
        actor.stdin.close()
    for time, expected in [*rng.sample(moments, steps // 4), moments[-1]]:
        daemon.ctl("backup", "restore", "--at", time, "--yes")
        assert held(daemon.db) == expected
    daemon.ctl("doctor", "--deep")


def test_it_shows_what_would_change_and_can_be_undone(daemon):
    converse(daemon, "longer", "one", title="Plans")
    converse(daemon, "deleted", "one")
    then, earlier = moment(), held(daemon.db)
    append(daemon, "longer", "two")
    daemon.ctl("sessions", "delete", "deleted", "--yes")
    converse(daemon, "new", "one")
    daemon.ctl("sessions", "end", "new")
    later = held(daemon.db)

    asked = daemon.ctl("backup", "restore", "--at", then, status=None)
    assert asked.returncode != 0 and "goes from 2 messages to 1 message" in asked.stderr
    assert held(daemon.db) == later
    result = daemon.json("backup", "restore", "--at", then, "--yes")
    actions = {change["id"]: change["action"] for change in result["sessions"]}
    assert actions == {"longer": "changed", "deleted": "restored", "new": "removed"}
    assert held(daemon.db) == earlier and trashed(daemon) == ["new"]
    daemon.ctl("backup", "restore", "--at", result["undo_at"], "--yes")
    assert held(daemon.db) == later

    daemon.ctl("backup", "restore", "--at", then, "--session", "Plans", "--yes")
    assert held(daemon.db) == {**later, "longer": earlier["longer"]}


def test_a_time_outside_the_history_is_refused(daemon):
    converse(daemon, "s", "one")
    assert "reaches back only to" in daemon.ctl("backup", "restore", "--at", "2d", "--yes", status=1).stderr
    assert "has not come" in daemon.ctl("backup", "restore", "--at", "2999-01-01", "--yes", status=None).stderr
    daemon.ctl("backup", "restore", "--at", "lunchtime", status=2)
    assert texts(daemon, "s") == ["one"]


def test_a_running_hermes_goes_on_after_a_restore(daemon, home):
    result = (
        hermes()
        .bridged()
        .db(
            home,
            f"""
        import subprocess, time
        db.create_session("s", "cli")
        db.append_message("s", "user", "kept")
        time.sleep(0.01)
        then = time.time()
        db.append_message("s", "assistant", "undone")
        hermesctl = {json.dumps(str(daemon.command()[0]))}
        subprocess.run([hermesctl, "backup", "restore", "--at", str(then), "-y"], check=True)
        db.append_message("s", "assistant", "afterwards")
        result = [message["content"] for message in db.get_messages("s")]
        """,
        )
    )
    assert result == ["kept", "afterwards"]


def test_an_append_costs_the_log_the_same_in_a_long_session(daemon, home):
    converse(daemon, "short", "one")
    converse(daemon, "long", *(f"message {number}" for number in range(2000)))
    trashed(daemon)
    for session in ("short", "long"):
        append(daemon, session, "one more")
    daemon.stop()
    sql = """SELECT sum(length(body)) FROM parts JOIN sessions s ON s.key = session AND s.number = parts.number
        WHERE s.id = ?"""
    [(short,)], [(long,)] = (query(log_file(home), sql, session) for session in ("short", "long"))
    assert long <= short + 8


def test_a_lost_disk_costs_only_the_last_seconds(stopped, home, tmp_path):
    drive = tmp_path / "drive"
    configure(home, f'[backup]\ntarget = "{drive}"\n')
    daemon = stopped.start()
    converse(daemon, "longer", "one")
    converse(daemon, "deleted", "one")
    daemon.ctl("backup", "create")
    append(daemon, "longer", "two")
    converse(daemon, "new", "one", title="Since the backup")
    daemon.ctl("sessions", "delete", "deleted", "--yes")
    expected = held(daemon.db)

    (new := tmp_path / "new").mkdir()
    with Daemon(new) as other:
        other.start()

        def restored():
            if list(drive.glob("*/*.changes/*.zst")):
                other.ctl("backup", "restore", "--target", drive, "--yes")
                return held(other.db) == expected

        wait_for(restored)
        other.ctl("backup", "restore", "--target", drive, "--as-taken", "--yes")
        assert texts(other, "longer") == ["one"] and texts(other, "new") == []
