"""One large message costs the daemon a bounded multiple of its size, however it arrives."""

import base64
import re
from pathlib import Path

import pytest
from session_rows import load, session

TEXT = "some words of a long log\n" * 200_000 + "lastword"


def append(daemon):
    daemon.rpc("Sessions/AppendMessages", session_id="s", messages=[{"role": "user", "content": TEXT}])


def insert(daemon):
    sql = "INSERT INTO messages (session_id, role, content, timestamp) VALUES ('s', 'user', ?, 1)"
    values = [{"text": base64.b64encode(TEXT.encode()).decode()}]
    requests = [{"open": {}}, {"sequence": 1, "execute": {"sql": sql, "parameter_sets": [{"values": values}]}}]
    *_, reply = daemon.rpc("Sql/RunSql", requests=requests)
    assert (reply.get("error"), reply["changes"], reply["total_changes"] > 0) == (None, 1, True)


def peak(daemon):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{daemon.pid}/status").read_text())[1]) * 1024


@pytest.mark.parametrize("store_it", [append, insert, lambda daemon: load(daemon, session("imported", TEXT))])
def test_peak_memory(daemon, store_it):
    load(daemon, session("s", "small"))
    before = peak(daemon)
    store_it(daemon)
    assert peak(daemon) - before < 13 * len(TEXT)
    assert len(daemon.json("sessions", "search", "lastword")) == 1
