"""`hermesctl erase` on a profile that syncs."""

from harness import wait_for
from harness.dashboard import append, converse
from harness.history import files_with, held, texts, trashed
from harness.machines import offline

SECRET = "sk-Live9fK2xQ7vLm4ZpR8tWb3Yc"
WORD = SECRET.removeprefix("sk-")


def test_a_secret_goes_from_every_machine_and_the_server(machines):
    laptop, server, away = machines.add("laptop", "server", "away")
    converse(laptop, "s", f"key {SECRET}", title=f"About {SECRET}")
    converse(laptop, "pruned", f"also {SECRET}", source="cron")
    laptop.ctl("sessions", "end", "pruned")
    machines.settle()
    laptop.ctl("sessions", "prune", "--source", "cron", "--forever", "--yes")
    with offline(away):
        append(away, "s", f"said offline: {SECRET}")
        result = laptop.json("erase", "--yes", input=SECRET, status=1)
        assert [place["name"] for place in result["left"]] == ["machine away"]
        assert files_with(laptop.home, WORD) == files_with(server.home, WORD) == []
    wait_for(lambda: machines.database.sql("SELECT count(*) FROM hermesd.erasures") == "0")
    machines.settle()
    [new] = machines.add("new")
    for daemon in machines.all:
        assert files_with(daemon.home, WORD) == [] and held(daemon.db) == held(new.db)
    assert texts(new, "s") + texts(new, "pruned") == ["key [erased]", "said offline: [erased]", "also [erased]"]
    assert laptop.json("erase", "--yes", input=SECRET)["gone"]
    with offline(laptop):
        assert "the sync server" in laptop.ctl("erase", "--yes", input=SECRET, status=1).stdout


def test_a_machine_that_missed_an_erasure_does_not_spread_the_secret_or_undo_its_delete(machines):
    laptop, left, away = machines.add("laptop", "left", "away")
    for name in ("same", "continued", "deleted"):
        converse(laptop, name, f"key {SECRET}")
    machines.settle()
    left.ctl("sync", "leave")
    left.ctl("sessions", "delete", "deleted", "--yes")
    append(left, "continued", "and more")
    (away.home / "agent.log").write_text(SECRET)
    with offline(away):
        away.ctl("sessions", "delete", "deleted", "--forever", "--yes")
        laptop.ctl("erase", "--yes", input=SECRET, status=1)
    machines.settle(laptop, away)
    assert texts(laptop, "deleted") == []
    assert "agent.log" in away.findings()["sync_secret_in_files"]["message"]
    machines.join(left)
    machines.settle()
    [conflict] = laptop.json("sync", "status")["conflicts"]
    assert texts(laptop, conflict["branch"]) == ["key [erased]", "and more"]
    assert files_with(laptop.home, WORD) == [] and held(left.db) == held(laptop.db)


def test_a_delete_for_good_reaches_another_machines_trash(machines):
    laptop, server = machines.add("laptop", "server")
    converse(laptop, "s", WORD, source="cron")
    laptop.ctl("sessions", "end", "s")
    machines.settle()
    server.ctl("sessions", "prune", "--source", "cron", "--yes")
    assert trashed(server) == ["s"]
    laptop.ctl("sessions", "delete", "s", "--forever", "--yes")
    machines.settle()
    assert trashed(server) == [] and files_with(server.home / "hermesd/history", WORD) == []
