"""Boards, and the other databases that the daemon owns beside `state.db`."""

import shutil
from pathlib import Path

import pytest
from boards import make_database, notes, on_boards, spoil_first_page, titles

from harness import is_fenced, query, wait_for
from harness.hermes import hermes
from harness.writes import append, contents, create

NAMED = "kanban/boards/ops/kanban.db"


@pytest.mark.parametrize("version", ["0.13.0", "0.19.0", "schema31"])
def test_a_board_is_owned_from_its_creation_to_its_removal(daemon, home, version):
    bridged = on_boards(
        home,
        """
        add("first")
        for slug in ("ops", "old", "gone"):
            kanban.create_board(slug)
            add(slug, slug)
        kanban.remove_board("old")
        kanban.remove_board("gone", archive=False)
        kanban.create_board("gone")
        add("anew", "gone")
        result = "hermesd" in str(type(connect()).__mro__)
        """,
        version,
    )
    assert bridged
    for name in ("kanban.db", NAMED, "kanban/boards/gone/kanban.db"):
        assert daemon.store(name)["state"] == "STORE_STATE_OWNED" and is_fenced(home / name)
    assert titles(home / "kanban/boards/gone/kanban.db") == ["anew"]
    [archived] = home.glob("kanban/boards/_archived/*/kanban.db")
    assert titles(archived) == ["old"] and not is_fenced(archived)
    assert daemon.store("kanban/boards/old/kanban.db") is None
    assert "ops" in daemon.ctl("sql", "--database", "board:ops", "SELECT title FROM tasks").stdout
    assert NAMED in daemon.ctl("status").stdout
    assert NAMED in [database["name"] for database in daemon.json("doctor", status=None)["databases"]]
    assert daemon.findings() == {}


def test_a_board_follows_its_folder_and_starts_afresh_when_its_file_is_deleted(daemon, home):
    on_boards(home, "kanban.create_board('ops'); add('moved', 'ops'); add('deleted')")
    (home / "kanban/boards/ops").rename(home / "kanban/boards/new")
    wait_for(lambda: daemon.store("kanban/boards/new/kanban.db") and not daemon.store(NAMED))
    (home / "kanban.db").unlink()
    on_boards(home, "add('more', 'new'); add('fresh')")
    assert titles(home / "kanban/boards/new/kanban.db") == ["more", "moved"]
    assert titles(home / "kanban.db") == ["fresh"]
    copy = daemon.findings()["store_replaced"]["remedy"].split("backup restore ")[1].split()[0]
    daemon.ctl("backup", "restore", copy, "--only", "board", "--yes")
    assert titles(home / "kanban.db") == ["deleted"]


def test_a_board_outside_the_home_is_owned_and_backed_up(daemon, home, tmp_path):
    board = tmp_path / "team/tasks.db"
    pinned = {"HERMES_KANBAN_DB": board}
    on_boards(home, "add('outside')", env=pinned)
    assert is_fenced(board)
    daemon.restart()
    assert is_fenced(board)
    daemon.ctl("backup", "create")
    on_boards(home, "add('later')", env=pinned)
    assert "later" in daemon.ctl("sql", "--database", board, "SELECT title FROM tasks").stdout
    daemon.ctl("backup", "restore", "--only", board, "--yes")
    assert titles(board) == ["outside"]


def test_an_unbridged_hermes_still_writes_its_board(daemon, home):
    on_boards(home, "add('bridged')")
    hermes().run(home, "kanban", "create", "unbridged")
    assert titles(home / "kanban.db") == ["bridged", "unbridged"]


@pytest.mark.parametrize("while_running, is_emptied", [(False, False), (True, False), (False, True)])
def test_a_damaged_board_comes_back_and_healthy_stores_stay(daemon, home, while_running, is_emptied):
    on_boards(home, "kanban.create_board('ops'); add('saved'); add('saved', 'ops')")
    create(daemon)
    daemon.ctl("backup", "create")
    append(daemon, "after the backup")
    on_boards(home, "add('later', 'ops')")
    daemon.ctl("db", "checkpoint", "--database", "board")
    if not while_running:
        daemon.stop()
    (home / "kanban.db").write_text("") if is_emptied else spoil_first_page(home / "kanban.db")
    if not while_running:
        daemon.start()

    assert "kanban.db" in daemon.ctl("doctor", "--deep", status=0 if is_emptied else 1).stdout
    assert daemon.json("backup", "restore", "--yes")["files"] == ["kanban.db"]
    assert "saved" in hermes().bridged().run(home, "kanban", "list").stdout
    assert titles(home / NAMED) == ["later", "saved"]
    assert contents(daemon.db) == ["after the backup"]
    daemon.ctl("doctor", "--deep")


def test_a_deleted_wal_costs_a_board_nothing(daemon, home):
    on_boards(home, "add('kept')")
    Path(f"{home}/kanban.db-wal").unlink()
    wait_for(lambda: "wal_removed" in daemon.findings())
    on_boards(home, "add('next')")
    assert titles(home / "kanban.db") == ["kept", "next"]


def test_the_notepad_the_deliveries_and_the_memory_are_owned(daemon, home):
    hermes("schema31").bridged().python(
        home,
        """
        from cron import delivery_queue, notepad
        notepad.set_note("job", "cursor", "7")
        delivery_queue.enqueue("run", {"id": "job"}, "the result")
        """,
    )
    hermes().bridged().python(
        home,
        """
        from plugins.memory.holographic.store import MemoryStore
        store = MemoryStore()
        store.add_fact("The lantern is in the shed")
        assert store.search_facts("lantern")
        """,
    )
    assert all(is_fenced(home / name) for name in ("cron/notepad.db", "cron/deliveries.db", "memory_store.db"))
    daemon.ctl("backup", "create")
    daemon.ctl("sql", "--write", "--database", "memory", "DELETE FROM facts")
    daemon.ctl("sql", "--write", "--database", "notepad", "DELETE FROM cron_notepad")
    daemon.ctl("backup", "restore", "--yes")
    assert query(home / "memory_store.db", "SELECT content FROM facts") == [("The lantern is in the shed",)]
    assert query(home / "cron/notepad.db", "SELECT value FROM cron_notepad") == [("7",)]
    # It may have gone out since the backup.
    assert query(home / "cron/deliveries.db", "SELECT status FROM deliveries") == [("unknown",)]


def test_a_store_that_is_not_in_use_costs_no_thread(stopped, home):
    board = make_database(home / "kanban.db", "one")
    for number in range(20):
        (home / f"kanban/boards/b{number}").mkdir(parents=True)
        shutil.copy(board, home / f"kanban/boards/b{number}")
    daemon = stopped.start()
    daemon.ctl("sql", "--write", "--database", "board:b7", "INSERT INTO notes VALUES ('two')")
    assert notes(home / "kanban/boards/b7/kanban.db") == ["one", "two"]
    assert is_fenced(home / "kanban/boards/b19/kanban.db")

    def store_threads():
        names = []
        for task in Path(f"/proc/{daemon.pid}/task").iterdir():
            try:
                names.append((task / "comm").read_text().strip())
            except OSError:  # it has just ended
                continue
        return {"keeper", "writer"} & set(names)

    assert store_threads()
    wait_for(lambda: not store_threads())
