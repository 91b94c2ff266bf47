"""`install.sh` on a release's files, from a folder and from a local web server."""

import hashlib
import os
import shlex
import shutil
import subprocess
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness import BIN, REPO, needs

PLATFORM = f"linux-{os.uname().machine}"
WORKS = '#!/bin/sh\necho "{}"\n'


class Files(SimpleHTTPRequestHandler):
    """Redirects each download, as a forge does."""

    def do_GET(self):
        if self.path.startswith("/download/"):
            self.send_response(302)
            self.send_header("Location", self.path.removeprefix("/download"))
            return self.end_headers()
        super().do_GET()


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "it's a $release \\n"
    path.mkdir()
    return path


@pytest.fixture
def url(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/download/"
        server.shutdown()


@pytest.fixture(params=["folder", pytest.param("url", marks=needs("curl"))])
def release(request):
    return request.getfixturevalue(request.param)


def pack(folder, version="1.0.0", platform=PLATFORM, hermesctl=WORKS):
    """An archive whose programs are scripts that print their version."""
    name = f"hermesd-{version}-{platform}"
    programs = folder.parent / name / "bin"
    programs.mkdir(parents=True, exist_ok=True)
    for program, script in {"hermesd": WORKS, "hermesctl": hermesctl}.items():
        (programs / program).write_text(script.format(version))
        (programs / program).chmod(0o755)
    with tarfile.open(folder / f"{name}.tar.gz", "w:gz") as archive:
        archive.add(programs.parent, name)
    return folder / f"{name}.tar.gz"


def write_sums(folder, *archives):
    sums = subprocess.check_output(["sha256sum", "--", *(archive.name for archive in archives)], cwd=folder)
    (folder / "SHA256SUMS").write_bytes(sums)


def install(machine, *arguments, script=REPO / "packaging/install.sh", **env):
    """Run the script beside a cargo that records being called. It must not be, nor may files be left."""
    tools, temporary = machine.user / "tools", machine.user / "tmp"
    for path in (tools, temporary):
        path.mkdir(exist_ok=True)
    (tools / "cargo").write_text('#!/bin/sh\ntouch "$HOME/built"\nexit 1\n')
    (tools / "cargo").chmod(0o755)
    env = {**machine.env, "PATH": f"{tools}:/usr/bin:/bin", "TMPDIR": temporary, **env}
    done = subprocess.run([script, *arguments], env=env, cwd="/", capture_output=True, text=True, timeout=200)
    assert not (machine.user / "built").exists() and not any(temporary.iterdir())
    return done


def installed(machine):
    return {path.name: path.read_text() for path in (machine.user / ".local/bin").glob("*")}


@needs("curl")
@pytest.mark.parametrize("programs", ["wrapped", pytest.param("whole", marks=pytest.mark.slow)])
def test_what_the_workflow_packs_installs_without_a_checkout(machine, folder, url, tmp_path, programs):
    # Compressing a debug build takes long, so by default the archive holds scripts that start it.
    for name in ("hermesd", "hermesctl"):
        (tmp_path / name).write_text(f'#!/bin/sh\nexec {shlex.quote(str(BIN / name))} "$@"\n')
        (tmp_path / name).chmod(0o755)
    subprocess.run([REPO / "packaging/archive.sh", BIN if programs == "whole" else tmp_path, folder], check=True)
    shutil.copy(REPO / "packaging/install.sh", folder)
    write_sums(folder, *folder.iterdir(), pack(folder, platform="macos-aarch64"))
    machine.bin = machine.user / ".local/bin"
    # A release carries the bridge's library inside hermesctl. A debug build looks beside itself.
    machine.bin.mkdir(parents=True)
    shutil.copy(BIN / "libhermesd_native.so", machine.bin)

    assert "Set RELEASE" in install(machine, script=folder / "install.sh").stderr
    done = install(machine, script=folder / "install.sh", RELEASE=url)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Checked the SHA-256" in done.stdout and machine.pid
    assert machine.json("sessions", "list") == []


def test_a_release_that_cannot_be_trusted_leaves_the_installed_one(machine, folder, release):
    write_sums(folder, pack(folder))
    assert install(machine, "--dry-run", RELEASE=release).returncode == 0 and not installed(machine)
    assert install(machine, RELEASE=release).returncode == 0
    before = installed(machine)
    assert before == dict.fromkeys(["hermesd", "hermesctl"], WORKS.format("1.0.0"))

    def refused(cause, **env):
        done = install(machine, **{"RELEASE": release, **env})
        assert done.returncode == 1 and cause in done.stderr and "Nothing was installed" in done.stderr, done.stderr
        assert installed(machine) == before

    newer = pack(folder, "2.0.0")
    write_sums(folder, newer)
    refused("RELEASE is empty", RELEASE="")
    refused("both RELEASE and BINARIES", BINARIES=BIN)
    pack(folder, "2.0.0", hermesctl="#!/bin/sh\nexit 127\n")
    refused("but SHA256SUMS says")
    write_sums(folder, newer)
    refused("hermesctl does not run")
    write_sums(folder, newer, pack(folder))
    refused("several archives")
    write_sums(folder, pack(folder, platform="macos-aarch64"))
    refused(f"no sum of an archive for {PLATFORM}")
    (folder / "SHA256SUMS").write_text(f"  {newer.name}\n")
    refused("no sum")
    newer.write_text("not an archive")
    write_sums(folder, newer)
    refused("cannot unpack")
    newer.unlink()
    refused("cannot get")
    (folder / "SHA256SUMS").unlink()
    refused("cannot get")


def test_sums_that_were_saved_on_windows_are_read(machine, folder):
    archive = pack(folder, "1.0.0-rc.1")
    digest = hashlib.sha256(archive.read_bytes()).hexdigest().upper()
    (folder / "SHA256SUMS").write_bytes(f"\ufeff{digest} *{archive.name}\r\n\r\n".encode())
    assert install(machine, RELEASE=folder).returncode == 0
    assert installed(machine)["hermesd"] == WORKS.format("1.0.0-rc.1")
