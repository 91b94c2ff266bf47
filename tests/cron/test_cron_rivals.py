"""A second scheduler beside the daemon's clock."""

import pytest
from cron_support import HANG, job, runs, save, saved, stamps, start

from harness import wait_for
from harness.hermes import hermes


@pytest.mark.parametrize("version", ["0.19.0", "schema31"])
def test_a_long_one_shot_runs_once_under_two_schedulers_and_no_edit_is_lost(stopped, home, version):
    release = hermes(version).bridged()
    daemon = start(stopped, release)
    save(home, job(home, "once", 0, script=HANG))
    with release.popen(home, "hermes", "cron", "tick") as rival:
        try:
            wait_for(lambda: stamps(home, "once"))
            for number in range(5):
                daemon.rpc("Cron/CreateJob", fields={"schedule": "every 1h", "prompt": "p", "name": f"job {number}"})
                daemon.rpc("Cron/PauseJob", job=f"job {number}")
            release.run(home, "cron", "tick")
        finally:
            (home / "scripts/release").touch()
    assert rival.returncode == 0
    wait_for(lambda: saved(home).get("once", {"state": "completed"}).get("state") == "completed")
    assert len(stamps(home, "once")) == len(runs(daemon)) == 1
    assert [record["state"] for name, record in saved(home).items() if name != "once"] == ["paused"] * 5
