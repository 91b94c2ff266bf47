"""`hermesctl erase` on a profile that syncs."""

from harness import wait_for
from harness.dashboard import append, converse
from harness.history import files_with, held, texts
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
