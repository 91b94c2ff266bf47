"""A job gets what Hermes's gateway service would give it, whoever started the daemon."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest
from cron_support import every, job, save, wait_for_runs

from harness import BIN, wait_for
from harness.hermes import NO_NETWORK, hermes
from harness.install import Machine

HOUR = 3600
OFFLINE = "HERMES_DISABLE_LAZY_INSTALLS=1\n"
# Describes the process that a job's script runs in.
LOOK = """
{ env; echo "umask=$(umask)"; echo "file_size=$(ulimit -f)"; echo "runner_folder=$(readlink /proc/$PPID/cwd)"
  echo "runner_files=$(readlink /proc/$PPID/fd/* | xargs)"; sed -n 's/^SigIgn:\\s*/ignored=/p' /proc/$PPID/status
  echo "runner_libraries=$(grep -o '_native.abi3.so' /proc/$PPID/maps | xargs)"
} > "$0.new"; mv "$0.new" "$0.seen"
"""
SYSTEMD_RUN = """#!/bin/sh
echo "$@" > "$0.said"
while [ "$1" != -- ]; do shift; done; shift
umask 22
exec env -i "$@"
"""


def seen_by(home, name="look"):
    file = home / f"scripts/{name}.sh.seen"
    wait_for(file.exists)
    seen = dict(line.split("=", 1) for line in file.read_text().splitlines() if "=" in line)
    file.unlink()
    return seen


def tool(command):
    return f"[[tool:terminal {json.dumps({'command': command})}]]"


@pytest.fixture
def machine(home):
    with Machine(home) as machine:
        yield machine


def set_up(machine, release, service="on-demand"):
    """With the default profile's job `look`, a profile `work` that has secrets, and no daemon running."""
    home, work = machine.home, machine.home / "profiles/work"
    (work / "home").mkdir(parents=True)
    (home / ".env").write_text(OFFLINE + "OWN=default\n")
    (work / ".env").write_text(OFFLINE + "OF_WORK=secret\nHERMES_TIMEZONE=Asia/Tokyo\n")
    save(home, job(home, "look", HOUR, every(HOUR), script=LOOK))
    machine.ctl("setup", "--service", service, "--no-backup", "--python", release.venv)
    machine.ctl("daemon", "stop")
    return work


def test_a_chats_yolo_and_secrets_reach_no_job_of_another_profile(machine, home, tmp_path):
    release = machine.install_hermes(tmp_path / "venv")
    set_up(machine, release)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    ctl, remove = shlex.quote(str(BIN / "hermesctl")), shlex.quote(tool(f"rm -r {scratch}"))
    steps = f"""
        set -e
        cp "$HERMES_HOME/config.yaml" "$HERMES_HOME/profiles/work"
        (umask 0; ulimit -Sf 100000; trap '' USR1; exec 7>{tmp_path}/held; hermes -p work --yolo chat -Q -q hello)
        {ctl} cron create 'every 1h' {remove} --name remove
        {ctl} cron run remove
        {ctl} cron run look
    """
    printed = release.execute(home, "bash", "-c", steps, model=True, env={"OF_THE_SHELL": "1"}).stdout
    assert scratch.exists() and "BLOCKED" in printed
    assert machine.json("cron", "create", "0 9 * * *", "p")["next_run_at"].endswith("T09:00:00+00:00")

    seen = seen_by(home)
    assert not {"OF_WORK", "OF_THE_SHELL", "HERMES_YOLO_MODE", "HERMES_TIMEZONE", "HERMES_INTERACTIVE"} & set(seen)
    assert (seen["OWN"], seen["HERMES_HOME"], seen["runner_folder"]) == ("default", str(home), str(home))
    assert (seen["umask"], seen["file_size"]) == ("0022", "unlimited")
    assert "held" not in seen["runner_files"] and not int(seen["ignored"], 16) & 1 << 9
    assert (seen["HOME"], seen["LANG"]) == (str(machine.user), "C.UTF-8")
    assert seen["PATH"].startswith(f"{release.venv}/bin:")
    assert b"OF_WORK" not in Path(f"/proc/{machine.pid}/environ").read_bytes()


@pytest.mark.parametrize(
    ("version", "chat"),
    [
        ("0.13.0", ["-z"]),
        pytest.param("0.13.0", ["chat", "-Q", "-q"], marks=pytest.mark.slow),
        pytest.param("0.19.0", ["-z"], marks=pytest.mark.slow),
        pytest.param("schema31", ["-z"], marks=pytest.mark.slow),
    ],
)
def test_a_daemon_run_by_hand_from_a_chat_keeps_nothing_of_the_chat(stopped, home, version, chat):
    work = home / "profiles/work"
    work.mkdir(parents=True)
    (work / ".env").write_text("OF_WORK=secret\n")
    hermes(version).run(work, *chat, tool(f"env -0 > {work}/of-chat"), model=True)
    stopped.env = dict(pair.split("=", 1) for pair in (work / "of-chat").read_text().split("\0") if pair)
    assert stopped.env["OF_WORK"] == "secret"
    assert b"OF_WORK" not in Path(f"/proc/{stopped.start(prefix=NO_NETWORK).pid}/environ").read_bytes()


def test_after_an_upgrade_with_no_setup_jobs_keep_the_users_path_and_zone(machine, home, tmp_path):
    set_up(machine, machine.install_hermes(tmp_path / "venv"))
    record = machine.record
    del record["variables"]
    (home / "hermesd/setup.json").write_text(json.dumps(record))
    (home / "hermesd/bridge/hermesd/_load.py").unlink()
    machine.ctl("cron", "run", "look", PATH=f"{tmp_path}/tools:/usr/bin:/bin", TZ="Asia/Tokyo", OF_THE_SHELL="1")
    seen = seen_by(home)
    assert f"{tmp_path}/tools" in seen["PATH"] and seen["TZ"] == "Asia/Tokyo" and "OF_THE_SHELL" not in seen

    wait_for(lambda: machine.record.get("variables"))
    machine.ctl("daemon", "stop")
    made = machine.json("cron", "create", "0 9 * * *", "--script", "look.sh", "--no-agent", TZ="UTC")
    assert made["next_run_at"].endswith("T09:00:00+09:00")


def test_a_containers_environment_and_the_profiles_settings_reach_jobs(stopped, home):
    release = hermes("0.13.0")
    (home / "hermesd").mkdir()
    (home / "hermesd/config.toml").write_text('[environment]\nHTTPS_PROXY = "http://proxy.invalid"\n')
    (home / "config.yaml").write_text("terminal:\n  backend: docker\n")
    save(home, job(home, "look", 0, script=LOOK))
    given = {"OPENROUTER_API_KEY": "key", "AWS_REGION": "north", "HERMES_TIMEZONE": "Asia/Tokyo"}
    stopped.start(prefix=NO_NETWORK, PATH=f"{release.venv}/bin:/usr/bin:/bin", HERMES_YOLO_MODE="1", **given)
    seen = seen_by(home)
    assert given.items() <= seen.items() and "HERMES_YOLO_MODE" not in seen
    assert (seen["HTTPS_PROXY"], seen["TERMINAL_ENV"]) == ("http://proxy.invalid", "docker")
    assert seen["VIRTUAL_ENV"] == str(release.venv)
    wait_for_runs(stopped, "look", "completed")


def test_a_unit_gives_jobs_the_same_but_for_its_own_variables(machine, stopped, home, tmp_path):
    """`systemd-run` is a stand-in that starts its command with an empty environment."""
    set_up(machine, machine.install_hermes(tmp_path / "venv"))
    machine.ctl("cron", "run", "look")
    on_demand = seen_by(home)
    machine.ctl("daemon", "stop")

    (home / "hermesd/setup.json").write_text(json.dumps({**machine.record, "service": "systemd-user"}))
    stand_in = machine.user / ".local/bin/systemd-run"
    stand_in.parent.mkdir(parents=True)
    stand_in.write_text(SYSTEMD_RUN)
    stand_in.chmod(0o755)
    as_unit = [*NO_NETWORK, "sh", "-c", 'umask 77; export SYSTEMD_EXEC_PID=$$ INVOCATION_ID=1; exec "$@"', "sh"]
    path = f"{stand_in.parent}:{on_demand['PATH'].partition(':')[2]}"
    stopped.start(prefix=as_unit, PATH=path, OF_THE_UNIT="secret", AWS_SECRET_ACCESS_KEY="for backups")
    for works in (True, False):
        stopped.ctl("cron", "run", "look")
        seen = seen_by(home)
        assert seen["OF_THE_UNIT"] == "secret" and not {"AWS_SECRET_ACCESS_KEY", "INVOCATION_ID"} & set(seen)
        assert seen["PATH"].replace(f"{stand_in.parent}:", "") == on_demand["PATH"].replace(f"{stand_in.parent}:", "")
        for name in ("HOME", "HERMES_HOME", "LANG", "OWN", "umask", "runner_folder"):
            assert seen[name] == on_demand[name]
        wait_for(lambda: ("cron_runner_confined" in stopped.findings()) != works)  # noqa: B023 - called at once
        stand_in.write_text("#!/bin/sh\necho 'Failed to connect to bus' >&2\nexit 1\n")
    assert "secret" not in Path(f"{stand_in}.said").read_text()


def test_jobs_follow_hermes_into_a_new_environment(machine, home, tmp_path):
    old, linked, activated = (machine.install_hermes(tmp_path / name) for name in ("old", "linked", "activated"))
    link = tmp_path / "bin/hermes"
    link.parent.mkdir()
    link.symlink_to(old.venv / "bin/hermes")
    (home / ".env").write_text(OFFLINE)
    save(home, job(home, "look", HOUR, every(HOUR), script=LOOK))
    machine.ctl("setup", "--service", "on-demand", "--no-backup", PATH=f"{link.parent}:/usr/bin:/bin")

    def runs_jobs():
        machine.ctl("cron", "run", "look")
        seen = seen_by(home)
        assert "_native.abi3.so" in seen["runner_libraries"]
        return Path(seen["PATH"].partition(":")[0]).parent

    link.unlink()
    link.symlink_to(linked.venv / "bin/hermes")
    assert runs_jobs() == linked.venv
    activated.run(home, "cron", "list")
    assert runs_jobs() == activated.venv
    old.run(home, "gateway", "--help")
    assert (home / "hermesd/hermes-command").read_text() == str(activated.venv / "bin/hermes")


def standard_install(home, user):
    """The layout of Hermes's installer around a real release, which writes its own launcher."""
    release, checkout = hermes("schema31"), home / "hermes-agent"
    listed = next(release.site_packages.glob("hermes_agent*/RECORD")).read_text().splitlines()
    names = {line.split(",")[0].split("/")[0] for line in listed} - {"..", "__pycache__"}
    checkout.mkdir()
    subprocess.run(["cp", "-a", *(release.site_packages / name for name in names), checkout], check=True)
    python, launchers = release.executable.resolve(), checkout / ".hermes/bin"
    launchers.mkdir(parents=True)
    code = """
        import pathlib, sys
        from hermes_cli._launchers import mint_launcher
        from pm.environments import install_state_dir
        checkout, launchers, python = map(pathlib.Path, sys.argv[1:])
        mint_launcher("hermes", checkout, launchers, python, None)
        print(install_state_dir(checkout))
    """
    install = Path(release.python(home, code, checkout, launchers, python).strip())
    generation = install / "environments/first"
    release.clone(generation / "venv")
    (generation / ".lease-managed").touch()
    (install / "facts.json").write_text(json.dumps({"packages": {"venv": {"environment": f"{generation}/venv"}}}))
    command = user / ".local/bin/hermes"
    command.parent.mkdir(parents=True)
    command.write_text(f'#!/bin/sh\nexec {launchers}/hermes "$@"\n')
    command.chmod(0o755)
    return checkout, generation


def test_on_the_standard_install_a_job_runs_the_live_source_under_a_lease(machine, home):
    checkout, generation = standard_install(home, machine.user)
    # Nothing is installed in Hermes's store of tools, so the live source names a folder in its place.
    with (checkout / "pm/install.py").open("a") as source:
        source.write("\n_store_path_dirs = lambda: ['/tools/ripgrep']\n")
    (home / ".env").write_text(OFFLINE)
    save(home, job(home, "look", HOUR, every(HOUR), script=LOOK))
    machine.ctl("setup", "--service", "on-demand", "--no-backup")
    machine.ctl("cron", "run", "look")
    seen = seen_by(home)
    assert f"{generation}/.leases/" in seen["runner_files"]
    assert {"/tools/ripgrep", f"{generation}/venv/bin"} <= set(seen["PATH"].split(os.pathsep))
    assert "_native.abi3.so" in seen["runner_libraries"]
