"""The loader in the home, which bridges a Hermes that setup has never seen."""

import json
import os
import shutil
import textwrap

import pytest

from harness import is_fenced, query, wait_for
from harness.hermes import VERSIONS, hermes
from harness.install import LOADER, copy_programs

# Hermes runs its plugins as this module is imported.
START = "import hermes_cli.config\n"
ROUTE = "import sqlite3, sys; print(type(sqlite3.connect(sys.argv[1])).__module__.partition('.')[0])"


def add_plugin(home, name, source):
    folder = home / "plugins/model-providers" / name
    folder.mkdir(parents=True)
    (folder / "__init__.py").write_text(textwrap.dedent(source))


def route(installed, home):
    """Who opens the store for a Hermes that has started: `hermesd` or `sqlite3`."""
    done = installed.execute(home, installed.executable, "-c", START + ROUTE, home / "state.db")
    assert done.stderr == ""
    return done.stdout.strip()


def said(home):
    return [text for (text,) in query(home / "state.db", "SELECT content FROM messages ORDER BY id")]


def test_every_turn_is_saved_across_an_upgrade_into_a_new_environment(machine, home, tmp_path):
    old = machine.install_hermes(tmp_path / "old")
    machine.ctl("setup", PATH=old.venv / "bin")
    old.chat(home, "before")

    shutil.rmtree(old.venv)
    new = machine.install_hermes(tmp_path / "new", "schema31")
    # As after a reboot. With no daemon, only the bridge keeps Hermes from writing by itself.
    machine.ctl("daemon", "stop")
    new.chat(home, "after")

    assert said(home) == ["before", "echo: before", "after", "echo: after"]
    assert query(home / "state.db", "SELECT version FROM schema_version") == [(31,)]
    assert machine.pid and is_fenced(home / "state.db")
    assert not (new.site_packages / "hermesd.pth").exists()
    report = machine.json("doctor", PATH=new.venv / "bin")
    assert {"topic": "hermes", "summary": f"{new.venv}/bin/hermes is bridged ({new.executable})"} in report["checks"]


# Runs right after the loader, and ends Hermes there.
WITNESS = """
    import gc, json, os, sqlite3, sys
    stock = sqlite3.connect._stock
    own = (sqlite3.connect, vars(sqlite3.connect), globals())
    print(json.dumps({
        "holders": [repr(found)[:200] for found in gc.get_referrers(stock) if not any(found is one for one in own)],
        "connections": [repr(found) for found in gc.get_objects() if type(found) is sqlite3.Connection],
        "store": "hermes_state" in sys.modules,
    }), flush=True)
    os._exit(0)
"""
SERVERS = ["gateway run", "serve", "dashboard", "acp"]
COMMANDS = ["chat -Q -q hi", "-z hi", "--safe-mode chat -Q -q hi", "sessions list", "insights", "cron list"]
COMMANDS += ["kanban list", "doctor", "-p work sessions list", "profile list", "backup -o b.zip", "import -f b.zip"]


@pytest.fixture
def two_profiles(machine, home):
    (home / "profiles/work").mkdir(parents=True)
    (home / "profiles/work/config.yaml").touch()
    machine.ctl("setup", "--no-bridge", "--no-backup")
    return [home, home / "profiles/work"]


@pytest.mark.parametrize(
    "version", [pytest.param(v, marks=() if v == "0.19.0" else pytest.mark.slow) for v in VERSIONS]
)
def test_no_command_has_a_way_to_sqlite_left_once_the_loader_has_run(two_profiles, home, version):
    for each in two_profiles:
        add_plugin(each, "witness", WITNESS)
    for command in SERVERS + COMMANDS:
        found = json.loads(hermes(version).run(home, *command.split()).stdout.splitlines()[-1])
        assert found == {"holders": [], "connections": [], "store": False}, command


AUDIT = """
import os, sys
def audit(event, arguments):
    if event == "sqlite3.connect":
        with open(os.environ["OPENED"], "a") as log:
            print(arguments[0], file=log)
sys.addaudithook(audit)
"""


@pytest.mark.slow
@pytest.mark.parametrize("version", VERSIONS)
def test_no_command_opens_a_store_for_writing_by_itself(machine, two_profiles, home, tmp_path, version):
    installed, log = machine.install_hermes(tmp_path / "venv", version), tmp_path / "opened"
    (installed.site_packages / "audit.py").write_text(AUDIT)
    (installed.site_packages / "audit.pth").write_text("import audit\n")
    for command in COMMANDS:
        installed.run(home, *command.split(), model=True, status=None, env={"OPENED": log})
    opened = log.read_text().splitlines()
    assert opened and "echo: hi" in said(home)
    stores = [path for path in opened if str(home) in path and ("state.db" in path or "executions.db" in path)]
    assert [path for path in stores if "mode=ro" not in path] == []


EARLY = """
    import sqlite3.dbapi2, _sqlite3
    from sqlite3 import connect
    from _sqlite3 import connect as native
    from hermes_cli.profiles import create_profile
    def positional(path, opener=connect): return opener(path)
    def named(path, *, opener=connect): return opener(path)
    class Store:
        opener = connect
        def open(self, path, opener=connect): return opener(path)
    def ways(): return [
        connect, native, sqlite3.dbapi2.connect, _sqlite3.connect, positional, named, Store().opener, Store().open
    ]
"""


def test_references_from_before_the_loader_and_half_imported_modules_are_hooked(machine, home):
    machine.ctl("setup", "--no-bridge")
    (home.parent / "early.py").write_text(textwrap.dedent(EARLY))
    # `cron.jobs` is stopped halfway, before it has any of the functions that the bridge replaces.
    script = """
        import sys, early
        assert "hermesd" not in sys.modules
        class Halfway:
            def find_spec(self, name, *_):
                if "cron.jobs" in sys.modules and not hasattr(sys.modules["cron.jobs"], "load_jobs"):
                    sys.meta_path.remove(self)
                    import hermes_cli.config
                    assert "hermesd._boot" in sys.modules and not hasattr(sys.modules["cron.jobs"], "load_jobs")
        sys.meta_path.insert(0, Halfway())
        import cron.jobs
        assert not any(isinstance(finder, Halfway) for finder in sys.meta_path)
        print({type(way(sys.argv[1])).__module__.partition(".")[0] for way in early.ways()})
        print({"/hermesd/hooks/" in hook.__code__.co_filename for hook in (early.create_profile, cron.jobs.load_jobs)})
    """
    assert hermes().python(home, script, home / "state.db").split() == ["{'hermesd'}", "{True}"]


def test_a_process_that_already_writes_by_itself_is_not_bridged_by_half(machine, home):
    machine.ctl("setup", "--no-bridge")
    machine.ctl("daemon", "stop")
    opening = "import sqlite3, sys, hermes_state\nearly = sqlite3.connect(f'file:{sys.argv[1]}?mode=%s', uri=True)\n"
    for mode, expected in (("rw", "sqlite3"), ("ro", "hermesd")):
        assert hermes().python(home, opening % mode + START + ROUTE, home / "state.db").strip() == expected


def test_the_bridge_of_the_home_replaces_an_environments_own_and_loads_once(machine, home, tmp_path):
    pointing = machine.install_hermes(tmp_path / "venv")
    machine.ctl("setup", "--python", pointing.venv)
    script = """
        import sqlite3, sys, hermes_cli.profiles, hermes_cli.config, hermesd
        hook, files = hermes_cli.profiles.delete_profile, []
        while hasattr(hook, "__wrapped__"):
            hook, files = hook.__wrapped__, [*files, hook.__code__.co_filename]
        finders = [finder for finder in sys.meta_path if "hermesd" in type(finder).__module__]
        print(hermesd.__path__[0], len(finders), type(sqlite3.connect._stock).__name__, *files)
    """
    package = home / "hermesd/bridge/hermesd"
    for installed in (pointing, hermes().bridged()):
        expected = [str(package), "1", "builtin_function_or_method", f"{package}/hooks/profiles.py"]
        assert installed.python(home, script).split() == expected


def test_a_home_from_before_the_loader_gets_it_when_the_new_daemon_starts(machine, home):
    installed = machine.install_hermes()
    machine.ctl("setup")
    machine.ctl("daemon", "stop")
    shutil.rmtree(home / "plugins")
    shutil.rmtree(home / "hermesd/bridge")
    machine.ctl("setup", "--bridge-only")

    machine.ctl("daemon", "start")
    wait_for(lambda: str(home) in (installed.site_packages / "hermesd.pth").read_text())
    assert installed.python(home, "import hermesd; print(hermesd.__file__)").startswith(str(home / "hermesd"))
    assert route(hermes(), home) == "hermesd" and machine.save(installed, "with no plugin loaded")
    machine.ctl("uninstall")
    assert list(installed.site_packages.glob("hermesd*")) == []


@pytest.mark.parametrize("version", ["0.19.0", pytest.param("schema31", marks=pytest.mark.slow)])
def test_new_profiles_have_the_loader_with_the_daemon_down_and_it_is_listed_nowhere(machine, home, version):
    machine.ctl("setup", "--no-bridge")
    machine.ctl("daemon", "stop")
    script = """
        import hermes_cli.config, providers
        from hermes_cli import plugins_cmd, profiles
        profiles.create_profile("empty", no_alias=True, no_skills=True)
        clone = profiles.create_profile("clone", clone_config=True, no_alias=True)
        assert not (clone / "../../hermesd/owner.json").exists()
        profiles.rename_profile("clone", "renamed")
        print([provider.name for provider in providers.list_providers()], plugins_cmd._discover_all_plugins())
        assert getattr(profiles, "cloned_plugin_names", lambda _: [])(clone.with_name("renamed")) == []
    """
    listed = hermes(version).python(home, script).splitlines()[-1]
    assert "openrouter" in listed and "'hermesd'" not in listed and "model-providers/hermesd" not in listed
    assert (home / "profiles/renamed" / LOADER).exists()
    assert route(hermes(version), home / "profiles/empty") == "hermesd"


def test_a_copy_of_the_home_works_as_stock(machine, home, tmp_path):
    inside = machine.install_hermes()
    machine.bin = copy_programs(tmp_path / "bin")
    machine.ctl("setup")
    machine.ctl("daemon", "stop")

    copy = shutil.copytree(home, tmp_path / "copy", symlinks=True)
    assert route(hermes(), copy) == "sqlite3"
    shutil.rmtree(copy / "hermesd/bridge")
    assert route(hermes(), copy) == "sqlite3"

    # The same path on a machine without hermesd, and then on one with another kind of processor.
    machine.bin.rename(tmp_path / "away")
    assert [route(installed, home) for installed in (hermes(), inside)] == ["sqlite3"] * 2
    (tmp_path / "away").rename(machine.bin)
    with open(home / "hermesd/bridge/hermesd/_native.abi3.so", "r+b") as library:
        os.pwrite(library.fileno(), b"\xf3\x00", 18)
    assert [route(installed, home) for installed in (hermes(), inside)] == ["sqlite3"] * 2
    assert machine.pid is None


def test_doctor_says_when_the_hermes_on_path_would_not_be_bridged(machine, home, tmp_path):
    installed = machine.install_hermes(tmp_path / "venv", "schema31")
    machine.ctl("setup", "--no-bridge")
    # This Hermes runs the loader in another process.
    (home / "config.yaml").write_text("plugins:\n  isolation: host\n")
    path = installed.venv / "bin"
    report = machine.json("doctor", PATH=path, status=1)
    (finding,) = [finding for finding in report["findings"] if finding["id"] == "hermes_unbridged"]
    assert f"`hermesctl setup --python {path}/hermes`" in finding["remedy"] and not report["healthy"]

    machine.ctl("setup", "--python", path / "hermes")
    assert "is bridged" in machine.ctl("doctor", PATH=path).stdout

    (tmp_path / "other").mkdir()
    shutil.copy(shutil.which("false"), tmp_path / "other/hermes")
    assert "is another program" in machine.ctl("doctor", PATH=tmp_path / "other").stdout
