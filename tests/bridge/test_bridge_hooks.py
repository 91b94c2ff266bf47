"""Hermes's ways round `sqlite3.connect`, and hooks that do not fit."""

import shutil
import zipfile

import pytest

from harness import query, wait_for
from harness.hermes import VERSIONS, hermes

EVERY_VERSION = [pytest.param("0.13.0", marks=pytest.mark.slow), *VERSIONS[1:]]


def add_session(daemon, name, profile="default"):
    sql = "INSERT INTO sessions(id, source, started_at) VALUES (?, 'cli', 1)"
    daemon.ctl("-p", profile, "sql", "--write", sql, "--param", name)


def sessions(home):
    return [name for (name,) in query(home / "state.db", "SELECT id FROM sessions ORDER BY id")]


def assert_undamaged(daemon):
    assert daemon.store()["state"] == "STORE_STATE_OWNED"
    assert "store_damaged" not in daemon.log and "changed under the daemon" not in daemon.log


@pytest.fixture
def work(daemon):
    home = daemon.home / "profiles/work"
    home.mkdir(parents=True)
    (home / "config.yaml").write_text("{}\n")
    add_session(daemon, "at work", "work")
    return home


@pytest.mark.parametrize("version", EVERY_VERSION)
def test_import_goes_through_the_daemon(daemon, work, python, tmp_path, version):
    release, archive = hermes(version).bridged(), tmp_path / "backup.zip"
    (daemon.home / "config.yaml").write_text("timezone: UTC\n")
    add_session(daemon, "old")
    release.run(daemon.home, "backup", "-o", archive)
    with zipfile.ZipFile(archive, "a") as packed:
        for name in ("hermesd/setup.json", "hermesd/config.toml", "profiles/.hermesd/backups/setup.json"):
            packed.writestr(name, "of another machine")
    (daemon.home / "hermesd/config.toml").write_text("# ours")
    (daemon.home / "config.yaml").write_text("timezone: Asia/Tokyo\n")
    add_session(daemon, "new")
    live = python(version)
    live("from hermes_state import SessionDB; db = SessionDB()")

    assert "Aborted" in release.run(daemon.home, "import", archive, status=1).stderr
    assert sessions(daemon.home) == ["new", "old"]
    assert "hermesd restored state.db" in release.run(daemon.home, "import", archive, "--force").stdout
    assert (sessions(daemon.home), sessions(work)) == (["old"], ["at work"])
    assert "UTC" in (daemon.home / "config.yaml").read_text()
    assert not (daemon.home / "hermesd/setup.json").exists()
    assert (daemon.home / "hermesd/config.toml").read_text() == "# ours"
    live("db.create_session('since', 'cli')")
    assert sessions(daemon.home) == ["old", "since"]
    assert_undamaged(daemon)


def test_importing_a_broken_database_changes_nothing(daemon, tmp_path):
    add_session(daemon, "kept")
    with zipfile.ZipFile(tmp_path / "broken.zip", "w") as archive:
        archive.writestr("state.db", "not a database" * 1000)
        archive.writestr("config.yaml", "{}")
    done = hermes().bridged().run(daemon.home, "import", tmp_path / "broken.zip", "--force", status=1)
    assert "No further file was imported" in done.stderr
    assert sessions(daemon.home) == ["kept"] and not (daemon.home / "config.yaml").exists()
    assert_undamaged(daemon)


@pytest.mark.parametrize("version", EVERY_VERSION)
def test_snapshot_restore_goes_through_the_daemon(daemon, python, version):
    (daemon.home / "config.yaml").write_text("timezone: UTC\n")
    run = python(version)
    run("from hermes_cli import backup; from hermes_state import SessionDB; db = SessionDB()")
    run("db.create_session('old', 'cli'); snapshot = backup.create_quick_snapshot(); db.create_session('new', 'cli')")
    (daemon.home / "config.yaml").write_text("timezone: Asia/Tokyo\n")
    assert not run("backup.restore_quick_snapshot('../..')")
    assert run("backup.restore_quick_snapshot(snapshot)")
    run("db.create_session('since', 'cli')")
    assert sessions(daemon.home) == ["old", "since"]
    assert "UTC" in (daemon.home / "config.yaml").read_text()
    assert [path.name for path in (daemon.home / "state-snapshots").iterdir() if path.is_dir()] == [run("snapshot")]
    assert_undamaged(daemon)


@pytest.mark.parametrize("version", EVERY_VERSION)
def test_profile_rename_and_delete(daemon, work, version):
    release, job = hermes(version).bridged(), daemon.home / "profiles/job"
    release.run(daemon.home, "profile", "rename", "work", "job")
    add_session(daemon, "renamed", "job")
    assert sessions(job) == ["at work", "renamed"]
    # Without the daemon too, the schema-31 release then fails to tidy up a store that it has just deleted.
    assert "'job' deleted" in release.run(daemon.home, "profile", "delete", "job", "--yes", status=None).stdout
    wait_for(lambda: [profile["name"] for profile in daemon.json("profiles")] == ["default"])
    assert not work.exists() and not job.exists()
    assert_undamaged(daemon)


@pytest.mark.parametrize("version", VERSIONS[1:])
def test_repair_is_refused_with_the_command_to_use(daemon, work, python, tmp_path, version):
    run = python(version)
    run("from hermes_state import repair_state_db_schema as repair")
    report = run(f"repair({str(work / 'state.db')!r})")
    assert not report["repaired"] and "`hermesctl -p work sessions repair`" in report["error"]
    assert "does not exist" in run(f"repair({str(tmp_path / 'state.db')!r})")["error"]


def test_newer_hermes_does_no_surgery_on_the_file(stopped, python):
    stopped.db.write_bytes(bytes(8192))
    daemon = stopped.start()
    run = python("schema31")
    assert "hermesctl sessions repair" in run.fails("from hermes_state import SessionDB; SessionDB()")
    run("from hermes_cli.update_cmd_maint import _restore_state_db_from_snapshot as restore")
    assert "hermesctl backup restore elsewhere" in run.fails("restore(STATE, 'elsewhere')")
    done = hermes("schema31").bridged().run(daemon.home, "sessions", "set-journal-mode", "delete", status=1)
    assert "hermesctl db journal-mode delete" in done.stdout
    assert daemon.db.read_bytes() == bytes(8192)


def test_a_hermes_that_the_hooks_do_not_fit_is_a_finding_and_damages_nothing(daemon, python, tmp_path):
    """A copy of Hermes's package stands for a later release that has renamed a function and a module."""
    add_session(daemon, "kept")
    later, packages = tmp_path / "later", hermes().site_packages
    shutil.copytree(
        packages / "hermes_cli", later / "hermes_cli", ignore=shutil.ignore_patterns("*_dist", "__pycache__")
    )
    shutil.copy(packages / "hermes_state.py", later)
    (later / "hermes_cli/profiles.py").unlink()
    backup = later / "hermes_cli/backup.py"
    backup.write_text(backup.read_text().replace("_detect_prefix", "_find_prefix"))
    with zipfile.ZipFile(tmp_path / "backup.zip", "w") as archive:
        archive.writestr("state.db", "would overwrite the store")

    run = python(PYTHONPATH=later)
    run("from hermes_state import SessionDB; db = SessionDB()")
    run("""
        import argparse, contextlib, io
        from hermes_cli import backup
        with contextlib.redirect_stdout(printed := io.StringIO()):
            backup.run_import(argparse.Namespace(zipfile="backup.zip", force=True))
    """)
    assert "use `hermesctl backup restore`" in run("printed.getvalue()")
    assert sessions(daemon.home) == ["kept"]
    assert_undamaged(daemon)

    def reported():
        findings = daemon.rpc("Daemon/ListFindings")["findings"]
        return " ".join(finding["message"] for finding in findings if finding["id"] == "bridge_hook_missing")

    assert "hermes_cli.backup has no _detect_prefix" in reported()
    assert "hermes_cli.profiles does not exist" in reported()
    daemon.restart()
    run("db.list_sessions_rich()")
    assert "hermes_cli.backup has no _detect_prefix" in reported()
