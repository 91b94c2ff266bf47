"""A running `hermesctl dashboard`, and Chromium to look at it."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright

from . import BIN

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium")


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])
        try:
            yield browser
        finally:
            browser.close()


class Dashboard:
    def __init__(self, daemon, *args, port=0, **env):
        command = [BIN / "hermesctl", "--json", "dashboard", "--no-open", "--port", str(port), *args]
        self.process = subprocess.Popen(command, env={**daemon.env, **env}, stdout=subprocess.PIPE, text=True)
        self.url = json.loads(self.process.stdout.readline())["url"]
        self.origin, self.token = self.url.split("/?token=")
        self.port = urlsplit(self.url).port

    def stop(self):
        """Return the exit status."""
        self.process.terminate()
        self.process.stdout.close()
        return self.process.wait(60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


def converse(daemon, session_id, *texts, profile="", **fields):
    """Create a session in which the user and the assistant take turns."""
    daemon.rpc("Sessions/CreateSession", profile=profile, session_id=session_id, **fields)
    messages = [{"role": ("user", "assistant")[turn % 2], "content": text} for turn, text in enumerate(texts)]
    return append(daemon, session_id, *messages, profile=profile) if texts else []


def append(daemon, session_id, *messages, profile=""):
    """Return the new ids. A string is a message of the assistant."""
    messages = [{"role": "assistant", "content": each} if isinstance(each, str) else each for each in messages]
    reply = daemon.rpc("Sessions/AppendMessages", profile=profile, session_id=session_id, messages=messages)
    return reply["message_ids"]


def tool_use(name, arguments, result):
    """The two messages of one tool call."""
    call = {"id": "call_1", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return (
        {"role": "assistant", "tool_calls_json": json.dumps([call])},
        {"role": "tool", "tool_name": name, "tool_call_id": "call_1", "content": result},
    )
