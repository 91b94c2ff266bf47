import base64
import json
import random
import subprocess

import pytest
from upkeep_stores import MESSAGES, append, appending, assert_whole, count, edit, findings, holding, rebuilding

from harness import needs_root, query, wait_for
from harness.hermes import hermes

DETACH = "".join(
    f"DROP TRIGGER {table}_{event};"
    for table in ("messages_fts", "messages_fts_trigram")
    for event in ("insert", "delete", "update")
)


def sessions(daemon):
    return {int(id[1:]) for (id,) in query(daemon.db, "SELECT id FROM sessions")}


def begin_rebuild(daemon):
    """Return the call once it is indexing, or has ended: the daemon drops progress that is not read in time."""
    replies = daemon.rpc("Maintenance/OptimizeIndex", rebuild=True)
    any(reply.get("progress", {}).get("step") == "Indexing messages" for reply in replies)
    return replies


def test_usage_accounts_for_every_byte(store):
    daemon = store().start()
    usage = daemon.json("db", "usage")
    assert sum(share["bytes"] for share in usage["categories"]) == usage["database_bytes"] == daemon.db.stat().st_size
    assert usage["categories"][0]["name"] == "search_index"
    assert {source["source"]: source["messages"] for source in usage["sources"]} == {"cli": 600, "cron": 600}
    assert "messages_fts_trigram_data" in daemon.ctl("db", "usage", "--all").stdout
    assert "has no" in daemon.ctl("db", "usage", "--database", "shared", status=1).stderr


def test_a_checkpoint_reports_sizes_or_why_it_was_skipped(store):
    daemon = store().start()
    append(daemon)
    assert f"{daemon.store()['wal_bytes'] >> 10}K → 0K" in daemon.ctl("db", "checkpoint").stdout
    assert "skipped: the WAL is already empty" in daemon.ctl("db", "checkpoint").stdout


def test_vacuum_gives_space_back_while_clients_write(store):
    daemon = store()
    edit(daemon.db, "CREATE TABLE ballast AS SELECT zeroblob(20 << 20); DROP TABLE ballast")
    with appending(daemon.start()):
        result = daemon.json("db", "vacuum")
    assert result["bytes_after"] < result["bytes_before"] - (15 << 20) and daemon.db.stat().st_size < 15 << 20
    assert_whole(daemon)


def test_a_reader_keeps_its_snapshot_through_a_vacuum_and_the_sizes_say_so(store):
    daemon = store().start()
    with holding(daemon.db, "BEGIN", "SELECT count(*) FROM messages"):
        result = daemon.json("db", "vacuum")
        assert result["bytes_after"] > result["bytes_before"] and "reader" in result["notes"][0]


@needs_root
def test_vacuum_is_refused_without_room(store):
    daemon = store()
    saved = daemon.db.read_bytes()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={2 * len(saved)}", "tmpfs", daemon.home]).returncode:
        pytest.skip("cannot mount a tmpfs")
    try:
        daemon.db.write_bytes(saved)
        assert "not enough free space" in daemon.start().ctl("db", "vacuum", status=1).stderr
        assert "disk_low" in findings(daemon.json("doctor", status=1))
        append(daemon)
        daemon.stop()
    finally:
        subprocess.run(["umount", "--lazy", daemon.home], check=True)


def test_the_journal_mode_changes_once_no_outsider_holds_the_file(store):
    daemon = store().start()
    with holding(daemon.db, "SELECT count(*) FROM messages") as reader:
        assert f"pid {reader}" in daemon.ctl("db", "journal-mode", "delete", status=1).stderr
    with appending(daemon):
        assert daemon.json("db", "journal-mode", "DELETE")["mode"] == "delete"
        assert daemon.json("doctor", "--deep")["healthy"]
        assert daemon.json("sessions", "optimize", "--vacuum")["vacuumed"]
    assert daemon.restart().ctl("db", "journal-mode").stdout == "delete\n"
    assert daemon.json("db", "checkpoint")["outcome"] == "skipped"
    assert daemon.ctl("db", "journal-mode", "wal").stdout == "delete → wal\n"
    assert_whole(daemon)


def test_optimize_merges_each_index_into_one_segment(store):
    daemon = store().start()
    append(daemon)
    result = daemon.json("sessions", "optimize")
    assert result["segments_before"] > result["segments_after"] == 2 and not result["vacuumed"]
    assert_whole(daemon)


@pytest.mark.parametrize("version", ["0.19.0", "schema31"])
def test_a_rebuild_survives_a_crash_and_stock_hermes_in_between(store, version):
    daemon = store(version)
    # Enough text that the rebuild is still under way when the daemon is killed.
    edit(daemon.db, "UPDATE messages SET content = content || ' ' || content || ' ' || content")

    def is_cut_short():
        call = begin_rebuild(daemon.start())
        daemon.kill()
        call.cancel()
        return rebuilding(daemon.db)

    wait_for(is_cut_short)
    hermes("0.19.0").db(daemon.home, "db.append_message('s0', 'user', 'needle'); db.delete_session('s10')")
    daemon.start()
    wait_for(lambda: not rebuilding(daemon.db))
    assert count(daemon.db, "messages") == MESSAGES - 99
    assert_whole(daemon)


def test_the_index_merges_by_itself_again_after_a_job_even_one_cut_short(store):
    daemon = store()
    setting = "SELECT v FROM messages_fts_config WHERE k = 'automerge'"
    edit(
        daemon.db,
        """INSERT INTO messages_fts (messages_fts, rank) VALUES ('automerge', 0);
           INSERT INTO state_meta VALUES ('hermesd.automerge_paused.messages_fts', '1');
           INSERT INTO messages_fts_trigram (messages_fts_trigram, rank) VALUES ('automerge', 8)""",
    )
    daemon.start()
    wait_for(lambda: query(daemon.db, setting) == [(4,)])
    for job in (["optimize"], ["delete", "s1", "--yes"]):
        daemon.ctl("sessions", *job)
        assert query(daemon.db, setting) == [(4,)]
        assert query(daemon.db, setting.replace("fts", "fts_trigram")) == [(8,)]
    assert query(daemon.db, "SELECT key FROM state_meta WHERE key LIKE '%automerge%'") == []


def test_a_cancelled_rebuild_finishes_in_the_background(store):
    daemon = store().start()
    begin_rebuild(daemon).cancel()
    with appending(daemon):
        wait_for(lambda: not rebuilding(daemon.db))
    assert_whole(daemon)


def test_indexes_that_hermes_left_stale_are_rebuilt_unasked(store):
    daemon = store("schema31")
    edit(daemon.db, DETACH + "INSERT INTO state_meta VALUES ('fts_stale', '1'); DELETE FROM messages WHERE id < 50")
    daemon.start()
    wait_for(lambda: not rebuilding(daemon.db))
    assert_whole(daemon)
    search = "db.append_message('s0', 'user', 'needle 独角兽'); result = len(db.search_messages('独角兽'))"
    assert hermes("schema31").db(daemon.home, search) == 1


def test_the_cjk_index_is_attached_only_where_hermes_has_its_tokenizer(store):
    daemon = store("schema31")
    edit(daemon.db, "CREATE VIEW messages_fts_cjk_src AS SELECT * FROM messages WHERE role <> 'tool'")
    daemon.start().ctl("sessions", "optimize", "--rebuild")
    assert count(daemon.db, "sqlite_master WHERE type = 'trigger' AND name LIKE '%cjk%'") == 0
    (daemon.home / "lib").mkdir()
    (daemon.home / "lib/libfts5_cjk.so").touch()
    assert daemon.json("doctor", "--fix")["fixes"][0]["finding"] == "fts_cjk_stale"
    append(daemon, "needle 数据")
    [hits] = daemon.json("sql", "SELECT count(*) AS n FROM messages_fts_cjk('数据')")
    assert hits["n"] == count(daemon.db, "messages WHERE role <> 'tool'")
    assert daemon.json("doctor", "--deep")["healthy"]


def test_optimize_storage_needs_a_hermes_that_understands_the_layout(store):
    daemon = store().start()
    assert "does not understand" in daemon.ctl("sessions", "optimize-storage", status=1).stderr
    daemon.stop()
    hermes("schema31").db(daemon.home, "")
    daemon.start()
    for version, status in (("0.19.0", 1), ("schema31", 0)):
        assert count(daemon.db, "sqlite_master WHERE name = 'messages_fts_content'") == 1
        # Setup saw the old environment, and the user's `hermes` has since moved on.
        setup = {"python": str(hermes("0.19.0").executable), "hermes": str(hermes(version).venv / "bin/hermes")}
        (daemon.home / "hermesd/setup.json").write_text(json.dumps({"root": str(daemon.home), **setup}))
        with appending(daemon):
            daemon.ctl("sessions", "optimize-storage", status=status)
    assert count(daemon.db, "sqlite_master WHERE name = 'messages_fts_content'") == 0
    assert not daemon.json("sessions", "optimize-storage", "--no-vacuum", "--yes")["rebuilt"]
    assert_whole(daemon)

    use = """
        db.delete_session('s10')
        db.append_message('s0', 'user', 'needle 独角兽')
        result = [db.fts_optimize_available(), len(db.search_messages('独角兽')), len(db.search_messages('needle'))]
    """
    assert hermes("schema31").db(daemon.home, use) == [False, 1, 20]
    assert_whole(daemon.start())


def test_pictures_do_not_swell_the_index(store):
    daemon = store().start()

    def picture(size):
        url = "data:image/png;base64," + base64.b64encode(random.randbytes(size)).decode()
        parts = [{"type": "text", "text": "needle"}, {"type": "image_url", "image_url": {"url": url}}]
        message = {"role": "user", "content_json": json.dumps(parts)}
        daemon.rpc("Sessions/AppendMessages", session_id="s0", messages=[message])

    def index_bytes():
        return next(
            share["bytes"] for share in daemon.json("db", "usage")["categories"] if share["name"] == "search_index"
        )

    picture(40_000)
    wait_for(lambda: count(daemon.db, "sqlite_master WHERE sql LIKE '%json_tree%'"))
    before = index_bytes()
    for _ in range(5):
        picture(1_200_000)
    assert index_bytes() < before + 500_000
    assert daemon.json("doctor", "--deep")["healthy"]
    daemon.ctl("sessions", "optimize", "--rebuild")
    assert_whole(daemon)
    hermes().db(daemon.home, "db.append_message('s0', 'user', [{'type': 'text', 'text': 'unicorn'}])")
    assert count(daemon.db, "messages_fts('unicorn')") == 1


def test_retention_is_off_until_a_source_has_a_rule(store):
    daemon = store()
    edit(daemon.db, "UPDATE sessions SET ended_at = NULL WHERE id IN ('s9', 's10')")
    assert "retention  off" in daemon.start().ctl("doctor").stdout
    assert len(sessions(daemon)) == 12
    (daemon.home / "hermesd/config.toml").write_text("[upkeep.retention_days]\ncron = 45\ncli = 95\n")
    daemon.ctl("daemon", "reload")
    # The cron run that never ended goes; the chat that is still open stays.
    wait_for(lambda: sessions(daemon) == {0, 1, 2, 3, 4, 6, 8, 10})
    assert_whole(daemon)


def test_hermes_own_retention_is_honoured(store):
    daemon = store()
    config = daemon.home / "config.yaml"
    config.write_text("sessions:\n  auto_prune: true\n  retention_days: -1\n")
    daemon.start()
    assert "retention_days" in wait_for(lambda: daemon.findings().get("upkeep_failing"))["message"]
    assert len(sessions(daemon)) == 12
    size = daemon.db.stat().st_size
    config.write_bytes(b"\xef\xbb\xbfsessions:\r\n  auto_prune: yes\r\n  retention_days: 25\r\n")
    daemon.ctl("daemon", "reload")
    # First, since a query from here could keep the vacuum's checkpoint from shrinking the file.
    wait_for(lambda: daemon.db.stat().st_size < size / 2)
    wait_for(lambda: count(daemon.db, "state_meta WHERE key IN ('last_auto_prune', 'last_vacuum')") == 2)
    assert sessions(daemon) == {0, 1, 2}
    wait_for(lambda: "upkeep_failing" not in daemon.findings())
