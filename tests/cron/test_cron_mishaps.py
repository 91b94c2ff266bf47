"""Runs and edits that meet at a bad moment, and homes that are not tidy."""

import json

import pytest
from cron_support import HANG, every, job, runs, save, save_text, saved, stamps, start, wait_for_runs

from harness import wait_for
from harness.daemon import RpcError
from harness.hermes import NO_NETWORK, hermes

HOUR = 3600


@pytest.mark.parametrize(("version", "bridged"), [("0.19.0", False), ("0.19.0", True), ("schema31", True)])
def test_a_one_shot_that_is_rescheduled_while_it_runs_keeps_its_new_time(stopped, home, version, bridged):
    save(home, job(home, "once", 0, script=HANG))
    daemon = start(stopped, hermes(version).bridged() if bridged else hermes(version))
    wait_for(lambda: stamps(home, "once"))
    moved = daemon.json("cron", "edit", "once", "--schedule", "in 2h")
    (home / "scripts/release").touch()
    wait_for_runs(daemon, "once", "completed")
    wait_for(lambda: saved(home)["once"].get("last_status") == "ok")
    after = saved(home)["once"]
    assert (after["state"], after["next_run_at"], after["fire_claim"]) == ("scheduled", moved["next_run_at"], None)
    assert after["repeat"] == {"times": 1, "completed": 0}


def test_a_python_file_in_the_home_is_not_imported_by_a_runner(stopped, home):
    for name in ("json", "random"):
        (home / f"{name}.py").write_text("open('imported', 'w').close()\nraise SystemExit(1)\n")
    save(home, job(home, "once", 0))
    daemon = start(stopped, hermes())
    wait_for(lambda: runs(daemon, "once", "completed") or (home / "imported").exists())
    assert not (home / "imported").exists()


def test_hermes_is_found_behind_a_wrapper_that_sets_variables(stopped, tmp_path):
    wrapper, command = tmp_path / "hermes", hermes().venv / "bin/hermes"
    wrapper.touch(0o755)
    daemon = stopped.start(prefix=NO_NETWORK, PATH=f"{tmp_path}:/usr/bin:/bin")
    for body in (f'exec env A=1 {command} "$@"', f'REAL={command}\nexec "$REAL" "$@"'):
        wrapper.write_text(f"#!/bin/sh\n{body}\n")
        (python,) = daemon.json("setup", "--dry-run", "--python", wrapper)["pythons"]
        assert python == daemon.rpc("Cron/GetCronStatus")["runner_python"]
        assert python.startswith(str(hermes().venv))


@pytest.fixture
def waiting(stopped, home, tmp_path):
    """A daemon that has claimed a run of the job `once`, with a Hermes that cannot start it."""
    release = hermes().clone(tmp_path / "venv")
    (release.site_packages / "hermes_logging.py").write_text("raise ImportError('half updated')")
    save(home, job(home, "once", 0))
    wait_for_runs(start(stopped, release), "once", "claimed")
    return stopped


def test_a_waiting_run_outlasts_a_slip_in_its_jobs_entry(waiting, home):
    waiting.stop()
    whole = json.dumps({"jobs": [saved(home)["once"]]})
    save_text(home, whole.replace('"once.sh",', '"once.sh"'))
    daemon = start(waiting, hermes())
    wait_for(lambda: "cron_file_broken" in daemon.findings())
    assert [run["status"] for run in runs(daemon)] == ["claimed"]
    save_text(home, whole)
    wait_for_runs(daemon, "once", "completed")


def test_a_run_cannot_be_taken_in_the_daemons_own_name(waiting):
    (run,) = runs(waiting)
    with pytest.raises(RpcError, match="is the daemon's"):
        waiting.rpc("Cron/TakeRun", run_id=run["id"], process_id=run["process_id"])
    taken = [waiting.rpc("Cron/TakeRun", run_id=run["id"], process_id=name)["job_json"] for name in ("one", "two")]
    assert [bool(order) for order in taken] == [True, False]


def test_the_zone_in_the_environment_holds_while_config_yaml_is_broken(stopped, home):
    (home / ".env").write_text("HERMES_TIMEZONE=Asia/Tokyo\n")
    (home / "config.yaml").write_text("model: [unclosed\n")
    assert start(stopped).json("cron", "create", "0 9 * * *", "p")["next_run_at"].endswith("T09:00:00+09:00")


def test_hermes_does_not_wait_for_ever_on_a_frozen_daemon(stopped, home):
    save(home, job(home, "later", HOUR, every(HOUR)))
    code = """
        import os, pathlib, signal, sys
        from cron import jobs
        from hermesd.hooks import cron_clock, cron_jobs

        loaded = jobs.load_jobs()
        cron_jobs.CALL_WAIT = cron_clock.CALL_WAIT = 0.2
        os.kill(int(sys.argv[1]), signal.SIGSTOP)
        while any(") T " not in stat.read_text() for stat in pathlib.Path("/proc", sys.argv[1]).glob("task/*/stat")):
            pass
        for call in (jobs.load_jobs, lambda: jobs.save_jobs([{**loaded[0], "name": "new"}]), jobs.get_due_jobs):
            try:
                call()
            except Exception as error:
                print(error)
    """
    assert hermes().bridged().python(home, code, start(stopped).pid, timeout=90).count("did not answer") == 3
