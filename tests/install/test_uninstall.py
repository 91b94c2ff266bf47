"""What uninstall must not leave behind."""

import os
import signal

import pytest
from upkeep.upkeep_stores import MESSAGES, count, edit, fill, rebuilding

from harness.hermes import hermes
from harness.install import PLACE

HALF_REBUILT = f"""
    DELETE FROM messages_fts;
    DELETE FROM messages_fts_trigram;
    INSERT INTO state_meta VALUES
        ('hermesd.fts_rebuild_progress', 0), ('hermesd.fts_rebuild_high_water', {MESSAGES});
"""


@pytest.fixture
def database(machine, home):
    """The store of a home that is set up, whose daemon stopped in the middle of an index rebuild."""
    machine.ctl("setup", "--no-bridge")
    machine.ctl("daemon", "stop")
    fill(home / "state.db")
    edit(home / "state.db", HALF_REBUILT)
    return home / "state.db"


def test_an_index_rebuild_is_finished_first(machine, database):
    machine.ctl("uninstall", "--dry-run")
    assert machine.pid is None
    assert machine.json("uninstall")["warnings"] == []
    assert machine.pid is None and not rebuilding(database)
    assert count(database, "messages_fts('needle')") == MESSAGES


def test_a_rebuild_that_cannot_be_finished_stops_uninstall_until_it_is_waived(machine, home, database):
    refuse = "BEFORE DELETE ON state_meta WHEN old.key LIKE '%high_water' BEGIN SELECT RAISE(ABORT, 'no room'); END"
    edit(database, f"CREATE TRIGGER in_the_way {refuse}")
    refusal = machine.ctl("uninstall", status=1).stderr
    assert "no room" in refusal and "--no-wait" in refusal
    assert (home / "hermesd/setup.json").exists()
    machine.ctl("uninstall", "--no-wait")
    assert machine.pid is None and not (home / PLACE / "setup.json").exists()


def test_the_bridge_stays_while_a_daemon_out_of_reach_holds_the_fence(machine, daemon, home):
    installed = machine.install_hermes()
    machine.ctl("setup", "--service", "external", "--no-backup")
    daemon.process.send_signal(signal.SIGSTOP)
    os.waitpid(daemon.pid, os.WUNTRACED)
    daemon.socket.unlink()
    assert "cannot be stopped from here" in machine.ctl("uninstall", status=1).stderr
    assert machine.record["service"] == "external" and (installed.site_packages / "hermesd.pth").exists()


CLONE_AND_MOVE = """
    from hermes_cli import profiles
    profiles.create_profile("twin", clone_all=True, no_alias=True)
    for name in ("twin", "older"):
        profiles.import_profile(str(profiles.export_profile(name, f"{name}.tar.gz")), f"{name}-again")
"""


@pytest.mark.parametrize("version", ["0.13.0", "0.19.0"])
def test_stock_hermes_copies_nothing_of_ours_and_the_next_setup_has_it_all(machine, home, version):
    (home / "config.yaml").write_text("{}\n")
    machine.ctl("setup", "--no-bridge")
    machine.ctl("backup", "create")
    backups = {backup["id"] for backup in machine.json("backup", "list")}
    machine.ctl("daemon", "stop")
    # A clone that a Hermes without the bridge made meanwhile.
    (home / "profiles/older").mkdir()
    (home / "profiles/older/config.yaml").write_text("{}\n")
    (home / "profiles/older/hermesd").symlink_to(PLACE)

    assert str(home / PLACE) in machine.ctl("uninstall", "--no-wait").stdout
    hermes(version).python(home, CLONE_AND_MOVE)
    assert [path for path in home.rglob("*") if path.name == "hermesd"] == []

    machine.ctl("setup", "--no-bridge")
    assert backups and backups <= {backup["id"] for backup in machine.json("backup", "list")}
    assert list((home / PLACE).rglob("*.superseded")) == []
