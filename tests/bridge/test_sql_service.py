"""`hermesctl sql`, and the `Sql` service as a client without the bridge sees it."""

import base64
import queue

import pytest

from harness import query
from harness.daemon import RpcError

INSERT = "INSERT INTO state_meta VALUES ('key', ?)"


def test_reads_unless_told_to_write(daemon):
    for sql in ("DELETE FROM sessions", "PRAGMA user_version = 9", "CREATE TABLE t(a)", "VACUUM", "BEGIN IMMEDIATE"):
        assert daemon.ctl("sql", sql, status=1).stderr.startswith("hermesctl: "), sql
    assert "--write" in daemon.ctl("sql", INSERT, "--param", "x", status=1).stderr
    assert query(daemon.db, "SELECT * FROM state_meta, pragma_user_version WHERE key = 'key' OR user_version") == []
    assert daemon.ctl("sql", "--write", INSERT, "--param", "it's \x1b[31m").stdout == "1 row changed\n"
    shown = daemon.ctl("sql", "SELECT key, value, NULL, x'00ff', 1.0 FROM state_meta WHERE key = 'key'").stdout
    assert shown.splitlines()[1] == "key\tit's \\x1b[31m\tNULL\tx'00ff'\t1.0"


def test_json(daemon):
    assert daemon.json("sql", "SELECT 1 AS a, 'é' AS a, NULL AS b, x'ff' AS c, 9e999 AS d") == [
        {"a": 1, "a:1": "é", "b": None, "c": {"hex": "ff"}, "d": "inf"}
    ]
    assert daemon.json("sql", "SELECT 1 WHERE 0") == []
    assert daemon.json("sql", "--write", INSERT, "--param", "-1") == {"changes": 1}
    many = "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c LIMIT 3000) SELECT n, zeroblob(2000) FROM c"
    assert [row["n"] for row in daemon.json("sql", many)] == list(range(1, 3001))


def test_a_script_from_standard_input(daemon):
    script = "\ufeff-- saved on Windows\r\nCREATE TABLE t(a);\r\n\r\nINSERT INTO t VALUES (1), (2);\r\n"
    assert daemon.ctl("sql", "--database", "shared", "--write", input=script).stdout == "2 rows changed\n"
    unfinished = daemon.ctl("sql", "--database", "shared", "--write", "BEGIN; DELETE FROM t", status=1)
    assert "rolled back" in unfinished.stderr
    assert daemon.ctl("sql", "--database", "shared", "SELECT count(*) AS n FROM t").stdout == "n\n2\n"
    assert "sessions" in daemon.ctl("sql", ".tables").stdout.split()


@pytest.mark.parametrize(
    ("args", "status", "text"),
    [
        (["SELEC"], 1, "syntax error"),
        (["SELECT ?"], 1, "--param"),
        (["SELECT 1; SELECT 2"], 1, "one by one"),
        (["--write", "VACUUM INTO 'copy.db'"], 1, "hermesctl backup"),
        (["-p", "nobody", "SELECT 1"], 1, "no profile named nobody"),
        ([".dump"], 2, ".tables"),
        (["--wirte"], 2, "--wirte"),
        ([], 2, "no statement"),
    ],
)
def test_mistakes_are_explained(daemon, args, status, text):
    assert text in daemon.ctl("sql", *args, status=status).stderr


def test_a_stream_must_begin_with_open(daemon):
    for requests in ([{"script": "SELECT 1"}], [{"open": {"receipt_id": "a b"}}], [{"open": {}}, {"open": {}}]):
        with pytest.raises(RpcError) as refusal:
            list(daemon.rpc("Sql/RunSql", requests))
        assert refusal.value.reason == "INVALID_ARGUMENT"


def test_a_stream_that_is_replaced_can_no_longer_commit(daemon):
    value = {"text": base64.b64encode(b"v").decode()}
    insert = {"sequence": 1, "execute": {"sql": INSERT, "parameter_sets": [{"values": [value]}], "begin": "BEGIN"}}
    requests = queue.Queue()
    old = daemon.rpc("Sql/RunSql", iter(requests.get, None))
    for request in ({"open": {"receipt_id": "same"}}, insert):
        requests.put(request)
        reply = next(old)
    assert reply["holds_write_slot"]

    commit = {"sequence": 2, "execute": {"sql": "COMMIT", "parameter_sets": [{}]}}
    resume = {"receipt_id": "same", "resume": {"in_transaction": True, "unanswered": 2}}
    _, answer = daemon.rpc("Sql/RunSql", [{"open": resume}, commit])
    assert "rolled the transaction back" in answer["error"]["message"]
    requests.put(commit)
    with pytest.raises(RpcError):
        next(old)
    requests.put(None)
    assert query(daemon.db, "SELECT * FROM state_meta WHERE key = 'key'") == []
