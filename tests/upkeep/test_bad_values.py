"""Values that make Hermes's own code fail are errors, and doctor's cure makes it work again."""

import json
import re

import pytest
from upkeep_stores import assert_whole, edit, findings

from harness import query
from harness.hermes import hermes

BAD = [
    ("sessions", "id = 's0'", "model_config", """'{"a":'"""),
    ("sessions", "id = 's1'", "model_config", "''"),
    ("sessions", "id = 's1'", "input_tokens", "'many'"),
    ("sessions", "id = 's2'", "title", "CAST(x'61c3' AS TEXT)"),
    ("sessions", "id = 's2'", "started_at", "1e250"),
    ("messages", "id = 1", "tool_calls", "x'ff'"),
    ("messages", "id = 2", "content", "CAST('needle ' || x'c3' AS TEXT)"),
    ("messages", "id = 3", "timestamp", "'noon'"),
]

FAILING_READS = """
    from agent.insights import InsightsEngine
    result = []
    for name, read in [
        ("list", db.list_sessions_rich),
        ("resume", lambda: db.get_messages_as_conversation("s0")),
        ("insights", lambda: InsightsEngine(db).generate(days=365)),
    ]:
        try:
            read()
        except Exception:
            result.append(name)
"""


@pytest.mark.parametrize("version", ["0.19.0", "schema31"])
def test_the_cure_makes_hermes_work_and_keeps_the_old_values(store, version):
    daemon = store(version)
    edit(daemon.db, "".join(f"UPDATE {table} SET {column} = {value} WHERE {row};" for table, row, column, value in BAD))
    edit(daemon.db, """UPDATE sessions SET model_config = '{"as Python writes it": NaN}' WHERE id = 's3'""")
    bridged = hermes(version).bridged()
    assert bridged.db(daemon.start().home, FAILING_READS) == ["list", "resume", "insights"]

    finding = findings(daemon.json("doctor", "--deep", status=1))["bad_rows"]
    assert "Hermes fails" in finding["message"] and "model_config of session s0" in finding["message"]
    [fix] = daemon.json(*re.search("`hermesctl (.*)`", finding["remedy"])[1].split())["fixes"]
    assert bridged.db(daemon.home, FAILING_READS) == []

    with open(fix["message"].partition(" are in ")[2]) as file:
        saved = [json.loads(line) for line in file]
    exactly = "SELECT typeof({0}), hex({0})".format
    assert sorted((old["column"], query(daemon.db, exactly(old["sql"]))) for old in saved) == sorted(
        (column, query(daemon.db, exactly(value))) for _, _, column, value in BAD
    )
    assert query(daemon.db, "SELECT count(DISTINCT timestamp) FROM messages WHERE session_id = 's0'") == [(1,)]
    assert query(daemon.db, "SELECT started_at = ended_at, title FROM sessions WHERE id = 's2'") == [(1, "a\ufffd")]
    assert query(daemon.db, "SELECT input_tokens, model_config FROM sessions WHERE id = 's1'") == [(0, None)]
    assert_whole(daemon)
