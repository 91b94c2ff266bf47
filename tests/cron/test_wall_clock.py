"""Jumps of the wall clock, as libfaketime shows them to one daemon and its runners.

The kernel's timers keep the real time, so a jump does not wake the daemon as a real one would: `Clock.set` does that
with a reload. The faked time stays ahead of the real one, because an alarm set in the real past would ring without end.
"""

import json
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from cron_support import every, iso, job, runs, save, saved, stamps, wait_for_runs

from harness import query, wait_for
from harness.clock import LIBRARY, FakeClock
from harness.daemon import RpcError
from harness.hermes import NO_NETWORK, hermes
from harness.writes import append, contents, create

pytestmark = pytest.mark.skipif(not LIBRARY, reason="needs libfaketime")

HOUR, DAY, YEAR = 3600, 86400, 365 * 86400
THE_YEAR = datetime.now(UTC).year + 2
SEVEN = datetime(THE_YEAR, 6, 1, 7, tzinfo=UTC).timestamp()
NINE = SEVEN + 2 * HOUR
DAILY = {"kind": "cron", "expr": "0 9 * * *"}
# libfaketime 0.9.10 breaks Python's sleep, which waits until a time on the monotonic clock.
SLEEP = "import select, time\ntime.sleep = lambda seconds: select.select([], [], [], seconds)\n"


class Clock(FakeClock):
    def __init__(self, daemon, folder):
        super().__init__(folder)
        self.daemon = daemon
        self.python_path = folder / "site"
        self.python_path.mkdir()
        (self.python_path / "sitecustomize.py").write_text(SLEEP)
        (daemon.home / "hermesd").mkdir()
        self.configure("")

    def configure(self, settings):
        (self.daemon.home / "hermesd/config.toml").write_text(f"[backup]\nenabled = false\n{settings}")

    def start(self, at, **env):
        self.show(at)
        return self.daemon.start(
            prefix=[*NO_NETWORK, *self.prefix],
            PATH=f"{hermes().venv}/bin:/usr/bin:/bin",
            PYTHONPATH=str(self.python_path),
            **self.env,
            **env,
        )

    def set(self, at):
        self.show(at)
        self.daemon.ctl("daemon", "reload")


@pytest.fixture
def clock(stopped, tmp_path):
    return Clock(stopped, tmp_path)


def due(home, name):
    return datetime.fromisoformat(saved(home)[name]["next_run_at"]).timestamp()


def finish(daemon, name, count):
    """Wait until the job's `count`th run is in the ledger and in jobs.json."""
    done = wait_for_runs(daemon, name, "completed", count)
    wait_for(lambda: not saved(daemon.home)[name].get("fire_claim"))
    return done


def test_a_jump_forwards_brings_one_run_and_a_record_of_the_rest(clock, home):
    save(home, job(home, "daily", 0, DAILY, next_run_at=iso(NINE)))
    daemon = clock.start(SEVEN)
    clock.set(SEVEN + 10 * DAY)
    finish(daemon, "daily", 1)
    (skipped,) = runs(daemon, "daily", "skipped")
    assert "9 due times" in skipped["error"]
    assert (due(home, "daily"), len(stamps(home, "daily"))) == (NINE + 10 * DAY, 1)


def test_a_step_back_repeats_no_calendar_run_and_holds_up_no_interval(clock, home):
    hourly = job(home, "hourly", 0, every(HOUR), next_run_at=iso(NINE + HOUR))
    save(home, job(home, "daily", 0, DAILY, next_run_at=iso(NINE)), hourly)
    daemon = clock.start(NINE + 1)
    finish(daemon, "daily", 1)
    clock.set(SEVEN)
    wait_for(lambda: due(home, "hourly") < NINE)
    assert due(home, "hourly") >= SEVEN + HOUR
    clock.set(NINE + 1)
    finish(daemon, "hourly", 1)
    assert (due(home, "daily"), len(runs(daemon, "daily"))) == (NINE + DAY, 1)


@pytest.mark.parametrize("corrected", ["while running", "while stopped"])
def test_a_clock_that_was_a_year_ahead_leaves_no_job_waiting_for_that_year(clock, home, corrected):
    save(home, job(home, "daily", 0, DAILY, next_run_at=iso(NINE)))
    daemon = clock.start(SEVEN + YEAR)
    finish(daemon, "daily", 1)
    if corrected == "while running":
        clock.set(SEVEN)
    else:
        daemon.stop()
        clock.start(SEVEN)
    wait_for(lambda: due(home, "daily") == NINE)
    # The ledger has these two due times from the wrong clock: one as run, the next as skipped.
    for nine in (NINE, NINE + DAY):
        clock.set(nine + 1)
        wait_for(lambda nine=nine: due(home, "daily") != nine)
        assert (due(home, "daily"), len(stamps(home, "daily"))) == (nine + DAY, 1)
    clock.set(NINE + 2 * DAY + 1)
    finish(daemon, "daily", 2)
    assert saved(home)["daily"]["last_run_at"].startswith(f"{THE_YEAR}-06-03")
    assert saved(home)["daily"]["repeat"]["completed"] == 2


def test_a_clock_that_starts_before_a_job_was_made_leaves_the_job_alone(clock, home):
    times = {"next_run_at": iso(NINE), "last_run_at": iso(NINE - DAY)}
    made_later, made_earlier = ({"created_at": iso(SEVEN - age)} for age in (2 * DAY, 2 * YEAR))
    save(home, job(home, "new", 0, DAILY, **times, **made_later), job(home, "old", 0, DAILY, **times, **made_earlier))
    clock.start(SEVEN - YEAR)
    wait_for(lambda: due(home, "old") == NINE - YEAR)
    assert due(home, "new") == NINE


@pytest.mark.parametrize(("zone_of", "month"), [("config.yaml", 3), ("host", 10)])
def test_a_weekday_job_fires_once_at_nine_on_each_side_of_a_change(clock, home, zone_of, month):
    last_day = datetime(THE_YEAR, month, 31, 9, tzinfo=ZoneInfo("Europe/Berlin"))
    sunday = last_day - timedelta(days=last_day.isoweekday() % 7)
    friday, monday, tuesday = ((sunday + timedelta(days=days)).timestamp() for days in (-2, 1, 2))
    assert abs(monday - friday - 3 * DAY) == HOUR
    if zone_of == "config.yaml":
        (home / "config.yaml").write_text("timezone: Europe/Berlin\n")
    save(home, job(home, "weekday", 0, {"kind": "cron", "expr": "0 9 * * 1-5"}, next_run_at=None))
    daemon = clock.start(friday - HOUR, TZ="Europe/Berlin" if zone_of == "host" else "UTC")
    wait_for(lambda: saved(home)["weekday"]["next_run_at"])
    for count, nine in enumerate((friday, monday), 1):
        assert due(home, "weekday") == nine
        clock.set(nine + 1)
        finish(daemon, "weekday", count)
    assert [run["scheduled_at"] for run in runs(daemon)] == [friday, monday] and due(home, "weekday") == tuesday


# As many as are kept whatever their dates.
MANY_RECEIPTS = """WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000)
    INSERT INTO state_meta SELECT 'hermesd.receipt.other.' || i, '0 ' FROM n"""


def receipts(daemon):
    rows = query(daemon.db, "SELECT key FROM state_meta WHERE key LIKE 'hermesd.receipt.request.%'")
    return {key.rpartition(".")[2] for (key,) in rows}


def test_a_retry_is_applied_once_whatever_the_clock_does(clock):
    daemon = clock.start(SEVEN)
    create(daemon)
    first = append(daemon, "once", request_id="first")

    def retry_after_another_write(at):
        append(daemon, "another", request_id=f"at {at:.0f}")
        assert append(daemon, "once", request_id="first") == first

    daemon.stop()
    clock.start(SEVEN + 25 * HOUR)
    retry_after_another_write(SEVEN)
    daemon.stop()
    clock.start(SEVEN)
    daemon.ctl("sql", "--write", MANY_RECEIPTS)
    for at in (SEVEN + 25 * HOUR, SEVEN - 3 * DAY, SEVEN + 10 * YEAR):
        clock.set(at)
        retry_after_another_write(at)
    assert contents(daemon.db).count("once") == 1


def test_receipts_that_are_old_or_dated_far_ahead_expire_once_many_have_followed(clock):
    for name, at in (("ahead", SEVEN + YEAR), ("old", SEVEN)):
        daemon = clock.start(at)
        create(daemon, name, request_id=name)
        daemon.stop()
    clock.start(SEVEN + 2 * DAY).ctl("sql", "--write", MANY_RECEIPTS)
    append(daemon, "later", session="old", request_id="later")
    assert receipts(daemon) == {"later"}


def test_a_session_lease_follows_its_process_and_a_compression_lock_its_expiry(clock):
    daemon = clock.start(SEVEN)
    create(daemon)
    daemon.ctl("sql", "--write", f"INSERT INTO compression_locks VALUES ('s', 'worker', {SEVEN}, {SEVEN + HOUR})")
    daemon.rpc("Leases/AcquireLease", session_id="chat")
    for at, held in ((SEVEN - YEAR, {"chat", "s"}), (SEVEN + YEAR, {"chat"})):
        clock.set(at)
        assert {lease["session_id"] for lease in daemon.rpc("Leases/ListLeases")["leases"]} == held
        with pytest.raises(RpcError, match="is held by"):
            daemon.rpc("Leases/AcquireLease", session_id="chat")


def ended(daemon, **times):
    """Put ended cron sessions, each with its last activity, into the store of a daemon that has not started."""
    daemon.start().stop()
    with closing(sqlite3.connect(daemon.db)) as conn, conn:
        for name, at in times.items():
            row = (name, at, at)
            conn.execute("INSERT INTO sessions (id, source, started_at, ended_at) VALUES (?, 'cron', ?, ?)", row)


def sessions(daemon):
    return {name for (name,) in query(daemon.db, "SELECT id FROM sessions")}


def set_rule(clock, rule, days):
    if rule == "Hermes's":
        (clock.daemon.home / "config.yaml").write_text(f"sessions:\n  auto_prune: 1\n  retention_days: {days}\n")
    else:
        clock.configure(f"[upkeep.retention_days]\ncron = {days}\n")


def import_ended(daemon, name, at):
    session = {"id": name, "source": "cron", "started_at": at, "ended_at": at}
    daemon.ctl("sessions", "import", "-", input=json.dumps(session))


RULES = pytest.mark.parametrize("rule", ["the daemon's", "Hermes's"])


@RULES
def test_after_a_month_off_retention_catches_up_in_a_day(clock, rule):
    now = time.time()
    ended(clock.daemon, old=now - 40 * DAY, recent=now - 10 * DAY, new=now + 30 * DAY)
    set_rule(clock, rule, 30)
    daemon = clock.start(now + 30 * DAY)
    wait_for(lambda: "old" not in sessions(daemon))
    assert sessions(daemon) == {"recent", "new"}
    assert daemon.findings()["clock_jumped"]["severity"] == "SEVERITY_INFO"
    daemon.stop()
    clock.start(now + 32 * DAY)
    wait_for(lambda: sessions(daemon) == {"new"})
    assert "clock_jumped" not in daemon.findings()


@RULES
@pytest.mark.parametrize("jump", ["while running", "while stopped", "before the first start"])
def test_a_clock_ten_years_on_deletes_nothing_and_retention_carries_on_once_it_is_set_back(clock, home, rule, jump):
    now, daemon = time.time(), clock.daemon
    ended(daemon, precious=now, old=now - 500 * DAY)
    if jump == "before the first start":
        (home / "hermesd/clock.json").unlink()
    if jump == "while running":
        clock.start(now + HOUR)
        set_rule(clock, rule, 400)
        clock.set(now + 10 * YEAR)
    else:
        set_rule(clock, rule, 400)
        clock.start(now + 10 * YEAR)
    # What was too old before the jump goes in the pass that would take the rest.
    wait_for(lambda: "old" not in sessions(daemon))
    finding = wait_for(lambda: daemon.findings().get("clock_jumped"))
    assert finding["severity"] == "SEVERITY_WARNING" and "3650 days" in finding["message"]
    daemon.kill()
    clock.start(now + 10 * YEAR + HOUR)
    wait_for(lambda: "clock_jumped" in daemon.findings())
    assert sessions(daemon) == {"precious"}

    import_ended(daemon, "stale", now - 500 * DAY)
    clock.set(now + 2 * HOUR)
    wait_for(lambda: sessions(daemon) == {"precious"} and "clock_jumped" not in daemon.findings())


def test_the_prune_of_hermes_itself_waits_for_a_clock_that_has_jumped(clock):
    now = time.time()
    ended(clock.daemon, precious=now, old=now - 100 * DAY)
    daemon = clock.start(now + 10 * YEAR)
    prune = "result = db.maybe_auto_prune_and_vacuum(retention_days=90, min_interval_hours=24)['pruned']"
    jumped = f"import time; real = time.time; time.time = lambda: real() + {10 * YEAR}\n"
    assert hermes().bridged().db(daemon.home, jumped + prune) == 0
    assert "clock_jumped" in daemon.findings()
    clock.set(time.time() + 60)
    assert hermes().bridged().db(daemon.home, prune) == 1
    assert sessions(daemon) == {"precious"}


def test_a_jump_does_not_end_the_thirty_days_of_a_safety_copy(clock):
    clock.configure("keep = 1\n")
    daemon = clock.start(time.time() + HOUR)
    create(daemon)
    daemon.ctl("backup", "create")
    kept = daemon.json("backup", "restore", "--yes")["kept_backup"]
    clock.set(time.time() + 10 * YEAR)
    newest = daemon.json("backup", "create")["id"]
    assert [backup["id"] for backup in daemon.json("backup", "list")] == [newest, kept]


def test_a_backup_dated_a_year_ahead_is_not_the_latest_for_that_year(clock):
    clock.configure("keep = 2\n")
    daemon = clock.start(SEVEN + YEAR)
    create(daemon)
    made = []
    for at in (SEVEN + YEAR, SEVEN, SEVEN + DAY):
        clock.set(at)
        append(daemon, iso(at))
        made.append(daemon.json("backup", "create")["id"])
        assert daemon.json("backup", "list")[0]["id"] == made[-1]
    assert [backup["id"] for backup in daemon.json("backup", "list")] == [made[2], made[1]]
