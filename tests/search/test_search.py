import pytest

from harness import query, wait_for
from harness.daemon import RpcError
from harness.hermes import VERSIONS, hermes

# Message ids follow the order of HISTORY in conftest.py.
FINDS = {
    "docker": {1, 2, 7, 12},
    "docker, postgres": {1},
    'docker "postgres': {1},
    "100%": {1},
    "c++": {4},
    "ops@example.org": {4},
    "don't": {4},
    "src/main.rs": {4},
    "key:value": {4},
    "blue-green": {6},
    '"blue green deployment"': {6},
    "deploy*": {1, 5, 6},
    "postgres NOT docker": {6},
    "nginx OR vitamin": {1, 6},
    "ostgre": {1, 6},
    "cafe zurich": {9},
    "🚀": {9},
    "cafe 🚀": {9},
    "库": {7, 12},
    "数据": {7, 11, 12},
    "数据*": {7, 11, 12},
    "数据库": {7, 12},
    "東京 OR 迁移": {7, 8},
    "회의": {8},
    "docker 部署": {7},
    "容器": {2},
    "灯台": {10},
    "lighthouse": {10},
    "lightho": {10},
    "tailword": {3},
    "QUJD": set(),
    "nothinghere": set(),
}


def drop_triggers(*tables):
    return "".join(f"DROP TRIGGER {table}_{verb};" for table in tables for verb in ("insert", "update", "delete"))


def external(trigram_columns):
    """Turns the inline indexes into one of the two layouts that came between them and the compact one."""
    script = drop_triggers("messages_fts", "messages_fts_trigram")
    script += "CREATE VIEW messages_fts_trigram_src AS SELECT * FROM messages WHERE role <> 'tool';"
    for table, columns, options in [
        ("messages_fts", "content, tool_name, tool_calls", "content='messages'"),
        ("messages_fts_trigram", trigram_columns, "content='messages_fts_trigram_src', tokenize='trigram'"),
    ]:
        script += (
            f"DROP TABLE {table}; CREATE VIRTUAL TABLE {table} USING fts5({columns}, {options}, content_rowid=id);"
        )
        for verb in ("insert", "update", "delete"):
            rebuild = f"INSERT INTO {table}({table}) VALUES ('rebuild');"
            script += f"CREATE TRIGGER {table}_{verb} AFTER {verb} ON messages BEGIN {rebuild} END;"
        script += rebuild
    return script


NO_TRIGGERS = drop_triggers("messages_fts", "messages_fts_trigram")
UNINDEX = "DELETE FROM messages_fts WHERE rowid {0}; DELETE FROM messages_fts_trigram WHERE rowid {0};"
STORES = {
    **{version: (version, "") for version in VERSIONS},
    "layout 1": ("0.19.0", external("content, tool_name, tool_calls")),
    "layout 2": ("0.19.0", external("content, tool_name")),
    "no trigrams": ("0.19.0", drop_triggers("messages_fts_trigram") + "DROP TABLE messages_fts_trigram"),
    "no index": ("0.19.0", NO_TRIGGERS + "DROP TABLE messages_fts; DROP TABLE messages_fts_trigram"),
    "stale": ("schema31", NO_TRIGGERS + "INSERT INTO state_meta VALUES ('fts_stale', '1')"),
    "emptied": ("0.19.0", UNINDEX.format("> 0")),
    "half rebuilt": (
        "0.19.0",
        UNINDEX.format("BETWEEN 4 AND 11")
        + "INSERT INTO state_meta VALUES ('fts_rebuild_progress', '3'), ('fts_rebuild_high_water', '11')",
    ),
    "junk blocks": ("0.19.0", "UPDATE messages_fts_data SET block = x'ffffffffffffffffffff' WHERE id > 10"),
    "lost blocks": ("schema31", "DELETE FROM messages_fts_data WHERE id > 10"),
    "lost segments": (
        "0.19.0",
        "UPDATE messages_fts_data SET block = zeroblob(7) WHERE id = 10;"
        "UPDATE messages_fts_trigram_data SET block = zeroblob(7) WHERE id = 10",
    ),
    "zeroed blocks": (
        "0.19.0",
        "UPDATE messages_fts_data SET block = zeroblob(length(block)) WHERE id > 10;"
        "UPDATE messages_fts_trigram_data SET block = zeroblob(length(block)) WHERE id > 10",
    ),
}


def search(daemon, text, **fields):
    return daemon.rpc("Sessions/SearchMessages", query=text, **fields)


def ids(daemon, text, **fields):
    return [hit["id"] for hit in search(daemon, text, **fields)["hits"]]


@pytest.mark.parametrize("store", STORES)
def test_every_store_gives_the_same_messages(serve, store):
    daemon = serve(*STORES[store])
    assert {text: set(ids(daemon, text)) for text in FINDS} == FINDS


def test_the_hits_and_their_fields_are_hermess(serve):
    daemon = serve()
    asked = ["postgres", "nginx OR vitamin", "deploy*", "lighthouse"]
    theirs = hermes().db(daemon.home, f"result = [db.search_messages(text) for text in {asked}]")
    for text, expected in zip(asked, theirs, strict=True):
        ours = sorted(daemon.json("sessions", "search", text), key=lambda hit: hit["id"])
        expected.sort(key=lambda hit: hit["id"])
        assert expected
        assert [{key: hit[key] for key in expected[0] if key != "snippet"} for hit in ours] == [
            {key: value for key, value in hit.items() if key != "snippet"} for hit in expected
        ]


def test_a_scan_says_why_it_was_needed(serve):
    daemon = serve(*STORES["no index"])
    assert "search index is" in daemon.ctl("sessions", "search", "docker").stderr


def test_messages_missing_from_the_middle_of_an_index_are_found(serve):
    daemon = serve("0.19.0", UNINDEX.format("= 4"))
    page = search(daemon, "c++")
    assert [hit["id"] for hit in page["hits"]] == [4]
    assert "out of date" in page["warnings"][0]


def test_filters(serve):
    daemon = serve(
        "schema31", "UPDATE messages SET timestamp = 86400 * id; UPDATE messages SET active = 0 WHERE id = 2"
    )

    def found(*flags):
        return [hit["id"] for hit in daemon.json("sessions", "search", "docker", "--sort", "oldest", *flags)]

    assert found() == [1, 7, 12]
    assert found("--include-inactive") == [1, 2, 7, 12]
    assert found("--include-inactive", "--role", "Assistant") == [2]
    assert found("--source", "cron,telegram") == [7, 12]
    assert found("--exclude-source", "cron") == [1, 7]
    assert found("--after", "1970-01-08", "--before", "1970-01-13") == [7]
    assert found("--session", "night") == [12]
    assert found("--limit", "1", "--offset", "1") == [7]
    assert ids(daemon, "docker", order="SEARCH_ORDER_NEWEST") == [12, 7, 1]


def test_widening_is_said_and_can_be_refused(serve):
    daemon = serve()
    assert "inside words" in daemon.ctl("sessions", "search", "ostgre").stderr
    assert "some of them" in daemon.ctl("sessions", "search", "nginx", "absent").stderr
    assert daemon.json("sessions", "search", "--match", "words", "nginx", "absent") == []
    assert ids(daemon, "nginx postg", prefix=True, mode="SEARCH_MODE_WORDS") == [1]


def test_highlights_are_ranges_and_text_stays_text(serve):
    daemon = serve()
    [hit] = search(daemon, "🚀 cafe")["hits"]
    assert [hit["snippet"][part["start"] : part["end"]] for part in hit["highlights"]] == ["🚀", "café"]
    printed = daemon.ctl("sessions", "search", "cafe").stdout
    assert r"the >>>café<<< in Zürich is booked \x1b[31m" in printed


def test_new_messages_do_not_shift_later_pages(serve):
    daemon = serve()
    first = search(daemon, "docker", limit=2, order="SEARCH_ORDER_NEWEST")
    daemon.rpc("Sessions/AppendMessages", session_id="ops", messages=[{"role": "user", "content": "docker"}])
    rest = search(daemon, "docker", limit=2, order="SEARCH_ORDER_NEWEST", cursor=first["next_cursor"])
    assert [hit["id"] for hit in first["hits"] + rest["hits"]] == [12, 7, 2, 1]
    assert rest["next_cursor"] == ""


@pytest.mark.parametrize("version", ["0.19.0", "schema31"])
def test_a_message_carried_through_a_dozen_compactions_is_found_once(stopped, version):
    hermes(version).db(
        stopped.home,
        """
        tail = [{"role": "user", "content": "carried walnut"}, {"role": "assistant", "content": "carried almond"}]
        db.create_session("long", "cli")
        for message in tail:
            db.append_message("long", **message)
        for generation in range(12):
            db.archive_and_compact("long", [{"role": "user", "content": f"summary {generation}"}, *map(dict, tail)])
        db.end_session("long", "compression")
        db.create_session("next", "cli", parent_session_id="long")
        for content in ("carried walnut", "said twice", "said twice"):
            db.append_message("next", "user", content)
        """,
    )
    daemon = stopped.start()
    hits = search(daemon, "carried")["hits"]
    assert sorted((hit["snippet"], hit["session_id"]) for hit in hits) == [
        ("carried almond", "long"),
        ("carried walnut", "next"),
    ]
    assert len(ids(daemon, "twice")) == 2
    assert len(ids(daemon, "summary")) == 12


def test_bad_rows_are_shown_and_named(serve):
    daemon = serve(
        "0.19.0",
        """
        UPDATE messages SET timestamp = 'soon' WHERE id = 1;
        UPDATE messages SET content = CAST(x'646f636b657220e695' AS TEXT), timestamp = 1e250 WHERE id = 7;
        UPDATE messages SET content = CAST('docker' AS BLOB) WHERE id = 8;
        UPDATE sessions SET started_at = 'never', model_config = '{broken' WHERE id = 'nightly';
        INSERT INTO messages (session_id, role, content, timestamp) VALUES ('gone', 'user', 'docker', 1);
        """,
    )
    done = daemon.ctl("sessions", "search", "docker", "--sort", "newest")
    assert all(f"session {name} has an unreadable" in done.stderr for name in ("ops", "chat", "nightly"))
    assert "ops  ?  cli" in done.stdout
    assert {hit["id"] for hit in daemon.json("sessions", "search", "docker")} == {1, 2, 7, 8, 12}
    assert set(ids(daemon, "docker", since=1e9)) == {2, 8, 12}


@pytest.mark.parametrize("fields", [{"query": " "}, {"query": "x" * 2049}, {"limit": 1001}, {"cursor": "nonsense"}])
def test_a_bad_request_is_an_error_and_not_an_empty_page(daemon, fields):
    with pytest.raises(RpcError) as refused:
        daemon.rpc("Sessions/SearchMessages", **{"query": "word", **fields})
    assert refused.value.reason == "INVALID_ARGUMENT"


def test_a_search_sees_one_profile(serve):
    daemon = serve()
    (daemon.home / "profiles/work").mkdir(parents=True)
    (daemon.home / "profiles/work/config.yaml").write_text("")
    assert daemon.json("-p", "work", "sessions", "search", "docker") == []
    assert "no profile named" in daemon.ctl("-p", "other", "sessions", "search", "docker", status=1).stderr


def test_a_store_with_the_cjk_index_stays_writable(serve):
    daemon = serve("schema31")
    # Python has no such tokenizer, so the index can only be made and used through the daemon.
    found = (
        hermes("schema31")
        .bridged()
        .db(
            daemon.home,
            """
        from hermes_state_fts import FTS_CJK_TABLE_SQL, FTS_CJK_TRIGGER_SQL
        db._conn.executescript(FTS_CJK_TABLE_SQL + FTS_CJK_TRIGGER_SQL)
        db._conn.execute("INSERT INTO messages_fts_cjk(messages_fts_cjk) VALUES ('rebuild')")
        db.append_message("chat", "user", "新的数据表")
        db._conn.execute("INSERT INTO messages_fts_cjk(messages_fts_cjk, rank) VALUES ('integrity-check', 1)")
        result = [row[0] for row in db._conn.execute("SELECT rowid FROM messages_fts_cjk('数据')")]
        """,
        )
    )
    assert found == [7, 11, 12, 14]
    daemon.rpc("Sessions/AppendMessages", session_id="chat", messages=[{"role": "user", "content": "更多数据"}])
    assert query(daemon.db, "SELECT max(id) FROM messages_fts_cjk_docsize") == [(15,)]
    assert set(ids(daemon, "数据")) == {7, 11, 12, 14, 15}


def test_a_search_that_meets_damage_has_the_index_rebuilt(serve):
    daemon = serve(*STORES["junk blocks"])
    wait_for(lambda: not search(daemon, "docker")["warnings"])
    assert query(daemon.db, "SELECT rowid FROM messages_fts('nginx')") == [(1,)]
