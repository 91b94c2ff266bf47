"""The Python client, and the wheel that it comes in."""

import os
import subprocess
import zipfile

import pytest

from harness import REPO, wait_for
from harness.hermes import hermes


def test_typed_calls_streams_and_errors(daemon, python):
    run = python()
    run("import hermesd; api = hermesd.Api()")
    daemon.ctl("sql", "--write", "INSERT INTO sessions(id, source, started_at) VALUES ('one', 'cli', 1)")
    assert run("[session['id'] for session in api.sessions.list_sessions()['sessions']]") == ["one"]
    run("api.sessions.rename_session(session_id='one', title='Named')")
    assert daemon.json("sql", "SELECT title FROM sessions") == [{"title": "Named"}]
    assert run.fails("api.sessions.list_sessions(profile='nobody')").startswith(
        "Error: there is no profile named nobody"
    )
    assert "no_such_field" in run.fails("api.sessions.list_sessions(no_such_field=1)")

    run("changes = api.watch.watch_changes(); next(changes); threading.Timer(0.2, changes.close).start()")
    assert run("list(changes)") == []

    def opens_in_time():
        run.begin("changes = hermesd.Client().stream('Watch/WatchChanges', timeout=0.3); next(changes)")
        return "value" in run.answer()

    wait_for(opens_in_time)
    assert "did not answer within 0.3 s" in run.fails("next(changes)")


def test_a_call_waits_out_a_restart_but_not_for_ever(daemon, python):
    run = python()
    run("import hermesd; api = hermesd.Api()")
    daemon.kill()
    run.begin("api.daemon.get_daemon()['daemon']['pid']")
    daemon.start()
    assert run.result() == daemon.pid
    daemon.stop()
    run("os.environ['HERMESD_WAIT'] = '0.1'")
    assert run.fails("api.daemon.get_daemon()").startswith("Unavailable: hermesd is not running")


@pytest.mark.slow
def test_pip_install_is_all_it_takes(daemon, tmp_path):
    """Builds the wheel with maturin from PyPI, in the profile that the tests have built already."""
    build = ["uv", "build", "--wheel", "--out-dir", tmp_path / "dist", REPO / "client/python"]
    subprocess.run(build, env=os.environ | {"MATURIN_PEP517_ARGS": "--profile dev"}, check=True)
    [wheel] = (tmp_path / "dist").glob("*-abi3-*.whl")
    assert {"hermesd.pth", "hermesd/py.typed", "hermesd/_native.abi3.so"} <= set(zipfile.ZipFile(wheel).namelist())
    release = hermes().clone(tmp_path / "venv")
    subprocess.run(["uv", "pip", "install", "--python", release.executable, wheel], check=True)
    release.db(daemon.home, "db.create_session('installed', 'cli')")
    assert daemon.json("sql", "SELECT id FROM sessions") == [{"id": "installed"}]
