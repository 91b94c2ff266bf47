import time

import pytest

from harness.hermes import VERSIONS, hermes

# These depend on Hermes's price tables.
PRICED = {"models_with_pricing", "models_without_pricing", "unknown_cost_sessions", "included_cost_sessions"}
PRICED |= {"has_pricing", "cost_status", "cost", "estimated_cost"}


def spread(days):
    """Starts the sessions at 23:30 UTC on consecutive days, the last of them `days` ago."""
    midnight = time.time() // 86400 * 86400 - days * 86400
    return f"""
        UPDATE sessions SET started_at = {midnight} - 1800 - 86400 * (3 - rowid);
        UPDATE sessions SET ended_at = started_at + 600 * rowid
    """


@pytest.mark.parametrize("version", VERSIONS)
def test_the_report_is_hermess(serve, version):
    daemon = serve(version, spread(1))
    ours = daemon.json("insights")
    daemon.stop()
    theirs = hermes(version).db(
        daemon.home, "from agent.insights import InsightsEngine\nresult = InsightsEngine(db).generate()"
    )
    shared = (theirs["overview"].keys() & ours["overview"].keys()) - PRICED
    assert len(shared) == 18
    assert {key: ours["overview"][key] for key in shared} == pytest.approx(
        {key: theirs["overview"][key] for key in shared}
    )
    for section, name in [("models", "model"), ("platforms", "platform"), ("tools", "tool")]:
        assert [row[name] for row in ours[section]]
        rows = {row[name]: row for row in ours[section]}
        assert rows.keys() == {row[name] for row in theirs[section]}
        for row in theirs[section]:
            keys = row.keys() - PRICED
            assert {key: rows[row[name]][key] for key in keys} == {key: row[key] for key in keys}
    assert (ours["activity"], ours["skills"]) == (theirs["activity"], theirs["skills"])
    # Hermes leaves the 70 cache tokens out of this record.
    assert ours["top_sessions"] == [
        {**record, "value": record["value"].replace("9,400", "9,470")} for record in theirs["top_sessions"]
    ]
    assert ours["overview"]["estimated_cost"] == pytest.approx(0.26)


def test_days_add_up_and_follow_the_users_zone(serve):
    daemon = serve(sql=spread(1))
    report = daemon.json("insights")
    assert [(row["model"], row["source"], row["messages"], row["total_tokens"]) for row in report["daily"]] == [
        ("large", "cli", 6, 9470),
        ("small", "telegram", 5, 320),
        ("small", "cron", 2, 0),
    ]
    assert sum(row["cost"] for row in report["daily"]) == pytest.approx(report["overview"]["estimated_cost"])
    for zone in ("Asia/Tokyo", "JST-9"):
        east = daemon.json("insights", env={"TZ": zone})
        assert east["daily"][0]["date"] == report["daily"][1]["date"]
        assert east["activity"]["busiest_hour"] == {"hour": 8, "count": 3}


def test_a_bill_replaces_its_sessions_estimate_in_every_zone_and_every_view(serve):
    midnight = time.time() // 86400 * 86400 - 3 * 86400
    daemon = serve(
        sql=f"""
        DELETE FROM session_model_usage;
        UPDATE sessions SET (started_at, estimated_cost_usd, actual_cost_usd, model, billing_provider) = (
            SELECT {midnight} + column2 * 3600, column3, column4, column5, column6 FROM (VALUES
                ('ops', 2, 1, NULL, 'openai/gpt-5', NULL),
                ('chat', 20, 4, 5, 'azure/gpt-5', 'east'),
                ('nightly', 44, NULL, 2, 'azure/gpt-5', 'west')
            ) WHERE column1 = id);
        INSERT INTO session_model_usage (session_id, model, billing_provider, task, estimated_cost_usd)
        VALUES ('chat', 'acme/tiny', '', 'title', 0.5), ('chat', 'azure/gpt-5', 'east', '', 4);
        """
    )
    for zone in ("UTC", "America/New_York"):
        report = daemon.json("insights", env={"TZ": zone})
        sums = [sum(row["cost_usd"] for row in report[rows]) for rows in ("daily", "models", "platforms")]
        assert sums == [report["overview"]["cost_usd"]] * 3 == [8.5] * 3
    costs = {row["model"]: row["cost_usd"] for row in report["models"]}
    assert costs == {"openai/gpt-5": 1, "azure/gpt-5 (east)": 5, "azure/gpt-5 (west)": 2, "tiny": 0.5}
    assert "$8.50 ($7.00 billed, $1.50 estimated)" in daemon.ctl("insights").stdout
    totals = {row["id"]: row["totals"] for row in daemon.rpc("Sessions/ListSessions", include_totals=True)["sessions"]}
    assert {name: it["cost_usd"] for name, it in totals.items()} == {"ops": 1, "chat": 5.5, "nightly": 2}
    assert sum(it["total_tokens"] for it in totals.values()) == report["overview"]["total_tokens"]
    assert "9,470 tokens, $1.0000" in daemon.ctl("sessions", "show", "ops").stdout


def test_the_window_and_the_source_select_sessions(serve):
    daemon = serve(sql=spread(40))
    assert daemon.json("insights")["empty"]
    assert "No sessions started in the last 30 days" in daemon.ctl("insights").stdout
    assert daemon.json("insights", "--days", 90, "--source", "telegram")["overview"]["total_messages"] == 5
    printed = daemon.ctl("insights", "--days", 90).stdout
    assert all(part in printed for part in ("9,790", "$0.26", "terminal", "deploying", "Longest session"))


@pytest.mark.parametrize("version", VERSIONS)
def test_stats_count_every_source(serve, version):
    stats = serve(version).json("sessions", "stats")
    assert stats.pop("size_bytes") > 100_000
    by_source = {"cli": 1, "cron": 1, "telegram": 1}
    assert stats == {"total": 3, "active_store": 3, "archived": 0, "messages": 13, "by_source": by_source}


def test_kept_counts_follow_every_kind_of_write(serve):
    daemon = serve()

    def counts():
        stats, overview = daemon.rpc("Sessions/GetStats"), daemon.rpc("Sessions/GetInsights")["overview"]
        return stats["active_store"], stats["messages"], overview["user_messages"]

    assert counts() == counts() == (3, 13, 6)
    daemon.rpc("Sessions/AppendMessages", session_id="ops", messages=[{"role": "user", "content": "more"}])
    assert counts() == (3, 14, 7)
    hermes().bridged().db(daemon.home, "db.clear_messages('chat')")
    assert counts() == (3, 9, 4)
    daemon.ctl("sessions", "archive", "nightly", "--yes")
    assert counts() == (2, 9, 4)
    daemon.ctl("sessions", "delete", "ops", "--yes")
    assert counts() == (1, 2, 1)
    daemon.ctl("sessions", "unarchive", "nightly")
    assert counts() == (2, 2, 1)
    daemon.ctl("sql", "--write", "INSERT INTO messages (id, session_id, role, timestamp) VALUES (1, 'chat', 'user', 0)")
    assert counts() == (2, 3, 2)


def test_bad_rows_are_named_and_the_rest_is_counted(serve):
    daemon = serve(
        sql="""
        UPDATE sessions SET started_at = 'soon', tool_call_count = 'many' WHERE id = 'ops';
        UPDATE sessions SET ended_at = 1e250, input_tokens = 9223372036854775807, model = x'ff' WHERE id = 'chat';
        UPDATE sessions SET started_at = 1e250, ended_at = NULL, source = CAST(x'e695' AS TEXT) WHERE id = 'nightly';
        UPDATE messages SET timestamp = 'never' WHERE session_id = 'nightly';
        UPDATE messages SET tool_calls = '[{"function": 3}, {broken' WHERE id = 2;
        """
    )
    done = daemon.ctl("insights")
    assert all(f"Session {name} has an unreadable" in done.stderr for name in ("ops", "chat", "nightly"))
    overview = daemon.json("insights")["overview"]
    assert (overview["total_sessions"], overview["total_tokens"]) == (2, 9790)
    assert daemon.json("sessions", "stats")["total"] == 3
