"""A run that cannot start is not used up: it waits, a finding says why, and it runs once it can."""

from cron_support import every, job, runs, save, saved, stamps, start, wait_for_runs

from harness import wait_for
from harness.hermes import hermes

HOUR = 3600
# With this for its script, an agent job ends without asking a model.
NO_NEED = 'date +%s.%N >> "$0.log"\necho \'{"wakeAgent": false}\'\n'
CHANGING = """
from importlib.machinery import SourceFileLoader
stock = SourceFileLoader.exec_module

def exec_module(loader, module):
    stock(loader, module)
    if module.__name__ == {module!r}:
        exec(open({change!r}).read(), vars(module))

SourceFileLoader.exec_module = exec_module
"""


def assert_unspent(daemon, name):
    record = saved(daemon.home)[name]
    assert (record["repeat"]["completed"], record.get("last_status"), stamps(daemon.home, name)) == (0, None, [])
    assert record.get("enabled", True) and record["next_run_at"]
    assert [run["status"] for run in runs(daemon, name)] == ["claimed"]


def finding(daemon, name):
    return wait_for(lambda: daemon.findings().get(name))


def changed(release, venv, module, text):
    """A clone of the release in which `text` runs at the end of a module, and the file that holds it."""
    clone = release.clone(venv)
    change = venv / "change.py"
    change.write_text(text)
    (clone.site_packages / "changing.pth").write_text("import changing\n")
    (clone.site_packages / "changing.py").write_text(CHANGING.format(module=module, change=str(change)))
    return clone, change


def test_a_signature_that_does_not_fit_costs_no_run(stopped, home, tmp_path):
    text = "run_one_job = lambda job, *, lease: True"
    release, change = changed(hermes(), tmp_path / "venv", "cron.scheduler", text)
    save(home, job(home, "once", 0))
    daemon = start(stopped, release)
    assert "run_one_job: missing a required argument: 'lease'" in finding(daemon, "cron_not_firing")["message"]
    assert_unspent(daemon, "once")
    change.write_text("")
    wait_for_runs(daemon, "once", "completed")
    assert len(stamps(home, "once")) == 1
    wait_for(lambda: "cron_not_firing" not in daemon.findings())


def test_an_agent_that_cannot_be_imported_holds_up_no_script(stopped, home, tmp_path):
    release, broken = changed(hermes(), tmp_path / "venv", "run_agent", "raise ImportError('half updated')")
    (home / "config.yaml").write_text("cron:\n  max_parallel_jobs: 1\n")
    limited = {"repeat": {"times": 2, "completed": 0}, "no_agent": False, "prompt": "p"}
    save(home, job(home, "agent", -1, every(HOUR), NO_NEED, **limited), job(home, "script", 0))
    daemon = start(stopped, release)
    message = finding(daemon, "cron_run_waiting")["message"]
    assert "agent" in message and "half updated" in message
    wait_for_runs(daemon, "script", "completed")
    assert_unspent(daemon, "agent")
    broken.write_text("")
    daemon.ctl("daemon", "reload")
    wait_for_runs(daemon, "agent", "completed")
    wait_for(lambda: saved(home)["agent"]["repeat"]["completed"] == 1 and "cron_run_waiting" not in daemon.findings())


def test_a_one_shot_that_waited_for_a_hermes_is_not_dropped_as_late(stopped, home):
    save(home, job(home, "waited", -HOUR))
    assert "no Hermes" in finding(start(stopped), "cron_not_firing")["message"]
    stopped.stop()
    save(home, saved(home)["waited"], job(home, "missed", -HOUR))
    daemon = start(stopped, hermes("schema31"))
    wait_for_runs(daemon, "missed", "skipped")
    assert runs(daemon, "waited", "skipped") == []
    wait_for_runs(daemon, "waited", "completed")
    assert len(stamps(home, "waited")) == 1 and "hermesd_waiting" not in saved(home)["waited"]


def test_a_one_shot_that_waited_for_the_ledger_is_not_dropped_as_late(stopped, home):
    save(home, job(home, "once", -HOUR))
    (home / "cron/executions.db").write_bytes(b"not a database " * 1000)
    daemon = start(stopped, hermes("schema31"))
    finding(daemon, "cron_not_firing")
    daemon.ctl("sessions", "repair")
    assert wait_for(lambda: runs(daemon))[0]["status"] != "skipped"


GATEWAY_OWNS_AGENTS = """
import importlib.machinery, pathlib, sys, types
for name in ("cron.scheduler_authority", "hermes_cli.gateway_runtime"):
    runtime = sys.modules[name] = types.ModuleType(name)
    runtime.__spec__ = importlib.machinery.ModuleSpec(name, None)
runtime.discover_gateway_endpoint = lambda home, *, timeout=2: types.SimpleNamespace(
    state=pathlib.Path(home, "gateway-state").read_text()
)
runtime.ensure_gateway_runtime = lambda home, *, timeout=30, idle_exit=False: (home / "gateway-started").touch()
run_here = run_job

def run_job(job, **options):
    if not job.get("no_agent"):
        runtime.ensure_gateway_runtime(get_hermes_home(), idle_exit=True)
    return run_here(job, **options)
"""


def test_a_job_that_needs_the_gateway_waits_for_it_and_does_not_start_it(stopped, home, tmp_path):
    """No release with schema 32 is on PyPI, so its functions for finding and starting a gateway are stand-ins."""
    release, _ = changed(hermes("schema31"), tmp_path / "venv", "cron.scheduler", GATEWAY_OWNS_AGENTS)
    (home / "gateway-state").write_text("absent")
    (home / ".env").write_text("HERMES_DISABLE_LAZY_INSTALLS=1\n")
    save(home, job(home, "agent", 0, script=NO_NEED, no_agent=False, prompt="p"))
    daemon = start(stopped, release)
    waiting = finding(daemon, "cron_run_waiting")
    assert "which is not running" in waiting["message"] and waiting["remedy"] == "Run `hermes gateway start`."
    assert_unspent(daemon, "agent")
    (home / "gateway-state").write_text("ready")
    daemon.ctl("daemon", "reload")
    wait_for_runs(daemon, "agent", "completed")
    assert not (home / "gateway-started").exists()
