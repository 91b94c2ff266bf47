"""A user's machine as `hermesctl setup` sees it: a home folder, a Hermes root and no service manager."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import suppress

from . import BIN, environment, query
from .hermes import hermes

PROGRAMS = ("hermesd", "hermesctl", "libhermesd_native.so")
LOADER = "plugins/model-providers/hermesd/__init__.py"
# Where `hermesd` leads, and where the daemon's files stay after uninstall.
PLACE = "profiles/.hermesd/backups"

SAVE = """
import sys
from hermes_state import SessionDB
db = SessionDB()
db.create_session(sys.argv[1], "cli")
db.append_message(sys.argv[1], "user", "hello")
print(type(db._conn).__mro__)
db.close()
"""


def copy_programs(folder):
    folder.mkdir(parents=True)
    for name in PROGRAMS:
        if (BIN / name).exists():
            shutil.copy(BIN / name, folder)
    return folder


def snapshot(*folders):
    """Every file below the folders, with what would show a change to it."""
    files = (path for folder in folders for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {path: None if path.is_dir() else (path.lstat().st_size, path.lstat().st_mtime_ns) for path in files}


class Machine:
    def __init__(self, home):
        self.home, self.bin = home, BIN
        self.env = environment(home, PATH="/usr/bin:/bin", XDG_RUNTIME_DIR=home.parent / "run")
        self.user = home.parent / "user"

    def install_hermes(self, venv=None, version="0.19.0"):
        return hermes(version).clone(venv or self.home / "hermes-agent/venv")

    def ctl(self, *args, status=0, **env):
        command = [self.bin / "hermesctl", *map(str, args)]
        env = {**self.env, **{name: str(value) for name, value in env.items()}}
        done = subprocess.run(command, env=env, input="", capture_output=True, text=True, timeout=200)
        assert status in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}{done.stderr}"
        return done

    def json(self, *args, **options):
        return json.loads(self.ctl("--json", *args, **options).stdout)

    def save(self, installed, session):
        """Have Hermes store a session. Return whether that went through the bridge."""
        return "hermesd" in installed.python(self.home, SAVE, session)

    def sessions(self):
        return {session for (session,) in query(self.home / "state.db", "SELECT id FROM sessions")}

    @property
    def record(self):
        return json.loads((self.home / "hermesd/setup.json").read_text())

    @property
    def pid(self):
        """The running daemon's, or None."""
        for folder in ("hermesd", PLACE):
            with suppress(FileNotFoundError):
                return json.loads((self.home / folder / "owner.json").read_text())["pid"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError, TypeError):
            os.kill(self.pid, signal.SIGTERM)
