"""What can be checked of the units and the deb without a service manager."""

import os
import re
import shlex
import subprocess

import pytest

from harness import BIN, REPO, needs
from harness.install import Machine, copy_programs


@needs("systemd-analyze")
@pytest.mark.parametrize(("folder", "unit"), [(".", "hermesd"), (".", "hermesd@root"), ("user", "hermesd")])
def test_systemd_has_no_complaint_about_the_units(tmp_path, folder, unit):
    for source in (REPO / "systemd" / folder).glob("hermesd*"):
        (tmp_path / source.name).write_text(source.read_text().replace("/usr/bin/hermesd", str(BIN / "hermesd")))
    scope = "--user" if folder == "user" else "--system"
    command = [
        "systemd-analyze",
        scope,
        "verify",
        "--man=no",
        *(tmp_path / f"{unit}.{kind}" for kind in ("service", "socket")),
    ]
    done = subprocess.run(command, env={**os.environ, "XDG_RUNTIME_DIR": tmp_path}, capture_output=True, text=True)
    assert (done.returncode, [line for line in done.stderr.splitlines() if "hermesd" in line]) == (0, [])


# Stands in for systemctl, up to the point at which the units are written.
SYSTEMCTL = """#!/bin/sh
case $2 in
show) echo "$HOME/.config/systemd/user" ;;
daemon-reload) cp -R "$HOME/.config/systemd/user/." "$HOME/written"; exit 1 ;;
esac
"""


@needs("systemd-analyze")
def test_systemd_takes_the_unit_that_setup_writes_whatever_the_paths(tmp_path):
    odd = 'it\'s "100%h" \\ ${HOME}\nUser=x'
    with Machine(tmp_path / f"home {odd}") as machine:
        machine.bin = copy_programs(tmp_path / odd)
        (tmp_path / "systemctl").write_text(SYSTEMCTL)
        (tmp_path / "systemctl").chmod(0o755)
        machine.ctl("setup", "--service", "systemd-user", status=1, PATH=f"{tmp_path}:/usr/bin:/bin")
    command = ["systemd-analyze", "--user", "verify", "--man=no", machine.user / "written/hermesd.service"]
    env = {**os.environ, "XDG_RUNTIME_DIR": tmp_path, "SYSTEMD_LOG_LEVEL": "debug"}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"Environment: HERMES_HOME={machine.home}\n" in done.stdout
    # The dump quotes each word as a shell would. systemd turns `$$` into `$` when it starts the program.
    line = re.search(r"ExecStart:\s+Command Line: (.*)", done.stdout)[1]
    words = [word.replace("\\$", "$").replace("$$", "$").replace("\\n", "\n") for word in shlex.split(line)]
    assert words == ["/bin/sh", "-c", 'exec "$0"', str(machine.bin / "hermesd")]


def test_the_template_differs_from_the_plain_unit_only_in_its_user():
    def settings(name):
        lines = (REPO / "systemd" / name).read_text().splitlines()
        return [line for line in lines if not line.startswith(("#", "Description=", "User=", "SocketUser="))]

    for kind in ("service", "socket"):
        assert settings(f"hermesd@.{kind}") == settings(f"hermesd.{kind}")


@needs("dpkg-shlibdeps")
def test_the_deb_runs_the_main_job_outside_the_checkout(machine, tmp_path):
    deb = subprocess.check_output([REPO / "packaging/deb/build.sh", BIN, tmp_path], text=True).strip()
    subprocess.run(["dpkg-deb", "--extract", deb, tmp_path / "tree"], check=True)
    usr = tmp_path / "tree/usr"
    for path in (
        "lib/systemd/system/hermesd@.socket",
        "lib/systemd/user/hermesd.service",
        "share/man/man1/hermesctl-sessions-list.1.gz",
        "share/man/man1/hermesd.1.gz",
        "share/zsh/vendor-completions/_hermesctl",
    ):
        assert (usr / path).stat().st_size

    installed = machine.install_hermes()
    machine.bin = usr / "bin"
    machine.ctl("setup")
    assert machine.save(installed, "packaged")
    assert [session["id"] for session in machine.json("sessions", "list")] == ["packaged"]


def test_bash_completes_commands(machine):
    script = machine.ctl("completions", "bash").stdout
    ask = 'COMP_WORDS=(hermesctl unin); COMP_CWORD=1; _hermesctl hermesctl unin hermesctl; echo "${COMPREPLY[@]}"'
    assert subprocess.check_output(["bash"], input=f"{script}\n{ask}", text=True).split() == ["uninstall"]
