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
