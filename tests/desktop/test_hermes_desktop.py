"""Hermes Desktop as it is: its backend, `hermes serve`, runs bridged beside a gateway."""

import json
from pathlib import Path

import pytest

from harness import CACHE, query
from harness.hermes import hermes

TURNS = 6


@pytest.mark.parametrize("version", ["0.19.0", pytest.param("schema31", marks=pytest.mark.slow)])
def test_the_desktop_backend_reads_and_writes_while_a_gateway_writes(daemon, home, version):
    bridged = hermes(version).bridged()
    bridged.db(home, "db.create_session('old', 'cli'); db.append_message('old', 'user', 'a tram in Lisbon')")
    driver = Path(__file__).with_name("desktop_driver.py")
    done = bridged.execute(home, bridged.executable, driver, TURNS, model=True, env={"PYTHONPATH": CACHE / "aiohttp"})
    seen = json.loads(done.stdout)

    said = [text for number in range(TURNS) for text in (f"turn {number}", f"echo: turn {number}")]
    assert seen["transcript"] == said
    assert len(set(seen["lengths"])) > 1, "the routes were not called while the gateway wrote"
    assert seen["stats"]["total"] == 2

    # An owned store refuses every other writer, so all of this went through the daemon.
    assert daemon.store()["state"] == "STORE_STATE_OWNED"
    assert query(daemon.db, "SELECT content FROM messages WHERE session_id = 'live' ORDER BY id") == [*zip(said)]
    assert query(daemon.db, "SELECT title FROM sessions WHERE id = 'old'") == [(f"Renamed {len(seen['lengths']) - 1}",)]
    assert "database is locked" not in done.stderr + "".join(log.read_text() for log in home.glob("logs/*.log"))
