"""The dashboard's HTTP server: who gets in, what it passes on, and its command line."""

import http.client
import json
import os
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from harness import BIN, REPO, wait_for
from harness.dashboard import Dashboard, converse


def ask(dashboard, path, body=None, **headers):
    with closing(http.client.HTTPConnection("127.0.0.1", dashboard.port, timeout=60)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        return response.status, response.headers, response.read().decode()


def call(dashboard, method, body="{}", **headers):
    return ask(dashboard, f"/api/{method}", body, **{"Authorization": f"Bearer {dashboard.token}", **headers})


def test_only_the_token_from_this_origin_gets_data(daemon, dashboard):
    converse(daemon, "one", "a private thought")
    status, _, text = call(dashboard, "Sessions/ListSessions")
    assert (status, "a private thought" in text) == (200, True)
    assert ask(dashboard, f"/?token={dashboard.token}")[0] == 200
    for path in ("/", "/?token=", "/?token=wrong", "/?launch="):
        status, headers, text = ask(dashboard, path)
        assert (status, dashboard.token in text, "hermesd-home" in headers) == (401, False, False)

    port = dashboard.port
    for expected, headers in [
        (401, {"Authorization": ""}),
        (401, {"Authorization": "Bearer "}),
        (401, {"Authorization": f"Bearer {dashboard.token[:-1]}"}),
        (403, {"Host": f"other.test:{port}"}),
        (403, {"Host": f"127.0.0.1.other.test:{port}"}),
        (403, {"Origin": "http://other.test"}),
        (403, {"Origin": "null"}),
        (403, {"Origin": f"http://127.0.0.1:{port + 1}"}),
        (200, {"Origin": dashboard.origin}),
        (200, {"Host": "localhost:8000", "Origin": "http://localhost:8000"}),  # through a forwarded port
    ]:
        status, _, text = call(dashboard, "Sessions/ListSessions", **headers)
        assert (status, "a private thought" in text) == (expected, expected == 200), headers
    assert ask(dashboard, f"/?token={dashboard.token}", Host="other.test")[0] == 403
    assert ask(dashboard, "/api/export", "{}")[0] == 401


def test_only_what_the_page_needs_is_passed_on(daemon, dashboard, tmp_path):
    for method in ("Daemon/StopDaemon", "Cron/CreateJob", "Backups/RestoreBackup", "Sessions/PruneSessions", "x"):
        assert call(dashboard, method)[0] == 404
    for body in ("", "{", "[]", '{"limit": "many"}', "[" * 100_000):
        assert call(dashboard, "Sessions/ListSessions", body)[0] == 400, body[:20]
    assert call(dashboard, "Sessions/ListSessions", " " * (2**20 + 1))[0] == 413

    converse(daemon, "one", "hello")
    status, _, text = call(dashboard, "Backups/CreateBackup", json.dumps({"target": str(tmp_path / "elsewhere")}))
    assert (status, '"created"' in text) == (200, True)
    assert not (tmp_path / "elsewhere").exists()


def test_every_asset_is_in_the_binary_under_a_strict_policy(dashboard):
    assets = REPO / "client/dashboard/assets"
    files = [file for file in assets.rglob("*") if file.suffix in (".js", ".css", ".svg")]
    assert files
    for file in files:
        status, _, text = ask(dashboard, f"/assets/{file.relative_to(assets)}")
        assert (status, text) == (200, file.read_text()), file
    assert ask(dashboard, "/assets/../package.json")[0] == 404
    policy = ask(dashboard, "/")[1]["Content-Security-Policy"]
    for rule in ("default-src 'none'", "script-src 'self';", "frame-ancestors 'none'", "trusted-types 'none'"):
        assert rule in policy
    assert "unsafe" not in policy


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs /proc")
def test_it_has_no_file_of_the_home_open(daemon, dashboard, home):
    converse(daemon, "one", "hello")
    assert call(dashboard, "Sessions/ListMessages", '{"session_id": "one"}')[0] == 200
    opened = []
    for link in Path(f"/proc/{dashboard.process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):  # the connection of that call is closing
            opened.append(os.readlink(link))
    assert opened
    assert [path for path in opened if path.startswith(str(home))] == []


@pytest.mark.skipif(sys.platform != "linux", reason="stands in for xdg-open")
def test_the_browser_is_opened_with_a_code_that_works_once(daemon, tmp_path):
    opener, opened = tmp_path / "xdg-open", tmp_path / "opened"
    opener.write_text(f'#!/bin/sh\necho "$1" >{opened}\n')
    opener.chmod(0o755)
    reading, terminal = os.openpty()
    env = {**daemon.env, "PATH": str(tmp_path), "DISPLAY": ":none"}
    with subprocess.Popen([BIN / "hermesctl", "dashboard", "--port", "0"], env=env, stdout=terminal) as process:
        try:
            launch = urlsplit(wait_for(lambda: opened.exists() and opened.read_text().strip()))
            token = os.read(reading, 200).decode().strip().split("token=")[1]
            assert token not in launch.query
            status, headers, _ = ask(launch, f"/?{launch.query}")
            assert (status, headers["Location"]) == (303, f"/?token={token}")
            assert ask(launch, f"/?{launch.query}")[0] == 401
        finally:
            process.terminate()
            os.close(reading)
            os.close(terminal)


def test_command_line(daemon, dashboard):
    assert "loopback only" in daemon.ctl("dashboard", "--host", "0.0.0.0", status=2).stderr
    assert "--port" in daemon.ctl("dashboard", "--port", dashboard.port, status=1).stderr
    short = {"HERMESD_DASHBOARD_TOKEN": "short"}
    assert "16 to 256" in daemon.ctl("dashboard", "--port", 0, env=short, status=2).stderr
    assert daemon.ctl("dashboard").stdout.strip() == dashboard.url

    with Dashboard(daemon, HERMESD_DASHBOARD_TOKEN="a-token-that-lasts") as killed:
        assert killed.token == "a-token-that-lasts"
        assert len(daemon.json("dashboard", "--status")) == 2
        killed.process.kill()
    assert daemon.json("dashboard", "--status") == [{"pid": dashboard.process.pid, "url": dashboard.url}]
    daemon.ctl("dashboard", "--stop")
    assert dashboard.process.wait(60) == 0
    assert daemon.json("dashboard", "--status") == []
