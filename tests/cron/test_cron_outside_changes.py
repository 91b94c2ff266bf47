"""Changes that reach the jobs past the daemon: owners, links, edits while it is stopped, other releases' records."""

import json
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

from cron_support import every, iso, job, runs, save, save_text, saved, stamps, start, wait_for_runs

from harness import BIN, needs_root, wait_for
from harness.daemon import Daemon
from harness.hermes import hermes

HOUR = 3600
USER = 10000
AS_USER = ["setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups"]


def follow_remedy(finding):
    subprocess.run(re.search("`sudo (.*)`", finding["remedy"])[1], shell=True, check=True)


@needs_root
def test_files_that_root_left_are_named_and_the_remedy_is_noticed():
    with tempfile.TemporaryDirectory(prefix="it's ") as folder:
        home, program = Path(folder, "home"), Path(folder, "hermesd")
        home.mkdir()
        with Daemon(home, PATH="/usr/bin:/bin") as daemon:
            subprocess.run(["cp", BIN / "hermesd", program], check=True)
            save(home, job(home, "a", HOUR, every(HOUR), next_run_at=None))
            for name in ("cron/output", "memories", "hermes-agent"):
                (home / name).mkdir()
            subprocess.run(["chown", "-R", str(USER), folder], check=True)
            for name in ("cron/jobs.json", "hermes-agent"):
                os.chown(home / name, 0, 0)
            (home / "cron/jobs.json").chmod(0o600)
            # The harness appends the path of the program, which this user may not be able to reach.
            daemon.start(prefix=[*AS_USER, "sh", "-c", 'exec "$0"', program])

            broken = wait_for(lambda: daemon.findings().get("cron_file_broken"))
            assert "cannot be read" in broken["message"]
            follow_remedy(broken)
            wait_for(lambda: saved(home)["a"]["next_run_at"])
            wait_for(lambda: not {"cron_file_broken", "files_unwritable"} & daemon.findings().keys())

            (home / "cron/output/a").mkdir(0o700)
            assert "cron/output/a" in wait_for(lambda: daemon.findings().get("files_unwritable"))["message"]
            (home / "memories/MEMORY.md").touch()

            def examined():
                findings = daemon.json("doctor", status=None)["findings"]
                return [finding for finding in findings if finding["id"] == "files_unwritable"]

            (finding,) = examined()
            assert "cron/output/a" in finding["message"] and "MEMORY.md" in finding["message"]
            assert "hermes-agent" not in finding["message"]
            follow_remedy(finding)
            assert examined() == []


def test_edits_behind_links_wake_the_clock(stopped, home, tmp_path):
    dotfiles = tmp_path / "dotfiles"
    dotfiles.mkdir()
    save(dotfiles)
    (dotfiles / "hermes.yaml").write_text("timezone: UTC\n")
    (home / "cron").mkdir()
    (home / "cron/jobs.json").symlink_to(dotfiles / "cron/jobs.json")
    (home / "config.yaml").symlink_to(dotfiles / "hermes.yaml")
    start(stopped)
    # Only the file is read from here on, since any call would make the daemon look.
    for name in "ab":
        save(dotfiles, job(home, name, 0, {"kind": "cron", "expr": "0 9 1 1 *"}, next_run_at=None))
        wait_for(lambda name=name: saved(home)[name]["next_run_at"])
    (dotfiles / "hermes.yaml").write_text("timezone: Asia/Tokyo\n")
    wait_for(lambda: saved(home)["b"]["next_run_at"].endswith("T09:00:00+09:00"))


def test_a_schedule_edited_while_the_daemon_is_stopped_takes_effect(stopped, home):
    daemon = start(stopped)
    for name in ("edited", "untouched"):
        daemon.rpc("Cron/CreateJob", fields={"schedule": "every 24h", "prompt": "p", "name": name})
    daemon.stop()
    edited, untouched = saved(home).values()
    save(home, {**edited, "schedule": every(HOUR)}, untouched)
    start(daemon)
    wait_for(lambda: daemon.rpc("Cron/GetJob", job="edited")["job"].get("next_run_at", 9e9) < time.time() + HOUR)
    assert saved(home)[untouched["id"]] == untouched


def test_records_as_other_releases_and_people_write_them(stopped, home):
    old_name = job(home, "old-name", 0)
    old_name["job_id"] = old_name.pop("id")
    triggered = job(home, "triggered", -5 * HOUR, every(HOUR), manual_run_prompt="just this once")
    triggered["manual_run_at"] = triggered["next_run_at"]
    records = [
        old_name,
        triggered,
        job(home, "counted", 0, every(HOUR), repeat={"times": 5, "completed": "2"}),
        job(home, "missed", -5 * HOUR, every(HOUR)),
        job(home, "quoted", 0, enabled="false"),
        job(home, "spaced", 0, state=" paused"),
        job(home, "done", -1, repeat=None, next_run_at=None, last_run_at=iso(time.time())),
    ]
    save_text(home, json.dumps(records))
    (home / "config.yaml").write_text("cron: {catch_up_missed: 'false'}\n")
    daemon = start(stopped, hermes())
    wait_for_runs(daemon, "", "completed", 3)
    wait_for(lambda: saved(home)["triggered"].get("last_status") and saved(home)["counted"].get("last_status"))
    assert {run["job_id"] for run in runs(daemon) if run["status"] != "skipped"} == {"old-name", "triggered", "counted"}
    assert "manual_run_prompt" not in saved(home)["triggered"] and saved(home)["counted"]["repeat"]["completed"] == 3
    assert saved(home)["done"]["state"] == "completed" and not stamps(home, "quoted")
    assert "`enabled` is in quotes" in wait_for(lambda: daemon.findings().get("cron_job_invalid"))["message"]
    daemon.ctl("cron", "pause", "quoted")
    assert saved(home)["quoted"]["enabled"] is False
