import pytest
from upkeep_stores import append, appending, assert_whole, count, edit

from harness import wait_for
from harness.hermes import hermes

# Most of a real store has no CJK text.
MOSTLY_LATIN = "UPDATE messages SET content = replace(content, '数据库连接', 'database') WHERE id % 100 <> 1;"
SEARCH = "result = [len(db.search_messages(words, limit=5)) for words in ('needle', 'need*', '数据库连接')]"


def size(daemon):
    return sum(path.stat().st_size for path in daemon.home.glob("state.db*") if not path.name.endswith("shm"))


def test_it_says_what_it_would_save_and_asks_before_search_gets_simpler(store):
    daemon = store()
    edit(daemon.db, MOSTLY_LATIN)
    before = daemon.start().db.stat().st_size
    plan = daemon.json("db", "shrink", "--dry-run")
    assert [(step["name"], bool(step["cost"])) for step in plan["steps"]] == [
        ("free", False),
        ("merge", False),
        ("trigrams", True),
    ]
    refused = daemon.ctl("db", "shrink", status=1)
    assert "middle of a word" in refused.stdout and "--yes" in refused.stderr
    assert daemon.db.stat().st_size >= before

    daemon.ctl("db", "shrink", "--keep-search")
    assert count(daemon.db, "messages_fts_trigram('eedl')") == count(daemon.db, "messages")
    daemon.ctl("db", "shrink", "--yes")
    assert daemon.db.stat().st_size < before / 2
    assert plan["bytes_after"] == pytest.approx(daemon.db.stat().st_size, rel=0.5)
    assert [step["name"] for step in daemon.json("db", "shrink", "--dry-run")["steps"]] == ["free", "merge"]
    assert len(daemon.json("search", "eedl", "--limit", "0")) == count(daemon.db, "messages")
    assert daemon.json("doctor", "--deep")["findings"] == []
    daemon.ctl("sessions", "optimize", "--rebuild")
    append(daemon)
    assert count(daemon.db, "messages_fts_trigram('eedl')") == count(daemon.db, "messages")
    assert_whole(daemon)


@pytest.mark.parametrize("version", ["0.13.0", "0.19.0", "schema31"])
def test_hermes_goes_on_searching_and_writing_with_the_daemon_and_without(store, version):
    daemon = store(version)
    edit(daemon.db, MOSTLY_LATIN)
    with appending(daemon.start()):
        daemon.ctl("db", "shrink", "--yes")
    write = "db.append_message('s0', 'user', 'needle 東京都庁'); db.append_message('s0', 'user', 'needle alone');"
    assert hermes(version).bridged().db(daemon.home, write + SEARCH) == [5, 5, 5]
    assert_whole(daemon)
    assert hermes(version).db(daemon.home, write + "db.delete_session('s1');" + SEARCH) == [5, 5, 5]
    assert count(daemon.db, "messages_fts_trigram('東京都')") == 2
    assert_whole(daemon.start())


def test_the_space_of_a_large_delete_comes_back_unasked(store):
    daemon = store()
    edit(daemon.db, "UPDATE messages SET content = content || ' ' || hex(randomblob(1200)) WHERE session_id <> 's0'")
    before = size(daemon.start())
    hermes().bridged().db(daemon.home, "db.delete_sessions([f's{n}' for n in range(1, 12)])")
    wait_for(lambda: size(daemon) < before / 8)
    assert_whole(daemon)
