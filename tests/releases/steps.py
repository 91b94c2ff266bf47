"""What a user does with one Hermes release. Prints, as JSON, what came of each step.

Usage: steps.py HERMESCTL STEP...
Runs in the network namespace of the mock model, with Hermes's Python and with `hermes` on PATH.
"""

import importlib.util
import json
import secrets
import signal
import socket
import subprocess
import sys
import time
import traceback
import urllib.request
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "bridge"))
from servers import running  # noqa: E402

PATIENCE = 120
FIRST = "first words"
PORT, KEY = 8642, secrets.token_hex(32)


def run(*command, check=True):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0 or not check, f"{command} exited with {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout


def ctl(*args, check=True):
    return json.loads(run(sys.argv[1], "--json", *args, check=check))


def until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"{what} did not happen"
        time.sleep(0.5)
    return result


def answers(words):
    """The session of each stored answer to a prompt with these words."""
    sql = "SELECT session_id FROM messages WHERE role = 'assistant' AND instr(content, ?)"
    return [row["session_id"] for row in ctl("sql", sql, "--param", words)]


def chat_on(words):
    [session] = answers(FIRST)
    run("hermes", "chat", "-Q", "--resume", session, "-q", words)
    assert answers(words) == [session], f"the answer is stored in {answers(words)}, not once in {session}"


def run_job(words):
    """Has the clock run a one-shot agent job, and returns the pid that ran it."""
    job = ctl("cron", "create", time.strftime("%Y-%m-%dT%H:%M:%S"), words)["id"]

    def ended():
        runs = [each for each in ctl("cron", "history") if each["job_id"] == job]
        return all(each["status"] not in ("claimed", "running") for each in runs) and runs

    runs = until(ended, "the run")
    assert [each["status"] for each in runs] == ["completed"], runs
    assert len(answers(words)) == 1, f"{len(answers(words))} answers are stored"
    return runs[0]["pid"]


def setup():
    ctl("setup", "--service", "on-demand")


def turn():
    run("hermes", "chat", "-Q", "-q", FIRST)
    assert len(answers(FIRST)) == 1, f"{len(answers(FIRST))} answers are stored"


def resume():
    chat_on("second words")


def upgrade():
    """In a home that the release before has left, with no new setup."""
    chat_on("after the upgrade")
    assert ctl("sql", "PRAGMA integrity_check") == [{"integrity_check": "ok"}]


def cron():
    run_job("without a gateway")


def gateway():
    """Over HTTP, since some releases' wheels can load no other platform."""
    platform = {"API_SERVER_ENABLED": "true", "API_SERVER_PORT": str(PORT), "API_SERVER_KEY": KEY}
    with running("gateway", "run", HERMES_ALLOW_ROOT_GATEWAY="1", **platform) as server:

        def listens():
            assert server.poll() is None, "the gateway has exited"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", PORT)) == 0

        until(listens, "the start of the gateway")
        body = json.dumps({"messages": [{"role": "user", "content": "through the gateway"}]}).encode()
        headers = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
        request = urllib.request.Request(f"http://127.0.0.1:{PORT}/v1/chat/completions", body, headers)
        urllib.request.urlopen(request, timeout=PATIENCE).close()
        until(lambda: answers("through the gateway"), "the storing of the answer")
        outcomes["gateway_cron"] = attempt(lambda: cron_beside(server))
        server.send_signal(signal.SIGINT)
        server.wait(PATIENCE)


def cron_beside(server):
    # A gateway asks for runs in its first tick. Before 0.19 it never does, and keeps no ledger either.
    if (Path(importlib.util.find_spec("cron").origin).parent / "executions.py").exists():
        until(lambda: ctl("cron", "status", check=False).get("gateway_pid"), "the gateway's call for runs")
    return "ok, in the gateway" if run_job("beside a gateway") == server.pid else "ok, in a runner"


def attempt(step):
    try:
        return step() or "ok"
    except Exception:
        return "failed: " + traceback.format_exc()


outcomes = {}
try:
    for name in sys.argv[2:]:
        outcomes[name] = attempt(globals()[name])
    # A gateway of 0.21.5 that is told to stop can exit before it has recorded that it stopped.
    outcomes["findings"] = sorted({found["id"] for found in ctl("status", check=False)["findings"]} - {"gateway_dead"})
finally:
    run(sys.argv[1], "daemon", "stop", check=False)
print(json.dumps(outcomes))
