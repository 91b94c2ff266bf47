from sync_chaos import run

from harness.machines import Machines
from harness.postgres import Postgres


def test_three_machines_end_equal(tmp_path):
    with Postgres() as server, Machines(tmp_path, server.new_database()) as machines:
        done = run(machines, seed=1, steps=120)
    assert done["kill"] and done["network"] and done["messages"]
