"""Lists, look-ups and transcripts."""

import random
import time

import pytest
from session_rows import alter, listed, load, session

from harness.daemon import RpcError

RECENT = "SESSION_ORDER_RECENT"


def pages(daemon, **request):
    ids, cursor = [], ""
    while True:
        page = daemon.rpc("Sessions/ListSessions", cursor=cursor, **request)
        ids += [row["id"] for row in page["sessions"]]
        if not (cursor := page["next_cursor"]):
            return ids


def test_cursors_and_the_recent_order_follow_random_changes(daemon):
    rng, chains = random.Random(7), []
    for step in range(90):
        # Few distinct times, so that pages end inside ties.
        moment, chain = 1000 + rng.randrange(12), rng.choice(chains or [None])
        action = rng.choice(["create", "create", "append", "append", "compress", "delete"]) if chain else "create"
        if action == "create":
            daemon.rpc("Sessions/CreateSession", session_id=f"s{step}", started_at=moment)
            chains.append({"ids": [f"s{step}"], "started": moment, "step": step, "times": [[moment]]})
        elif action == "append":
            daemon.rpc(
                "Sessions/AppendMessages", session_id=chain["ids"][-1], messages=[{"role": "user", "timestamp": moment}]
            )
            chain["times"][-1].append(moment)
        elif action == "compress":
            daemon.rpc("Sessions/EndSession", session_id=chain["ids"][-1], end_reason="compression")
            daemon.rpc(
                "Sessions/CreateSession", session_id=f"s{step}", parent_session_id=chain["ids"][-1], started_at=moment
            )
            chain["ids"].append(f"s{step}")
            chain["times"].append([moment])
        else:
            list(daemon.rpc("Sessions/DeleteSessions", session_ids=[rng.choice(chain["ids"])]))
            chains.remove(chain)

        def recency(chain):
            return max(max(times[1:] or times) for times in chain["times"]), chain["started"], chain["ids"][0]

        recent = [chain["ids"][-1] for chain in sorted(chains, key=recency, reverse=True)]
        assert pages(daemon, order=RECENT, limit=5) == recent
    assert pages(daemon, order=RECENT, limit=2, sources=["cli"]) == recent
    started = sorted(chains, key=lambda chain: (-chain["started"], chain["step"]))
    assert pages(daemon, limit=2) == [chain["ids"][-1] for chain in started]
    with pytest.raises(RpcError, match="cursor"):
        daemon.rpc("Sessions/ListSessions", cursor="nonsense")


def test_filters_apply_before_the_limit(daemon):
    load(
        daemon,
        session("old", "a", "b", days_ago=9, cwd="/srv/Shop/api", title="Sourdough plan"),
        session("near", "a", days_ago=2, cwd="/srv/Shopping"),
        session("new", days_ago=1),
    )
    assert listed(daemon, "--workspace", "shop/", "--limit", "1") == ["old"]
    assert listed(daemon, "--cwd", "/srv/Shop/") == ["old"]
    assert listed(daemon, "--query", "SOURDOUGH-plan") == ["old"]
    assert listed(daemon, "--min-messages", "1") == ["near", "old"]


def test_references_are_ids_prefixes_or_titles(stopped, history):
    history("0.19.0")
    daemon = stopped.start()
    for reference, expected in {"chain1": "chain1", "PLA": "plain", "Docker": "plain", "Plan": "chain3"}.items():
        assert daemon.json("sessions", "show", reference)["id"] == expected
    assert "chain1, chain2, chain3" in daemon.ctl("sessions", "show", "chai", status=1).stderr
    for reference in ("%", "chain_", ""):
        assert "no session" in daemon.ctl("sessions", "show", reference, status=1).stderr

    shown = daemon.json("sessions", "show", "chain2")
    assert (shown["lineage_session_ids"], shown["child_session_ids"]) == (["chain1", "chain2", "chain3"], ["helper"])
    assert [message["content"] for message in shown["messages"]][::2] == [
        "first part",
        "second part",
        "third part",
        "and later",
    ]
    assert len(daemon.json("sessions", "show", "chain2", "--single")["messages"]) == 2
    assert [message["content"] for message in daemon.json("sessions", "show", "Plan", "--last", "2")["messages"]] == [
        "ok",
        "and later",
    ]


def test_a_request_sees_only_its_profile(stopped):
    (stopped.home / "profiles/work").mkdir(parents=True)
    (stopped.home / "profiles/work/config.yaml").write_text("{}")
    daemon = stopped.start()
    for profile in ("work", "default"):
        daemon.ctl("-p", profile, "sessions", "create", "--id", f"{profile}-1")
    for profile in ("work", "default") * 2:
        daemon.ctl("sessions", "append", f"@session:{profile}/{profile}-1", profile)

    missing = daemon.ctl("sessions", "show", "work-1", status=1).stderr
    assert "-p PROFILE" in missing and "@session:PROFILE/ID" in missing
    for arguments in (["-p", "work", "work-1"], ["@session:work/work-1"]):
        assert [message["content"] for message in daemon.json("sessions", "show", *arguments)["messages"]] == [
            "work"
        ] * 2
    assert (listed(daemon, "--recent"), listed(daemon, "--recent", "-p", "work")) == (["default-1"], ["work-1"])


def test_a_session_of_200000_messages_pages_from_both_ends(daemon):
    load(daemon, session("long"))
    daemon.stop()
    alter(
        daemon,
        f"""
        BEGIN;
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200000)
        INSERT INTO messages (session_id, role, content, timestamp, active)
        SELECT 'long', 'user', i % 10, {time.time()} - i, i <> 199999 AND i NOT BETWEEN 50001 AND 60000 FROM n;
        UPDATE sessions SET message_count = 200000;
        COMMIT;
        """,
    )
    daemon.start()

    def page(**request):
        reply = daemon.rpc("Sessions/ListMessages", session_id="long", limit=2, **request)
        return [message["id"] for message in reply["messages"]], reply["has_more"]

    assert page() == ([1, 2], True)
    assert page(from_end=True) == ([199998, 200000], True)
    assert page(from_end=True, include_rewound=True) == ([199999, 200000], True)
    assert page(after_id=49999) == ([50000, 60001], True)
    assert page(after_id=200000) == ([], False)
    assert page(from_end=True, before_id=3) == ([1, 2], False)
    assert page(after_id=100000, before_id=100004) == ([100001, 100002], True)


def test_titles_and_messages_cannot_drive_the_terminal(daemon):
    load(daemon, session("loud", "\x1b]0;owned\x07", title="\x1b[31mred"))
    for command in (["list"], ["show", "loud"], ["prune", "--dry-run"]):
        printed = daemon.ctl("sessions", *command).stdout
        assert "\x1b" not in printed and r"\x1b[31mred" in printed
