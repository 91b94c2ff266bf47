"""Plays Hermes Desktop against `hermes serve` while `hermes gateway` answers a chat.

Both listen in the network namespace that holds the mock model, so this runs there too, in Hermes's Python.
"""

import json
import os
import secrets
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx

TURNS = int(sys.argv[1])
SECRET = secrets.token_hex(24)

desktop = httpx.Client(base_url="http://127.0.0.1:9119", headers={"X-Hermes-Session-Token": SECRET}, timeout=120)
chat = httpx.Client(base_url="http://127.0.0.1:8642", headers={"Authorization": f"Bearer {SECRET}"}, timeout=120)


@contextmanager
def running(*args, **env):
    with subprocess.Popen(["hermes", *args], env={**os.environ, **env}, stdout=sys.stderr) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until_listening(process, client, path):
    deadline = time.monotonic() + 200
    while True:
        try:
            return client.get(path)
        except httpx.ConnectError:
            assert process.poll() is None and time.monotonic() < deadline, f"{process.args} does not listen"
            time.sleep(0.2)


def route(method, path, **options):
    response = desktop.request(method, f"/api/sessions{path}", **options)
    assert response.status_code == 200, f"{method} {path}: {response.status_code} {response.text}"
    return response.json()


def turn(number):
    body = {"model": "hermes-agent", "messages": [{"role": "user", "content": f"turn {number}"}]}
    chat.post("/v1/chat/completions", json=body, headers={"X-Hermes-Session-Id": "live"}).raise_for_status()


def use_the_sidebar(number):
    """Everything that the app does with sessions, each write checked by a read."""
    assert route("PATCH", "/old", json={"title": f"Renamed {number}", "archived": True})["archived"] is True
    archived = route("GET", "", params={"archived": "only"})["sessions"]
    assert [session["title"] for session in archived] == [f"Renamed {number}"]
    route("PATCH", "/old", json={"archived": False})

    copy = {**route("GET", "/old/export"), "id": "copy", "title": None}
    route("POST", "/import", json={"sessions": [copy]})
    assert [message["content"] for message in route("GET", "/copy/messages")["messages"]] == ["a tram in Lisbon"]
    found = route("GET", "/search", params={"q": "lisbon"})["results"]
    assert {hit["session_id"] for hit in found} == {"old", "copy"}
    route("DELETE", "/copy")
    assert desktop.get("/api/sessions/copy").status_code == 404


with (
    running("serve", HERMES_DASHBOARD_SESSION_TOKEN=SECRET) as serve,
    running("gateway", "run", API_SERVER_ENABLED="1", API_SERVER_KEY=SECRET) as gateway,
    ThreadPoolExecutor(1) as pool,
):
    wait_until_listening(serve, desktop, "/api/sessions")
    wait_until_listening(gateway, chat, "/v1/health")
    turn(0)
    lengths = []
    for number in range(1, TURNS):
        answering, rounds = pool.submit(turn, number), len(lengths)
        while len(lengths) == rounds or not answering.done():
            use_the_sidebar(len(lengths))
            lengths.append(len(route("GET", "/live/messages")["messages"]))
        answering.result()
    transcript = [message["content"] for message in route("GET", "/live/messages")["messages"]]
    print(json.dumps({"lengths": lengths, "transcript": transcript, "stats": route("GET", "/stats")}))
