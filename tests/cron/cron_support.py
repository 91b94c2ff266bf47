"""Jobs as a person would write them into jobs.json, and ways to see what became of them."""

import json
import time
from datetime import UTC, datetime

from harness import wait_for
from harness.hermes import NO_NETWORK

# Each run appends the time to a file named after the script.
STAMP = 'date +%s.%N >> "$0.log"\necho "stamped by ${0##*/}"\n'
# Lasts until the test makes `release`, or removes the home.
HANG = STAMP + 'for _ in $(seq 1200); do [ -e release ] || [ ! -e "$0" ] && break; sleep 0.1; done\n'


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def every(seconds):
    return {"kind": "interval", "minutes": seconds / 60}


def job(home, name, due_in, schedule=None, script=STAMP, **fields):
    """A script job. Without a schedule it is a one-shot."""
    (home / "scripts").mkdir(exist_ok=True)
    (home / f"scripts/{name}.sh").write_text(script)
    due = iso(time.time() + due_in)
    return {
        "id": name,
        "name": name,
        "script": f"{name}.sh",
        "no_agent": True,
        "schedule": schedule or {"kind": "once", "run_at": due},
        "repeat": {"times": None if schedule else 1, "completed": 0},
        "next_run_at": due,
        **fields,
    }


def save_text(home, text):
    (home / "cron").mkdir(exist_ok=True)
    (home / "cron/edited").write_bytes(text.encode())
    (home / "cron/edited").replace(home / "cron/jobs.json")


def save(home, *jobs):
    save_text(home, json.dumps({"jobs": jobs}, indent=2))


def saved(home):
    return {job.get("id"): job for job in json.loads((home / "cron/jobs.json").read_text())["jobs"]}


def stamps(home, name):
    log = home / f"scripts/{name}.sh.log"
    return [float(line) for line in log.read_text().split()] if log.exists() else []


def runs(daemon, name="", status=None):
    """Oldest first."""
    found = daemon.rpc("Cron/ListRuns", limit=500)["runs"][::-1]
    return [run for run in found if name in ("", run["job_id"]) and status in (None, run["status"])]


def wait_for_runs(daemon, name, status, count=1):
    wait_for(lambda: len(runs(daemon, name, status)) >= count)
    return runs(daemon, name, status)


def start(daemon, release=None):
    """Start the daemon with this Hermes on its PATH, or with none."""
    path = f"{release.venv}/bin:" if release else ""
    return daemon.start(prefix=NO_NETWORK, PATH=path + "/usr/bin:/bin")
