"""Moving in and out."""

import os
import plistlib
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from harness import BIN, REPO, is_fenced, query, wait_for
from harness.install import PLACE, SAVE, Machine, copy_programs, snapshot


def test_hermes_moves_in_and_out_with_every_session(machine, home):
    installed = machine.install_hermes()
    assert not machine.save(installed, "before")
    with closing(sqlite3.connect(home / "state.db")) as conn:
        conn.execute("PRAGMA journal_mode = delete")
    stock = snapshot(installed.venv)

    untouched = snapshot(home.parent)
    plan = machine.json("setup", "--dry-run")
    assert (plan["status"], plan["service"], plan["pythons"]) == ("planned", "on-demand", [str(installed.executable)])
    assert snapshot(home.parent) == untouched

    assert machine.json("setup")["status"] == "changed"
    assert is_fenced(home / "state.db")
    assert query(home / "state.db", "PRAGMA journal_mode") == [("wal",)]
    assert query(home / "state.db", "SELECT * FROM state_meta WHERE key = 'hermesd.setup'") == []
    assert machine.save(installed, "during")

    pid, bridged = machine.pid, snapshot(installed.venv)
    assert machine.json("setup")["status"] == "unchanged"
    assert machine.json("uninstall", "--dry-run")["status"] == "planned"
    assert (machine.pid, snapshot(installed.venv)) == (pid, bridged)
    assert [backup["kind"] for backup in machine.json("backup", "list")].count("setup") == 1

    machine.ctl("daemon", "stop")
    assert machine.save(installed, "on-demand")
    assert machine.pid not in (None, pid)

    assert machine.json("uninstall")["warnings"] == []
    assert (machine.pid, snapshot(installed.venv)) == (None, stock)
    assert not (home / "plugins").exists() and not (home / PLACE / "bridge").exists()
    assert query(home / "state.db", "PRAGMA journal_mode") == [("delete",)]
    assert not machine.save(installed, "after")
    assert machine.sessions() == {"before", "during", "on-demand", "after"}
    assert machine.json("uninstall")["status"] == "unchanged"


def test_the_install_script_gives_someone_without_hermes_an_empty_store(machine, home):
    home.rmdir()
    # A release carries the bridge's library inside hermesctl. A debug build looks beside itself.
    (machine.user / ".local/bin").mkdir(parents=True)
    shutil.copy(BIN / "libhermesd_native.so", machine.user / ".local/bin")
    env = {**machine.env, "BINARIES": str(BIN)}
    done = subprocess.run([REPO / "packaging/install.sh"], env=env, cwd="/", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    machine.bin = machine.user / ".local/bin"
    assert machine.record["hermesd"] == str(machine.bin / "hermesd")
    assert machine.json("sessions", "list") == []


def test_a_python_that_is_named_must_have_hermes(machine, home):
    assert "Hermes is not installed" in machine.ctl("setup", "--python", shutil.which("python3"), status=1).stderr
    assert "not a working Python" in machine.ctl("setup", "--python", "/bin/true", status=1).stderr
    assert not (home / "hermesd").exists()


@pytest.mark.parametrize("how", ["path", "shim", "named"])
def test_each_kind_of_installation_is_found(machine, tmp_path, how):
    installed = machine.install_hermes(machine.user / "my-venv")
    launcher, args, env = machine.user / ".local/bin/hermes", [], {}
    launcher.parent.mkdir(parents=True)
    if how == "path":
        (tmp_path / "hermes").symlink_to(installed.venv / "bin/hermes")
        env = {"PATH": tmp_path}
    elif how == "shim":
        launcher.write_text(f'#!/usr/bin/env bash\nunset PYTHONPATH\nexec "{installed.venv}/bin/hermes" "$@"\n')
    elif how == "named":
        args = ["--python", installed.venv]
    assert machine.json("setup", "--dry-run", *args, **env)["pythons"] == [str(installed.executable)]


def test_running_processes_are_named(machine, home, tmp_path):
    installed = machine.install_hermes()
    hold = "from hermes_state import SessionDB; db = SessionDB(); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    (tmp_path / "other").mkdir()
    with (
        installed.popen(home, installed.executable, "-c", hold, **pipes) as old,
        installed.popen(tmp_path / "other", installed.executable, "-c", hold, **pipes) as of_another_home,
    ):
        assert old.stdout.readline() and of_another_home.stdout.readline()
        report = machine.json("setup")
        assert [process["pid"] for process in report["restart"]] == [old.pid]
        assert "the fence is not up yet" in report["warnings"][0]
        old.communicate("\n")
        of_another_home.communicate("\n")
    wait_for(lambda: is_fenced(home / "state.db"))

    with installed.popen(home, installed.executable, "-c", hold, **pipes) as new:
        assert new.stdout.readline()
        assert machine.json("setup")["restart"] == []
        assert f"pid {new.pid}" in machine.ctl("uninstall", status=1).stderr
        assert f"pid {new.pid}" in machine.ctl("uninstall", "--yes").stdout
        new.kill()


def test_a_hermes_that_setup_never_saw_is_named_under_any_of_its_names(machine, home, tmp_path):
    machine.ctl("setup", "--no-bridge", "--no-backup")
    script = tmp_path / ".hermes-wrapped"
    script.write_text("print(flush=True)\ninput()\nfrom hermes_cli.main import main\n")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, script.name], cwd=tmp_path, env=machine.env, **pipes) as running:
        running.stdout.readline()
        refusal = machine.ctl("uninstall", status=None).stderr
        running.kill()
    assert f"pid {running.pid}" in refusal


FAIL_THE_PROOF = "import sys\nif any(word.endswith('state.db') for word in sys.argv): import os; os._exit(1)\n"


def test_a_failed_setup_is_undone(machine, home):
    installed = machine.install_hermes()
    machine.save(installed, "before")
    stock = snapshot(installed.venv)
    (installed.site_packages / "sitecustomize.py").write_text(FAIL_THE_PROOF)
    assert "a write through the bridge failed" in machine.ctl("setup", status=1).stderr
    (installed.site_packages / "sitecustomize.py").unlink()
    assert (machine.pid, snapshot(installed.venv)) == (None, stock)
    assert not machine.save(installed, "after")


def test_a_failed_setup_leaves_an_environments_own_bridge_in_use(machine, home):
    installed = machine.install_hermes()
    machine.ctl("setup", "--bridge-only")
    hook = (installed.site_packages / "hermesd.pth").read_text()
    (installed.site_packages / "sitecustomize.py").write_text(FAIL_THE_PROOF)
    assert "a write through the bridge failed" in machine.ctl("setup", status=1).stderr
    assert (installed.site_packages / "hermesd.pth").read_text() == hook


def test_a_file_that_is_not_a_database_stops_setup_at_the_backup(machine, home):
    installed = machine.install_hermes()
    (home / "state.db").write_bytes(b"not a database" * 1000)
    assert "--no-backup" in machine.ctl("setup", status=1).stderr
    assert not (installed.site_packages / "hermesd.pth").exists()
    assert (home / "state.db").read_bytes() == b"not a database" * 1000


def test_two_homes_share_one_environment(machine, tmp_path):
    installed = machine.install_hermes(tmp_path / "venv")
    with Machine(tmp_path / "second") as second:
        for each in (machine, second):
            each.ctl("setup", "--python", installed.executable)
        machine.ctl("uninstall")
        assert second.save(installed, "bridged")
        assert not machine.save(installed, "direct")
        second.ctl("uninstall")
    assert not (installed.site_packages / "hermesd.pth").exists()


def test_a_copy_of_a_home_is_not_set_up(machine, home, tmp_path):
    installed = machine.install_hermes(tmp_path / "venv")
    machine.ctl("setup", "--python", installed.venv)
    with Machine(shutil.copytree(home, tmp_path / "copy")) as copy:
        copy.ctl("sessions", "list", status=3)
        assert not copy.save(installed, "in the copy")
        copy.ctl("uninstall")
    assert machine.save(installed, "in the original")
    assert machine.sessions() == {"in the original"}


def test_a_damaged_record_does_not_stand_in_the_way_of_uninstall(machine, home):
    installed = machine.install_hermes()
    machine.ctl("setup")
    (home / "hermesd/setup.json").write_text("{")
    machine.ctl("uninstall")
    assert machine.pid is None and not (installed.site_packages / "hermesd.pth").exists()
    assert not machine.save(installed, "after")


def test_an_upgrade_replaces_the_bridge_and_the_daemon(machine, home, tmp_path):
    machine.bin = copy_programs(tmp_path / "bin")
    machine.ctl("setup")
    old, errors = machine.pid, home / "hermesd/bridge/hermesd/errors.py"
    errors.write_text(errors.read_text() + "# of an older release\n")
    os.replace(shutil.copy(BIN / "hermesd", tmp_path), machine.bin / "hermesd")
    machine.ctl("setup", "--refresh")
    assert machine.pid not in (None, old)
    assert "older release" not in errors.read_text()
    assert machine.json("setup", "--refresh")["status"] == "unchanged"


def test_a_daemon_that_something_else_runs(machine, daemon, tmp_path):
    installed = machine.install_hermes(tmp_path / "venv")
    machine.ctl("setup", "--service", "external", "--python", installed.venv)
    assert machine.pid == daemon.pid
    daemon.stop()
    machine.ctl("sessions", "list", status=3)
    with installed.popen(daemon.home, installed.executable, "-c", SAVE, "waited", stdout=subprocess.PIPE) as waiting:
        daemon.start()
        assert "hermesd" in waiting.communicate()[0]


def test_on_demand_listens_at_the_socket_that_the_shell_exports(machine, tmp_path, tmp_path_factory):
    installed, socket = machine.install_hermes(), tmp_path_factory.mktemp("run") / "d.sock"
    exported = {"HERMESD_SOCKET": socket}
    assert "Unset HERMESD_SOCKET" in machine.ctl("setup", "--service", "systemd-user", status=1, **exported).stderr
    assert "After a reboot, cron jobs wait" in machine.ctl("setup", "--service", "on-demand", **exported).stdout
    assert machine.json("setup")["status"] == "unchanged"
    for shell in (exported, {}):
        machine.ctl("daemon", "stop")
        machine.ctl("sessions", "list", **shell)
        assert machine.json("daemon", "status")["socket"] == str(socket)
    machine.ctl("sessions", "list", status=3, HERMESD_SOCKET=tmp_path / "elsewhere")

    with Machine(tmp_path / "second") as second:
        assert f"the daemon of {machine.home}" in second.ctl("setup", status=1, **exported).stderr
        machine.ctl("setup", "--home", second.home, "--python", installed.venv, **exported)
        assert second.pid not in (None, machine.pid)


# Stands in for launchd: it runs the agent's program, and knows whether it is loaded.
LAUNCHCTL = """#!{python}
import os, pathlib, plistlib, subprocess, sys
verb, target, loaded = sys.argv[1], sys.argv[2], pathlib.Path(__file__).with_name("loaded")
if verb == "bootstrap":
    program = plistlib.loads(pathlib.Path(sys.argv[3]).read_bytes())["ProgramArguments"]
    loaded.write_text(str(subprocess.Popen(program, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).pid))
elif verb == "bootout":
    os.kill(int(loaded.read_text()), 15)
    loaded.unlink()
else:
    sys.exit(target.count("/") == 2 and not loaded.exists())
"""


def test_the_launchd_agent_names_the_home_whatever_its_characters(tmp_path):
    with Machine(tmp_path / "R&D <@LOG@> '100%' \"$a\\\r\nb") as machine:
        launchctl = tmp_path / "tools/launchctl"
        launchctl.parent.mkdir()
        launchctl.write_text(LAUNCHCTL.format(python=sys.executable))
        launchctl.chmod(0o755)
        assert machine.json("setup", PATH=launchctl.parent)["service"] == "launchd"
        (agent,) = (machine.user / "Library/LaunchAgents").iterdir()
        definition = plistlib.loads(agent.read_bytes())
        assert definition["ProgramArguments"] == [str((BIN / "hermesd").resolve()), "--home", str(machine.home)]
        assert agent.name == definition["Label"] + ".plist"
        machine.ctl("uninstall", PATH=launchctl.parent)
        assert not agent.exists()
        wait_for(lambda: machine.pid is None)
