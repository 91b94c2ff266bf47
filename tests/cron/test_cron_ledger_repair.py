"""A damaged ledger stops every job, and the remedy that the daemon gives starts them again."""

import re
import sqlite3
import subprocess
from contextlib import closing

import pytest
from cron_support import job, save, stamps, start, wait_for_runs

from harness import BIN, query, wait_for
from harness.hermes import hermes


@pytest.mark.parametrize("content", [b"not a database " * 1000, b""], ids=["overwritten", "emptied"])
def test_the_remedy_for_an_unreadable_ledger_works_when_pasted(stopped, home, content):
    ledger = home / "cron/executions.db"
    save(home)
    with closing(sqlite3.connect(ledger)) as conn:
        conn.execute("PRAGMA journal_mode = WAL")
    stopped.start().stop()
    ledger.write_bytes(content)
    save(home, job(home, "waiting", -1, {"kind": "interval", "minutes": 600}))

    daemon = start(stopped, hermes())
    remedy = wait_for(lambda: daemon.findings().get("cron_not_firing"))["remedy"]
    assert not stamps(home, "waiting")
    assert "starts empty" in daemon.ctl(*re.search(r"`hermesctl ([^`]+)`", remedy)[1].split()).stdout
    wait_for_runs(daemon, "waiting", "completed")
    wait_for(lambda: not {"cron_not_firing", "store_damaged"} & set(daemon.findings()))
    assert query(ledger, "SELECT job_id FROM executions") == [("waiting",)]
    assert [copy.read_bytes() for copy in home.glob("hermesd/backups/_damaged/*/*/executions.db")] == [content]


def test_a_run_that_was_waiting_in_the_backup_is_not_run_again(stopped, home):
    ledger = home / "cron/executions.db"
    save(home, job(home, "once", -1, {"kind": "interval", "minutes": 600}))
    wait_for_runs(start(stopped, hermes()), "once", "completed")
    stopped.stop()
    with closing(sqlite3.connect(ledger)) as conn, conn:
        conn.execute("UPDATE executions SET status = 'claimed', process_id = 'hermesd', finished_at = NULL")
    subprocess.run([BIN / "hermesd", "--backup"], env=stopped.env, check=True)
    ledger.write_bytes(b"not a database " * 1000)

    start(stopped).ctl("sessions", "repair")
    [(status, error)] = query(ledger, "SELECT status, error FROM executions")
    assert (status, "repaired" in error) == ("unknown", True)
