"""Deleting, pruning and finding sessions where a gateway records its work."""

import hashlib
import json
import time

from schema32 import CHAT, MARK, fingerprint
from session_rows import DAY, assert_sound, count, listed, load, session, stored_ids

from harness import query, wait_for


def test_a_delete_leaves_the_gateway_its_tombstones_and_none_of_the_text(stopped, store):
    photo = {"path": "/cache/photo.png"}
    payload = {"text": "private", "attachments_v1": {"media": [photo]}}
    store.session("s", text="private, see cache/spillover/out-1.txt", payload=payload, session_key="chat")
    store.session("branch", parent_session_id="s", model_config={"_branched_from": "s"})
    store.insert("worker_executions", execution_id="w", session_id="s", status="terminal")
    finish = fingerprint("s", operation="execution.finish", payload={})
    for sequence, digest, result in ((1, "read", '"private"'), (2, finish, '"done"')):
        store.insert("worker_receipts", execution_id="w", sequence=sequence, payload_digest=digest, result_json=result)
    result = {"final_response": "ok", "messages": ["private"], "last_reasoning": "private"}
    for key, value in {
        "admission.result.v1.a-s": {"result": result, "usage": 7, "_stored": {"v": 1, "reply_ref": 0}},
        "mutation.v1.edit": {"digest": "d", "result": {"session_id": "s", "title": "private"}},
        "mutation.v1.other": {"result": {"session_id": "branch", "title": "kept"}},
        "api.settings.v1.s": {},
        "api.binding.v1.s": {},
        "api.conversation.v1.name": "s",
        "local_policy.v1:broken": "{",
    }.items():
        store.insert("state_meta", key=f"gateway.{key}", value=value)
    for key, entry in (("chat", {"session_id": "s"}), ("other", {"session_id": "branch"}), ("broken", "{")):
        store.insert("gateway_routing", session_key=key, entry_json=entry, updated_at=0)

    daemon = stopped.start()
    daemon.ctl("sessions", "delete", "s", "--yes")
    assert stored_ids(daemon) == {"branch"}
    assert store.meta(MARK)["s"].keys() == {"retired_at", "own"}
    request = store.meta("gateway.terminal_admission.v1.")["a-s"]
    assert (request["request_id"], request["payload_json"], request["lineage_json"]) == ("ré-1", "{}", "[]")
    assert store.meta("gateway.terminal_identity.v1.") == {fingerprint("s", principal="me", request="ré-1"): "a-s"}
    receipts = store.meta("gateway.terminal_worker.v1.")["w"]["receipts"]
    assert [(it["payload_digest"], it["result_json"]) for it in receipts] == [("read", None), (finish, '"done"')]
    assert store.meta("gateway.admission.result.v1.") == {
        "a-s": {"result": {"final_response": "ok", "messages": []}, "usage": 7}
    }
    assert {key: it["result"]["title"] for key, it in store.meta("gateway.mutation.v1.").items()} == {
        "edit": None,
        "other": "kept",
    }
    assert store.meta("gateway.media.retired.v1.") == {hashlib.sha256(photo["path"].encode()).hexdigest(): photo}
    assert store.meta("gateway.spillover.retired.v1.") == {"out-1.txt": "out-1.txt"}
    assert store.meta("gateway.api.") == {}
    assert store.column("SELECT key FROM state_meta WHERE instr(value, 'private')") == []
    assert sorted(store.column("SELECT session_key FROM gateway_routing")) == ["broken", "other"]
    assert query(daemon.db, "SELECT * FROM conversation_generations") == [("local", "chat", 1)]
    assert query(daemon.db, "SELECT parent_session_id, runtime_revision FROM sessions") == [(None, 1)]
    assert_sound(daemon)

    assert "was deleted" in daemon.ctl("sessions", "create", "--id", "s", status=1).stderr
    load(daemon, session("s", "back again"))
    assert store.meta(MARK) == {}


def test_only_unsettled_work_protects_a_session(stopped, store):
    for status in ("queued", "started", "unknown", "terminal"):
        store.session(status, status=status)
    store.session("working")
    store.insert("worker_executions", execution_id="w", session_id="working", status="running")
    store.session("room", source="bot_room")
    store.local_chat("bot", request="bot-chat:1")
    old = {"retired_at": time.time() - 8 * DAY}
    request = {**old, "principal_id": "me", "request_id": "r", "target_session_id": "gone"}
    for key, value in {
        MARK + "pruned": {**old, "expires": True},
        MARK + "deleted": old,
        "gateway.terminal_admission.v1.old": request,
        "gateway.admission.result.v1.old": {},
        "gateway.terminal_identity.v1." + fingerprint("gone", principal="me", request="r"): '"old"',
    }.items():
        store.insert("state_meta", key=key, value=value)

    daemon = stopped.start()
    assert "not settled" in daemon.ctl("sessions", "delete", "queued", "--yes", status=1).stderr
    spared = {it["id"]: it["reason"] for it in daemon.json("sessions", "prune", "--yes")["spared"]}
    assert spared == dict.fromkeys(["queued", "started", "unknown", "working"], "gateway_history")
    assert stored_ids(daemon) == spared.keys()
    expiring = {name: mark.get("expires", False) for name, mark in store.meta(MARK).items()}
    assert expiring == {"terminal": True, "room": False, "bot": False, "deleted": False}
    assert store.column("SELECT key FROM state_meta WHERE key GLOB '*.old' OR value = '\"old\"'") == []
    assert count(daemon, "conversation_generations") == 0


def test_a_local_chat_is_one_across_its_resets(stopped, store):
    store.local_chat("old1", "old2")
    store.local_chat("busy1", "busy2", status="queued")
    store.local_chat("fresh1", "fresh2", "fresh3", days_ago=1)
    daemon = stopped.start()
    assert set(listed(daemon)) == {"old2", "busy2", "fresh3"}
    assert len(listed(daemon, "--include-children")) == 7

    daemon.ctl("sessions", "prune", "--yes")
    assert stored_ids(daemon) == {"busy1", "busy2", "fresh1", "fresh2", "fresh3"}
    daemon.ctl("sessions", "delete", "busy1", "--yes", status=1)
    daemon.ctl("sessions", "delete", "fresh2", "--yes")
    assert stored_ids(daemon) == {"busy1", "busy2"}
    assert list(store.meta(CHAT)) == store.column("SELECT session_key FROM gateway_routing") == ["busy1"]


def test_an_edit_raises_the_revision(stopped, store):
    store.session("s")
    daemon = stopped.start()
    for revision, command in enumerate((["rename", "s", "Plans"], ["append", "s", "hi"], ["archive", "s"]), 1):
        daemon.ctl("sessions", *command)
        assert store.column("SELECT runtime_revision FROM sessions") == [revision]


def test_a_local_session_is_found_and_grouped_by_where_it_began(stopped, store):
    store.session("new", days_ago=9)
    store.session("old", days_ago=9, source="cli")
    store.session("tui", days_ago=9, created_source="tui")
    store.session("bare", days_ago=9, created_source=None)
    store.session("resumed", days_ago=9, created_source="cron")
    daemon = stopped.start()
    cli, grouped = {"new", "old"}, {"cli": 2, "tui": 1, "local": 2}

    for order in ([], ["--recent"]):
        assert set(listed(daemon, "--source", "cli", *order)) == cli
    assert set(listed(daemon, "--source", "local")) == {"new", "tui", "bare", "resumed"}
    others = daemon.rpc("Sessions/ListSessions", exclude_sources=["cli"])["sessions"]
    assert {it["id"]: it["source"] for it in others} == {"tui": "tui", "bare": "local", "resumed": "local"}
    hits = daemon.rpc("Sessions/SearchMessages", query="hello", sources=["cli"])["hits"]
    assert {it["session_id"]: it["source"] for it in hits} == dict.fromkeys(cli, "cli")
    exported = daemon.ctl("sessions", "export", "-", "--source", "cli").stdout.splitlines()
    assert {it["id"]: it["source"] for it in map(json.loads, exported)} == {"new": "local", "old": "cli"}
    assert daemon.json("sessions", "stats")["by_source"] == grouped
    assert {it["platform"]: it["sessions"] for it in daemon.json("insights")["platforms"]} == grouped
    assert daemon.json("insights", "--source", "cli")["overview"]["total_sessions"] == 2
    assert {it["source"]: it["sessions"] for it in daemon.json("db", "usage")["sources"]} == grouped

    daemon.ctl("sessions", "archive", "--source", "cli", "--yes")
    assert set(listed(daemon, "--archived")) == cli
    daemon.ctl("sessions", "prune", "--source", "cli", "--include-archived", "--yes")
    (daemon.home / "hermesd/config.toml").write_text("[upkeep.retention_days]\ncron = 1\ntui = 1\n")
    daemon.ctl("daemon", "reload")
    wait_for(lambda: "tui" not in stored_ids(daemon))
    assert stored_ids(daemon) == {"bare", "resumed"}
