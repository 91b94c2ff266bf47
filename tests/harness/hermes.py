"""Real Hermes releases, run with no network."""

import atexit
import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

from . import BIN, CACHE, REPO, environment

VERSIONS = ("0.13.0", "0.19.0", "schema31")
# For the few tests of what differs from one release to the next.
ALL_VERSIONS = ("0.13.0", "0.19.0", "0.21.5", "schema31")
# For a long test, whose other releases run with `-m slow`.
USUALLY_ONE_VERSION = [pytest.param(it, marks=() if it == "0.19.0" else pytest.mark.slow) for it in VERSIONS]
NO_NETWORK = ["unshare", "--net", *(["--map-current-user"] if os.geteuid() else [])]
ONLY_THE_MOCK_MODEL = ["bash", str(Path(__file__).with_name("with-mock-llm.sh"))]


class Hermes:
    def __init__(self, venv):
        self.venv = Path(venv)
        self.executable = self.venv / "bin/python"
        self.site_packages = next(self.venv.glob("lib/python*/site-packages"))

    def env(self, home, **extra):
        # Hermes would spend most of a minute trying to install optional packages, with no network.
        extra = {"HERMES_DISABLE_LAZY_INSTALLS": "1", **extra}
        return environment(home, **{"PATH": f"{self.venv / 'bin'}:{os.environ['PATH']}", **extra})

    def popen(self, home, *command, model=False, env=None, **options):
        """Start a command with this Hermes first on PATH. With `model`, the mock model is in reach and
        the home gets a config.yaml that names it, unless it has one."""
        wrapper = ONLY_THE_MOCK_MODEL if model else NO_NETWORK
        options = {"stdin": subprocess.DEVNULL, "text": True, "cwd": Path(home).parent, **options}
        return subprocess.Popen([*wrapper, *map(str, command)], env=self.env(home, **(env or {})), **options)

    def execute(self, home, *command, status=0, timeout=240, **options):
        with self.popen(home, *command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as process:
            try:
                out, err = process.communicate(timeout=timeout)
            finally:
                process.kill()
        assert status in (None, process.returncode), f"exit {process.returncode}\n{out}{err}"
        return subprocess.CompletedProcess(command, process.returncode, out, err)

    def run(self, home, *args, **options):
        """Run the `hermes` command."""
        return self.execute(home, self.venv / "bin/hermes", *args, **options)

    def chat(self, home, prompt, *args, **options):
        return self.run(home, "chat", "-Q", *args, "-q", prompt, model=True, **options)

    def python(self, home, code, *args, **options):
        """Run code in this Hermes's Python and return what it printed."""
        return self.execute(home, self.executable, "-c", textwrap.dedent(code), *args, **options).stdout

    def db(self, home, code, **options):
        """Run code with `db`, an open SessionDB, and return the value that it leaves in `result`."""
        opening = "import json\nfrom hermes_state import SessionDB\ndb = SessionDB()\nresult = None\n"
        closing = "\ndb.close()\nprint(json.dumps(result, default=repr))"
        return json.loads(self.python(home, opening + textwrap.dedent(code) + closing, **options).splitlines()[-1])

    def clone(self, venv):
        """A new environment that sees this one's packages, and that a test may install into."""
        subprocess.run([self.executable, "-m", "venv", "--without-pip", venv], check=True)
        clone = Hermes(venv)
        (clone.site_packages / "hermes-release.pth").write_text(f"{self.site_packages}\n")
        script = (self.venv / "bin/hermes").read_text().replace(str(self.executable), str(clone.executable))
        (clone.venv / "bin/hermes").write_text(script)
        (clone.venv / "bin/hermes").chmod(0o755)
        return clone

    @functools.cache  # noqa: B019 - there are few instances, which live as long as the process
    def bridged(self):
        """This release with the bridge installed."""
        scratch = tempfile.mkdtemp(prefix="hermesd-bridged-")
        atexit.register(shutil.rmtree, scratch)
        clone, source = self.clone(Path(scratch) / "venv"), REPO / "client/python"
        shutil.copytree(source / "hermesd", clone.site_packages / "hermesd")
        shutil.copy(source / "hermesd.pth", clone.site_packages)
        library = "libhermesd_native.dylib" if sys.platform == "darwin" else "libhermesd_native.so"
        shutil.copy(BIN / library, clone.site_packages / "hermesd/_native.abi3.so")
        return clone


@functools.cache
def hermes(version="0.19.0"):
    return Hermes(CACHE / "hermes" / version)
