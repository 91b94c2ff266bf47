"""Starts one of Hermes's servers, has one conversation through it, and prints what came of it as JSON.

Usage: servers.py gateway|serve|dashboard
Runs in the network namespace of the mock model, with Hermes's Python.
"""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

PORT = 9119
TOKEN = "test-token"


def writable_databases(pid):
    """The databases that a process has open for writing."""
    found = []
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            flags = int(Path(f"/proc/{pid}/fdinfo/{descriptor.name}").read_text().split()[3], 8)
            if flags & os.O_ACCMODE != os.O_RDONLY and descriptor.readlink().suffix == ".db":
                found.append(descriptor.readlink().name)
    return found


@contextmanager
def running(*args, **env):
    # The schema-31 release has an annotation that names Path without importing it, which needs Python 3.14.
    main = "import builtins, pathlib; builtins.Path = pathlib.Path; from hermes_cli.main import main; main()"
    with subprocess.Popen([sys.executable, "-c", main, *args], env=os.environ | env, stdout=sys.stderr) as server:
        try:
            yield server
        finally:
            server.terminate()


def gateway():
    """Hermes connects to this process as to an IRC server."""
    listener = socket.create_server(("127.0.0.1", 6667))
    listener.settimeout(180)
    irc = {"SERVER": "127.0.0.1", "PORT": "6667", "USE_TLS": "0", "CHANNEL": "#test", "NICKNAME": "bot"}
    env = {f"IRC_{name}": value for name, value in irc.items()}
    with running("gateway", "run", GATEWAY_ALLOW_ALL_USERS="true", HERMES_ALLOW_ROOT_GATEWAY="1", **env) as server:
        peer = listener.accept()[0]
        peer.settimeout(180)
        for line in peer.makefile():
            if line.startswith("USER"):
                peer.sendall(b":irc 001 bot :welcome\r\n")
            elif line.startswith("JOIN"):
                peer.sendall(b":ann!a@host PRIVMSG bot :ping over irc\r\n")
            elif "echo:" in line:
                return {"answer": line, "writable": writable_databases(server.pid)}


def get(path):
    request = urllib.request.Request(f"http://127.0.0.1:{PORT}{path}", headers={"X-Hermes-Session-Token": TOKEN})
    with urllib.request.urlopen(request, timeout=60) as response:
        return json.load(response)


def web(*args):
    from websockets.sync.client import connect

    with running(*args, "--port", str(PORT), HERMES_DASHBOARD_SESSION_TOKEN=TOKEN) as server:
        while server.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", PORT)):
                break
            time.sleep(0.1)
        with connect(f"ws://127.0.0.1:{PORT}/api/ws?token={TOKEN}", open_timeout=120) as link:

            def until(wanted):
                return next(m for m in iter(lambda: json.loads(link.recv(180)), None) if wanted(m))

            def call(method, **params):
                link.send(json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": params}))
                return until(lambda message: message.get("id") == method)["result"]

            call("prompt.submit", session_id=call("session.create")["session_id"], text="ping over the web")
            answer = until(lambda message: message.get("params", {}).get("type") == "message.complete")
        return {
            "answer": answer["params"]["payload"]["text"],
            "listed": len(get("/api/sessions")["sessions"]),
            "found": len(get("/api/sessions/search?q=ping")["results"]),
            "writable": writable_databases(server.pid),
        }


if __name__ == "__main__":
    modes = {"gateway": gateway, "serve": lambda: web("serve"), "dashboard": lambda: web("dashboard", "--no-open")}
    print(json.dumps(modes[sys.argv[1]]()))
