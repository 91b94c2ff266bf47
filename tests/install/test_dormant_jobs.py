"""Setup says which cron jobs it is about to wake."""

import json
import os
import time
from datetime import UTC, datetime

from harness import wait_for
from harness.install import snapshot


def save(home, **due_in):
    def job(name, seconds):
        due = datetime.fromtimestamp(time.time() + seconds, UTC).isoformat()
        record = {"id": name, "name": name, "prompt": "p", "next_run_at": due, "enabled": name != "paused"}
        stamp = {"hermesd_home": {"profile": "default", "path": "elsewhere"}} if name == "imported" else {}
        return {**record, "schedule": {"kind": "interval", "minutes": 60}, **stamp}

    (home / "cron").mkdir(parents=True)
    (home / "cron/jobs.json").write_text(json.dumps({"jobs": [job(*item) for item in due_in.items()]}))


def test_setup_names_the_jobs_that_no_gateway_is_running(machine, home):
    save(home, late=-600, later=600, paused=-600, imported=-600)
    for name, pid in [("served", os.getpid()), ("crashed", 2**22 + 1)]:
        save(home / "profiles" / name, **{name: 600})
        (home / "profiles" / name / "gateway_state.json").write_text(
            json.dumps({"pid": pid, "gateway_state": "running"})
        )
    expected = {"late": "overdue", "later": "scheduled", "imported": "resting", "crashed": "scheduled"}

    untouched = snapshot(home)
    said = machine.ctl("setup", "--no-bridge", "--dry-run").stdout
    assert "would fire at once:\n  late (late), every 60m, in the profile default\n" in said
    assert snapshot(home) == untouched
    assert {job["id"]: job["state"] for job in machine.json("setup", "--no-bridge")["cron_jobs"]} == expected
    assert [job["id"] for job in machine.json("setup", "--no-bridge")["cron_jobs"]] == ["imported"]


def test_the_runs_that_setup_wakes_are_not_named_as_processes_to_restart(machine, home):
    machine.install_hermes()
    save(home, late=-600)
    jobs = json.loads((home / "cron/jobs.json").read_text())
    jobs["jobs"][0] |= {"script": "wait.sh", "no_agent": True}
    (home / "cron/jobs.json").write_text(json.dumps(jobs))
    (home / "scripts").mkdir()
    (home / "scripts/wait.sh").write_text('while [ -e "$0" ]; do sleep 0.1; done\n')
    try:
        assert machine.json("setup")["restart"] == []
        wait_for(lambda: [run["status"] for run in machine.json("cron", "history")] == ["running"])
    finally:
        (home / "scripts/wait.sh").unlink()
