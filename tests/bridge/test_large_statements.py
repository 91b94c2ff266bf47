"""Statements that are too large for SQLite to keep their undo log in memory."""

from harness import needs_root, query
from harness.disk import small_disk

# 24 MB, with a constraint, so that a change of every row needs an undo log.
TABLE = """
CREATE TABLE big (n INTEGER NOT NULL, filler);
WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c LIMIT 6000)
INSERT INTO big SELECT n, zeroblob(3900) FROM c
"""
UPDATE = "UPDATE big SET n = -n"


def test_a_large_statement_commits_and_one_that_fails_at_its_end_is_undone(daemon, python):
    daemon.ctl("sql", "--write", TABLE)
    assert daemon.json("sql", "--write", UPDATE) == {"changes": 6000}
    client = python()
    client("conn = sqlite3.connect(STATE); conn.execute('UPDATE big SET n = 0 WHERE n = -1')")
    assert "NOT NULL" in client.fails("conn.execute('UPDATE big SET n = nullif(-n, 6000)')")
    client("conn.commit()")
    assert query(daemon.db, "SELECT count(*), min(n), max(n) FROM big") == [(6000, -6000, 0)]
    assert "disk_full" not in daemon.findings()


@needs_root
def test_a_small_temporary_folder_is_passed_over_or_named(stopped, tmp_path):
    small = tmp_path / "small"
    small.mkdir()
    with small_disk(small, "1m"):
        daemon = stopped.start(TMPDIR=str(small))
        daemon.ctl("sql", "--write", TABLE)
        daemon.ctl("sql", "--write", UPDATE)
        daemon.stop()
        daemon.start(SQLITE_TMPDIR=str(small)).ctl("sql", "--write", UPDATE, status=1)
        assert str(small) in daemon.findings()["disk_full"]["message"]


def test_a_limit_of_the_connection_is_not_a_full_disk(daemon):
    assert "full" in daemon.ctl("sql", "--write", f"PRAGMA max_page_count = 100; {TABLE}", status=1).stderr
    assert "disk_full" not in daemon.findings()
