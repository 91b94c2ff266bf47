"""What can be checked of the units and the deb without a service manager."""

import os
import subprocess

import pytest

from harness import BIN, REPO, needs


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
