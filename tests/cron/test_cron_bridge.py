"""Bridged Hermes: its commands, its tool, its gateway, and who writes the files."""

import fcntl
import json
import re
import shutil
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from cron_support import HANG, every, job, runs, save, save_text, saved, stamps, start, wait_for_runs

from harness import BIN, freeze, needs, query, wait_for
from harness.hermes import VERSIONS, hermes

HOUR = 3600
TICKER = """
    import asyncio, threading
    from cron.scheduler_provider import resolve_cron_scheduler

    async def gateway():
        loop = asyncio.get_running_loop()
        await asyncio.to_thread(resolve_cron_scheduler().start, threading.Event(), adapters={}, loop=loop, interval=1)

    asyncio.run(gateway())
"""


@contextmanager
def ticker(daemon, release, first=""):
    """The part of a gateway that runs jobs. `first` is code to run before it."""
    command = [release.executable, "-c", textwrap.dedent(first) + textwrap.dedent(TICKER)]
    with open(daemon.home / "ticker.log", "w") as log, release.popen(daemon.home, *command, stderr=log) as process:
        try:
            wait_for(lambda: daemon.rpc("Cron/GetCronStatus").get("gateway_pid") == process.pid)
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("version", VERSIONS)
def test_hermes_and_the_daemon_edit_at_once_and_a_runner_keeps_the_step(stopped, home, version):
    release = hermes(version).bridged()
    nameless = {"name": "no id", "prompt": "p"}
    steady = job(home, "steady", 0, every(HOUR))
    save_text(home, "\ufeff" + json.dumps([nameless, steady]))
    daemon = start(stopped, release)
    code = """
        from cron import jobs
        for number in range(10):
            made = jobs.create_job("p", "every 1h", name=f"theirs {number}", provider="custom", model="m")
            jobs.pause_job(made["id"])
        jobs.remove_job(made["id"])
        assert jobs.get_job("steady") and jobs.get_due_jobs() == []
    """
    with ThreadPoolExecutor() as pool:
        theirs, ours = pool.submit(release.python, home, code), 0
        wait_for(lambda: theirs.done() or "theirs" in (home / "cron/jobs.json").read_text())
        while not theirs.done() and ours < 30:
            daemon.rpc("Cron/CreateJob", fields={"schedule": "every 1h", "prompt": "p", "name": f"ours {ours}"})
            ours += 1
        theirs.result()
    wait_for_runs(daemon, "steady", "completed")
    wait_for(lambda: saved(home)["steady"].get("last_status") == "ok")
    records = saved(home)
    states = [(record["name"].split()[0], record.get("state")) for record in records.values()]
    assert (states.count(("theirs", "paused")), states.count(("ours", "scheduled"))) == (9, ours)
    assert records[None] == nameless and records["steady"]["repeat"]["completed"] == 1
    (run,) = runs(daemon)
    assert daemon.rpc("Cron/GetJob", job="steady")["job"]["next_run_at"] == pytest.approx(
        run["scheduled_at"] + HOUR, abs=1e-5
    )


@pytest.mark.parametrize("version", ["0.19.0", "schema31"])
def test_a_gateway_takes_runs_until_it_hangs_or_dies(stopped, home, version):
    release = hermes(version).bridged()
    daemon = start(stopped)
    save(home, job(home, "quick", HOUR, every(HOUR)), job(home, "hung", HOUR, every(HOUR), script=HANG))
    with ticker(daemon, release) as gateway:
        with open(home / "cron/.jobs.lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            run = daemon.json("cron", "run", "quick")
        assert "Timed out" not in (home / "ticker.log").read_text()
        assert (run["status"], run["pid"]) == ("completed", gateway.pid)
        daemon.kill()
        start(daemon)
        wait_for(lambda: daemon.rpc("Cron/GetCronStatus").get("gateway_pid"))
        daemon.ctl("cron", "run", "hung", "--no-wait")
        wait_for(lambda: stamps(home, "hung"))

        freeze(gateway)
        waiting = daemon.json("cron", "run", "quick", "--no-wait")
        wait_for(lambda: "does not answer" in daemon.rpc("Cron/GetCronStatus")["health"]["cause"])
        (home / "hermesd/setup.json").write_text(
            json.dumps({"root": str(home), "python": str(hermes(version).executable)})
        )
        run = wait_for_runs(daemon, "quick", "completed", 2)[1]
        assert run["id"] == waiting["id"] and run["pid"] != gateway.pid
    wait_for_runs(daemon, "hung", "unknown")
    (home / "scripts/release").touch()
    assert len(stamps(home, "quick")) == 2


@pytest.mark.parametrize("version", ["0.21.5", pytest.param("schema31", marks=pytest.mark.slow)])
def test_a_run_that_the_gateway_cannot_start_goes_to_a_runner(stopped, home, version):
    release = hermes(version).bridged()
    daemon = start(stopped, release)
    mishaps = """
        from cron import executions, scheduler
        stock = scheduler.run_one_job

        def run_one_job(job, **options):
            if job["id"] == "halfway":
                executions.mark_execution_running(job["execution_id"])
            elif job["id"] == "long":
                scheduler._inflight_min_allowance_minutes = lambda: 0
                assert "long" not in scheduler.sweep_stale_inflight()
                return stock(job, **options)
            raise ImportError("Hermes was updated under its gateway")

        scheduler.run_one_job = run_one_job
    """
    with ticker(daemon, release, mishaps) as gateway:
        save(home, *(job(home, name, HOUR) for name in ("unstarted", "halfway", "long")))
        long, halfway, unstarted = (
            daemon.json("cron", "run", name, status=None) for name in ("long", "halfway", "unstarted")
        )
    assert (long["status"], long["pid"]) == ("completed", gateway.pid)
    assert halfway["status"] == "unknown" and "updated under its gateway" in halfway["error"]
    assert unstarted["status"] == "completed" and unstarted["pid"] != gateway.pid
    assert [len(stamps(home, name)) for name in ("long", "halfway", "unstarted")] == [1, 0, 1]
    assert "the gateway could not start a run" in daemon.log


@pytest.mark.parametrize("version", ["0.19.0", "0.21.5"])
def test_a_job_that_the_gateway_is_still_running_waits_there(stopped, home, version):
    release = hermes(version).bridged()
    # With no Hermes of its own, the daemon waits for the gateway however slowly that answers.
    daemon = start(stopped)
    still_running = """
        import os, threading, time
        from pathlib import Path
        from cron import scheduler

        home = Path(os.environ["HERMES_HOME"])
        getattr(scheduler, "try_register_running_job", scheduler._running_job_ids.add)("busy")

        def finish():
            while not (home / "finish").exists():
                time.sleep(0.05)
            (home / "finished").write_text(str(time.time()))
            getattr(scheduler, "release_running_job", scheduler._running_job_ids.discard)("busy")

        threading.Thread(target=finish, daemon=True).start()
    """
    with ticker(daemon, release, still_running) as gateway:
        save(home, *(job(home, name, HOUR, every(HOUR)) for name in ("busy", "other")))
        daemon.ctl("cron", "run", "busy", "--no-wait")
        wait_for(lambda: runs(daemon, "busy")[0]["pid"] != daemon.pid)
        daemon.ctl("cron", "run", "other")
        assert [(run["status"], run["pid"]) for run in runs(daemon, "busy")] == [("claimed", gateway.pid)]
        (home / "finish").touch()
        wait_for_runs(daemon, "busy", "completed")
    (started,) = stamps(home, "busy")
    assert started > float((home / "finished").read_text())


def test_a_gateway_that_the_hook_does_not_fit_leaves_jobs_to_runners(stopped, home, tmp_path):
    """A copy of Hermes's package stands for a later release that registers running jobs differently."""
    release, later = hermes().bridged(), tmp_path / "later"
    shutil.copytree(hermes().site_packages / "cron", later / "cron")
    with open(later / "cron/scheduler.py", "a") as scheduler:
        scheduler.write("def try_register_running_job(job_id, lease): ...\ndef release_running_job(job_id): ...\n")
    daemon = start(stopped, release)
    command = [release.executable, "-c", "import hermes_state\n" + textwrap.dedent(TICKER)]
    with release.popen(home, *command, env={"PYTHONPATH": later}) as gateway:
        try:
            finding = wait_for(lambda: daemon.findings().get("bridge_hook_missing"))
            wait_for((home / "cron/ticker_heartbeat").exists)
            save(home, job(home, "once", 2))
            (run,) = wait_for_runs(daemon, "once", "completed")
        finally:
            gateway.kill()
    assert "cron.scheduler has try_register_running_job(job_id, lease) where" in finding["message"]
    assert run["pid"] != gateway.pid and len(runs(daemon)) == len(stamps(home, "once")) == 1


def test_with_the_clock_off_hermess_ticker_runs_jobs_through_the_daemon(stopped, home):
    (home / "hermesd").mkdir()
    (home / "hermesd/config.toml").write_text("[cron]\nclock = false\n")
    save(home, job(home, "due", 0, every(HOUR)))
    daemon = start(stopped)
    with ticker(daemon, hermes().bridged()):
        assert [run["source"] for run in wait_for_runs(daemon, "due", "completed")] == ["builtin"]
        wait_for(lambda: daemon.rpc("Cron/GetCronStatus")["health"]["firing"])
    assert len(stamps(home, "due")) == 1


def test_hermess_own_commands_in_another_zone_do_not_move_a_job(stopped, home):
    release = hermes().bridged()
    daemon = start(stopped, release)
    job(home, "mine", 0)
    (home / "config.yaml").write_text("timezone: Asia/Tokyo\n")
    in_utc = {"HERMES_TIMEZONE": "UTC"}
    arguments = ["0 9 1 1 *", "--name", "mine", "--script", "mine.sh", "--no-agent"]
    created = release.run(home, "cron", "create", *arguments, env=in_utc).stdout
    assert "won't fire" not in created
    before = daemon.json("cron", "show", "mine")
    assert before["next_run_at"].endswith("01-01T09:00:00+09:00")
    release.run(home, "cron", "run", "mine", env=in_utc)
    (run,) = daemon.json("cron", "history", "mine", "--output")
    assert (run["source"], run["status"]) == ("direct", "completed") and "stamped by mine.sh" in run["output"]
    assert daemon.json("cron", "show", "mine")["next_run_at"] == before["next_run_at"]


# Everything runs beside the mock model and under one strace, so no process escapes the trace.
SCENARIO = """
import json, os, subprocess, sys, time
from pathlib import Path

def ctl(*args):
    done = subprocess.run([sys.argv[1] + "/hermesctl", "--json", "cron", *args], capture_output=True, text=True)
    return json.loads(done.stdout or "null")

def until(condition):
    deadline = time.time() + 400
    while not condition():
        assert time.time() < deadline
        time.sleep(0.5)

def ran(job):
    return [run["pid"] for run in ctl("history") if (run["job_id"], run["status"]) == (job["id"], "completed")]

daemon, gateway = subprocess.Popen([sys.argv[1] + "/hermesd"]), None
try:
    until(lambda: ctl("status"))
    subprocess.run(["hermes", "chat", "-Q", "-t", "cronjob", "-q", sys.argv[2]], check=True)
    assert ctl("run", "chat")["status"] == "completed", ctl("history")
    gateway = subprocess.Popen(["hermes", "gateway", "run"])
    tick = Path(os.environ["HERMES_HOME"], "cron/.tick.lock")
    until(tick.exists if sys.argv[3] == "0.13.0" else lambda: ctl("status")["gateway_pid"])
    timed = ctl("create", time.strftime("%Y-%m-%dT%H:%M:%S"), "on time", "--name", "timed")
    until(lambda: ran(timed))
    subprocess.run(["hermes", "cron", "pause", ctl("show", "chat")["id"]], check=True)
    print(json.dumps({"daemon": daemon.pid, "in_gateway": ran(timed) == [gateway.pid]}))
finally:
    for process in filter(None, (gateway, daemon)):
        process.terminate()
        process.wait()
"""
CALLS = "clone,clone3,open,openat,creat,rename,renameat,renameat2,unlink,unlinkat,truncate"


def writers(trace):
    """The processes that opened jobs.json or the ledger for writing, or replaced or removed them."""
    process_of, found = {}, set()
    for file in trace.parent.glob(trace.name + ".*"):
        task, text = int(file.suffix[1:]), file.read_text(errors="replace")
        process_of.update((int(thread), task) for thread in re.findall(r"CLONE_THREAD.* = (\d+)$", text, re.M))
        for line in re.findall(r'^.*cron/(?:jobs\.json|executions\.db[-a-z]*)".*$', text, re.M):
            if "O_RDONLY" not in line:
                found.add((task, "jobs.json" if "jobs.json" in line else "ledger"))

    def process(task):
        return process(process_of[task]) if task in process_of else task

    return {(process(task), name) for task, name in found}


@needs("strace")
@pytest.mark.slow
@pytest.mark.parametrize("version", VERSIONS)
def test_only_the_daemon_writes_the_jobs_and_the_ledger(home, tmp_path, version):
    trace = tmp_path / "trace"
    create = {"action": "create", "schedule": "every 1h", "prompt": "from the chat", "name": "chat"}
    deferred = {"calls": [{"name": "cronjob_manage", "arguments": create}]}
    tool = (
        f"[[tool:tool_call {json.dumps(deferred)}]]"
        if version == "schema31"
        else f"[[tool:cronjob {json.dumps(create)}]]"
    )
    strace = ["strace", "-ff", "--seccomp-bpf", "-o", trace, "-e", f"trace={CALLS}"]
    done = (
        hermes(version)
        .bridged()
        .execute(home, *strace, sys.executable, "-c", SCENARIO, BIN, tool, version, model=True, timeout=900)
    )
    result = json.loads(next(line for line in done.stdout.splitlines() if line.startswith('{"daemon"')))
    assert writers(trace) == {(result["daemon"], "jobs.json"), (result["daemon"], "ledger")}
    assert result["in_gateway"] == (version != "0.13.0")
    assert query(home / "state.db", "SELECT count(*) FROM sessions WHERE source = 'cron'") == [(2,)]
    assert [record["state"] for record in saved(home).values() if record["name"] == "chat"] == ["paused"]
