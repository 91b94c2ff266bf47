"""What the tests of leases and of the gateway's status share."""

import json
import subprocess
import textwrap
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness.hermes import hermes

BRIDGED = ["0.19.0", "schema31"]
NEW_PID_NAMESPACE = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]

needs_pid_namespaces = pytest.mark.skipif(
    subprocess.run([*NEW_PID_NAMESPACE, "true"], capture_output=True).returncode != 0,
    reason="cannot make a pid namespace",
)

# Collects in `touched` every attempt of the interpreter to write or replace one of the two files.
AUDIT = """
touched = []
def audit(event, arguments):
    if event == "os.rename":
        path = arguments[1]
    elif event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        path = arguments[0]
    else:
        return
    if "gateway_state" in str(path) or "active_sessions.json" in str(path):
        touched.append(str(path))
sys.addaudithook(audit)
"""


def stat(pid):
    """The fields of /proc/PID/stat, numbered as in the manual."""
    return [None, None, None, *Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1].split()]


def read(path):
    return json.loads(path.read_text()) if path.exists() else {}


def replace(path, value):
    path.parent.mkdir(exist_ok=True)
    path.with_suffix(".new").write_text(json.dumps(value))
    path.with_suffix(".new").replace(path)


def watch(daemon, topic):
    """The changes of one topic from now on."""
    replies = daemon.rpc("Watch/WatchChanges", topics=[topic], timeout=60)
    next(replies)
    return (change for reply in replies for change in reply["changes"] if change["topic"] == topic)


@contextmanager
def in_container(home, code):
    """A bridged Hermes that has run `code` as pid 1 of its own namespace, and ends with the block."""
    release = hermes("schema31").bridged()
    code = textwrap.dedent(code) + "\nprint('ready', flush=True)\ninput()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with release.popen(home, *NEW_PID_NAMESPACE, release.executable, "-c", code, **pipes) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            yield
        finally:
            process.kill()
