"""What becomes of conversations that several machines change."""

import pytest

from harness import query, wait_for
from harness.dashboard import append, converse
from harness.hermes import hermes
from harness.history import held, texts, trashed
from harness.machines import offline, sync_now


def titles(daemon):
    return dict(query(daemon.db, "SELECT id, title FROM sessions"))


def test_a_turn_arrives_unasked_and_a_lost_machine_comes_back(machines):
    first = machines.new("laptop").start()
    converse(first, "old", *(f"line {number} " * 300 for number in range(150)), title="Before sync")
    laptop, server = machines.join(first), *machines.add("server")
    converse(laptop, "s", "hello", "hi")
    wait_for(lambda: texts(server, "s") == ["hello", "hi"])
    append(server, "s", "from the server")
    server.ctl("sessions", "rename", "s", "Greetings")
    wait_for(lambda: titles(laptop)["s"] == "Greetings")
    assert held(laptop.db) == held(server.db) and len(texts(server, "old")) == 150

    laptop.kill()
    [new] = machines.add("laptop2")
    assert held(new.db) == held(server.db)
    new.ctl("sync", "forget", "LAPTOP")
    assert [(it["name"], it["behind"]) for it in new.json("sync", "status")["machines"]] == [
        ("laptop2", 0),
        ("server", 0),
    ]
    assert "has removed this machine" in laptop.start().ctl("sync", "status", status=1).stdout
    laptop.ctl("sync", "leave")
    assert (laptop.json("sync", "status")["enabled"], texts(laptop, "s")[0]) == (False, "hello")


def test_old_and_new_hermes_continue_each_others_conversation(machines):
    old, new = hermes("0.19.0").bridged(), hermes("schema31").bridged()
    laptop, server = machines.new("laptop"), machines.new("server")
    hermes("schema31").db(server.home, "pass")
    machines.join(laptop.start())
    machines.join(server.start())
    new.db(
        server.home,
        """db.create_session('s', 'cli', system_prompt='be brief')
db.append_message('s', 'user', 'about walruses', display_kind='note')
db.append_message('s', 'assistant', 'they have tusks')
db.set_session_title('s', 'Walruses')""",
    )
    machines.settle()
    seen = old.db(
        laptop.home,
        """result = [[s['title'] for s in db.list_sessions_rich()], len(db.search_messages('tusks'))]
result.append(db.get_session('s')['system_prompt'])
db.archive_and_compact('s', [{'role': 'user', 'content': 'summary'}])
db.append_message('s', 'user', 'and seals?')""",
    )
    assert seen == [["Walruses"], 1, "be brief"]
    machines.settle()
    resumed = "result = [m['content'] for m in db.get_messages_as_conversation('s')], len(db.search_messages('seals'))"
    assert new.db(server.home, resumed) == old.db(laptop.home, resumed) == [["summary", "and seals?"], 1]
    kinds = "SELECT display_kind FROM messages WHERE content = 'about walruses'"
    assert query(server.db, kinds) == [("note",)], "the older store has no such column, and must not lose it"

    new.db(laptop.home, "pass")
    machines.settle()
    assert query(laptop.db, kinds) == [("note",)]
    new.db(server.home, "db.delete_session('s')")
    machines.settle()
    assert (trashed(laptop), trashed(server)) == (["s"], ["s"])


def test_both_continuations_survive(machines):
    laptop, server = machines.add("laptop", "server")
    converse(laptop, "s", "start", title="Trip")
    converse(laptop, "labels", "start")
    machines.settle()
    with offline(laptop):
        for daemon in (laptop, server):
            append(daemon, "s", f"on the {daemon.name}")
            converse(daemon, f"own-{daemon.name}", "mine", title="Same title")
        laptop.ctl("sessions", "rename", "labels", "Renamed")
        append(server, "labels", "more")
        sync_now(server)
    machines.settle()
    assert held(laptop.db) == held(server.db)
    [conflict] = server.json("sync", "status")["conflicts"]
    assert (conflict["session"], conflict["title"]) == ("s", "Trip (laptop)")
    assert texts(server, "s") == ["start", "on the server"]
    assert texts(server, conflict["branch"]) == ["start", "on the laptop"]
    assert (texts(laptop, "labels"), titles(server)["labels"]) == (["start", "more"], "Renamed")
    assert (titles(server)["own-laptop"], titles(server)["own-server"]) == ("Same title", "Same title (server)")
    assert "sync_conflict" in laptop.findings()
    listed = hermes().bridged().db(server.home, "result = [s['title'] for s in db.list_sessions_rich()]")
    assert {"Trip", "Trip (laptop)"} <= set(listed)


@pytest.mark.parametrize("first", [0, 1])
def test_a_compression_on_one_machine_hides_nothing_of_the_other(machines, first):
    pair = laptop, server = machines.add("laptop", "server")
    converse(laptop, "s", "start")
    machines.settle()
    with offline(laptop, server):
        laptop.ctl("sql", "--write", "UPDATE sessions SET ended_at = started_at + 1, end_reason = 'compression'")
        converse(laptop, "next", "after the summary", parent_session_id="s")
        append(server, "s", "went on")
        pair[first].network.set("up")
        sync_now(pair[first])
    machines.settle()
    assert held(laptop.db) == held(server.db)
    listed = [session["id"] for session in server.json("sessions", "list")]
    assert sorted(texts(server, session)[-1] for session in listed) == ["after the summary", "went on"]


def test_changes_wait_while_hermes_has_the_session_open(machines):
    laptop, server = machines.add("laptop", "server")
    code = "from hermes_state import SessionDB; db = SessionDB(); db.create_session('s', 'cli')\n"
    code += "db.append_message('s', 'user', 'open here'); print(flush=True); input()"
    release = hermes().bridged()
    with release.popen(laptop.home, release.executable, "-c", code, stdin=-1, stdout=-1) as chat:
        chat.stdout.readline()
        machines.settle()
        append(server, "s", "from elsewhere")
        machines.settle()
        assert (texts(laptop, "s"), sync_now(laptop)["waiting"]) == (["open here"], ["s"])
        chat.communicate("\n")
    wait_for(lambda: texts(laptop, "s") == ["open here", "from elsewhere"])


def test_only_a_persons_delete_reaches_the_others(machines):
    laptop, server = machines.add("laptop", "server")
    for session in ("deleted", "forever", "continued", "pruned", "scrubbed", "by-hermes"):
        converse(laptop, session, "text", source=session)
        laptop.ctl("sessions", "end", session)
    machines.settle()
    with offline(laptop):
        laptop.ctl("sessions", "delete", "deleted", "continued", "--yes")
        laptop.ctl("sessions", "delete", "forever", "--forever", "--yes")
        laptop.ctl("sessions", "prune", "--source", "pruned", "--yes")
        laptop.ctl("sessions", "prune", "--source", "scrubbed", "--forever", "--yes")
        hermes().bridged().db(laptop.home, "db.prune_sessions(older_than_days=0)")
        append(server, "continued", "unseen")
    machines.settle()
    assert (sorted(titles(server)), trashed(server)) == (["by-hermes", "continued", "pruned", "scrubbed"], ["deleted"])
    assert (list(titles(laptop)), texts(laptop, "continued")) == (["continued"], ["text", "unseen"])

    append(server, "pruned", "changed")
    server.ctl("trash", "restore", "deleted")
    machines.settle()
    assert (texts(laptop, "pruned"), texts(laptop, "deleted")) == (["text", "changed"], ["text"])


def test_an_old_backup_takes_nothing_from_the_others(machines):
    laptop, server = machines.add("laptop", "server")
    converse(laptop, "s", "one")
    laptop.ctl("backup", "create")
    append(laptop, "s", "two")
    converse(laptop, "later", "three")
    machines.settle()
    before = held(server.db)
    laptop.ctl("backup", "restore", "--yes")
    machines.settle()
    assert held(laptop.db) == held(server.db) == before
    assert "sync_fetched_back" in laptop.findings()


def test_imported_copies_are_no_conflict(machines, tmp_path):
    laptop, server = machines.new("laptop").start(), machines.new("server").start()
    converse(laptop, "s", "one", "two", title="Both have it")
    laptop.ctl("sessions", "export", tmp_path / "all.jsonl")
    server.ctl("sessions", "import", tmp_path / "all.jsonl")
    append(server, "s", "three")
    machines.join(laptop)
    machines.join(server)
    machines.settle()
    assert (list(titles(laptop)), texts(laptop, "s")) == (["s"], ["one", "two", "three"])


def test_the_server_keeps_few_rows_of_a_long_conversation(machines):
    laptop, server = machines.add("laptop", "server")
    converse(laptop, "s", "start")
    with offline(server):
        for number in range(70):
            append(laptop, "s", f"turn {number}")
            sync_now(laptop)
    machines.settle()
    assert held(laptop.db) == held(server.db)
    assert int(machines.database.sql("SELECT count(*) FROM hermesd.revisions")) < 20


def test_a_child_that_arrived_while_its_parent_was_in_the_trash_is_linked_when_that_comes_back(machines):
    laptop, server = machines.add("laptop", "server")
    converse(laptop, "parent", "one")
    machines.settle()
    with offline(server):
        converse(laptop, "child", "two", parent_session_id="parent")
        sync_now(laptop)
        server.ctl("sessions", "delete", "parent", "--yes")
    machines.settle()
    server.ctl("trash", "restore", "parent")
    machines.settle()
    assert held(laptop.db) == held(server.db)
    assert query(server.db, "SELECT id FROM sessions WHERE parent_session_id = 'parent'") == [("child",)]
