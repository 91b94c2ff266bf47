import json
import subprocess
import textwrap

import pytest

from harness.hermes import hermes

PRELUDE = """
import json, os, signal, sqlite3, sys, threading, time, traceback
HOME = os.environ["HERMES_HOME"]
STATE, SHARED = f"{HOME}/state.db", f"{HOME}/shared-state.db"
"""

LOOP = """
for line in sys.stdin:
    code = json.loads(line)
    try:
        try:
            compiled = compile(code, "<test>", "eval")
        except SyntaxError:
            compiled = compile(code, "<test>", "exec")
        answer = {"value": eval(compiled)}
    except BaseException as error:
        answer = {"error": type(error).__name__, "text": str(error), "trace": traceback.format_exc()}
    print(json.dumps(answer, default=repr), flush=True)
"""


class Python:
    """A bridged interpreter that stays alive between the steps of a test."""

    def __init__(self, home, version, env):
        release = hermes(version).bridged()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = release.popen(home, release.executable, "-c", PRELUDE + LOOP, env=env, **pipes)

    def begin(self, code):
        print(json.dumps(textwrap.dedent(code)), file=self.process.stdin, flush=True)

    def answer(self):
        return json.loads(self.process.stdout.readline())

    def result(self):
        answer = self.answer()
        assert "value" in answer, answer["trace"]
        return answer["value"]

    def __call__(self, code):
        """Run statements, or return the value of an expression."""
        self.begin(code)
        return self.result()

    def fails(self, code):
        """Return `Class: text` of the exception that the code raises."""
        self.begin(code)
        answer = self.answer()
        assert "error" in answer, answer
        return f"{answer['error']}: {answer['text']}"


@pytest.fixture
def python(home):
    """Starts bridged interpreters on `home`."""
    started = []

    def start(version="0.19.0", **env):
        started.append(Python(home, version, env))
        return started[-1]

    yield start
    for interpreter in started:
        with interpreter.process:
            interpreter.process.kill()
