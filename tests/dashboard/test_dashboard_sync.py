"""The Sync card of the Health tab."""

from playwright.sync_api import expect

from harness.dashboard import append, converse
from harness.machines import Machines, offline, sync_now
from harness.postgres import Postgres


def test_it_shows_machines_lag_and_conflicts(daemon, dashboard, page, tmp_path):
    with Postgres() as postgres, Machines(tmp_path, postgres.new_database()) as machines:
        daemon.name, daemon.url = "<b>laptop</b>", machines.database.url()
        converse(machines.join(daemon), "s", "start", title="Trip")
        sync_now(daemon)
        [server] = machines.add("server")
        with offline(server):
            append(server, "s", "here")
            append(daemon, "s", "there")
            sync_now(daemon)
            page.goto(f"{dashboard.url}#/health")
            expect(page.get_by_role("row").filter(has_text="<b>laptop</b>")).to_contain_text("this one")
            expect(page.get_by_role("row").filter(has_text="server")).to_contain_text("1 session")
        machines.settle()
        expect(page.get_by_role("cell", name="Trip (server)")).to_be_visible()
