"""How the bridge decides whether a hook fits, and what is left when one does not."""

import json
import sys
import types

import pytest

from harness import REPO
from harness.hermes import hermes


@pytest.fixture
def hooks(monkeypatch, home):
    """The bridge's hooks, which need no native code in a home that is not served."""
    monkeypatch.syspath_prepend(REPO / "client/python")
    monkeypatch.setenv("HERMES_HOME", str(home))
    import hermesd.hooks._registry

    yield hermesd.hooks
    for name in [name for name in sys.modules if name.partition(".")[0] == "hermesd"]:
        del sys.modules[name]


def module_of(source):
    module = types.ModuleType("stand_in")
    exec(source, vars(module))
    return module


@pytest.mark.parametrize(
    ("need", "fitting", "others"),
    [
        ("f(a, b)", ["a, b", "a, b=1"], ["a", "b, a", "a, c", "a, b, c=1", "a, *, b"]),
        ("f(_)", ["a", "b"], ["", "a, b=1"]),
        ("f(a, b?)", ["a", "a, b=1", "a, *, b=1"], ["a, b", "a, c=1"]),
        ("f(a, b=, ...)", ["a, b", "a, c=1, *, b", "a, b=1, **more"], ["a", "a, b, c", "a, *, b, c", "b, a"]),
        ("f(a, *args)", ["a", "a, b, *, c"], ["", "b, a"]),
        ("?f(a)", ["a"], ["a, b"]),
    ],
)
def test_parameters_are_compared(hooks, need, fitting, others):
    def fits(parameters):
        return hooks._fit.misfit(module_of(f"def f({parameters}): local = 1"), need) is None

    assert list(filter(fits, fitting + others)) == fitting


def test_what_is_absent_or_no_plain_function_does_not_fit(hooks):
    module = module_of("async def waits(): ...\nvalue = 1")
    needs = ("value", "?gone(a)", "json:dumps(obj, ...)", "gone", "no_such_module:a", "waits()", "value()")
    assert [getattr(hooks._fit.misfit(module, need), "text", None) for need in needs] == [
        *(None, None, None, "has no gone", "has no no_such_module:a"),
        *("has a waits that is not a plain function", "has a value that is not a plain function"),
    ]


def test_a_hook_that_fails_halfway_leaves_nothing_behind(hooks):
    module = module_of("def f(): ...\nclass Base:\n def g(self): ...\nclass Store(Base):\n def h(self): ...")
    before = dict(vars(module)), dict(vars(module.Store))

    def install(module):
        module.f = module.added = module.Store.g = module.Store.h = None
        raise KeyError("halfway")

    hooks._registry._install([hooks.Hook("stand_in", ("f()", "Store.g(self)"), install)], module)
    assert (vars(module), dict(vars(module.Store))) == before
    assert hooks._registry._current_problems() == [
        {"module": "stand_in", "problem": "could not be hooked (KeyError: 'halfway')"}
    ]


def test_hermess_general_json_writer_sends_the_gateways_record_to_the_daemon(daemon, python):
    """`utils` is the first module of Hermes that this process imports."""
    run = python("0.21.5")
    run("""
        import utils
        renamed = []
        sys.addaudithook(lambda event, args: event == "os.rename" and renamed.append(os.path.basename(args[1])))
        for name in ("gateway_state.json", "other.json"):
            utils.atomic_json_write(f"{HOME}/{name}", {"desired_state": "stopped"})
    """)
    assert json.loads((daemon.home / "gateway_state.json").read_text())["desired_state"] == "stopped"
    assert [name for name in run("renamed") if name.endswith(".json")] == ["other.json"]


def test_hermes_0_21_0_does_no_surgery_on_the_file(stopped, python, tmp_path):
    stopped.db.write_bytes(bytes(8192))
    (tmp_path / "snapshot.db").write_text("would overwrite the store")
    daemon = stopped.start()
    run = python("0.21.5", PYTHONPATH=hermes("0.21.0-code").site_packages)
    assert "hermesctl sessions repair" in run.fails("from hermes_state import SessionDB; SessionDB()")
    # An update needs a checkout and a network, so this one is only the copy that ends it.
    run("""
        import shutil
        from hermes_cli import update_cmd

        def last_step(args, gateway_mode):
            shutil.copy2(*args)

        update_cmd._cmd_update_impl.__wrapped__.__code__ = last_step.__code__
    """)
    assert "hermesctl backup restore" in run.fails("update_cmd._cmd_update_impl(('snapshot.db', STATE), False)")
    assert daemon.db.read_bytes() == bytes(8192)


def test_hermes_0_21_0_does_not_wait_for_the_daemon_to_close_the_store(daemon, python):
    run = python("0.21.5", PYTHONPATH=hermes("0.21.0-code").site_packages)
    run("from hermes_state import SessionDB; db = SessionDB()")
    assert daemon.pid in [pid for pid, _ in run("SessionDB._foreign_state_db_holders.__wrapped__(db)")]
    assert run("db._foreign_state_db_holders()") == []


def test_surgery_that_no_hook_fits_still_cannot_move_the_store(stopped, python, tmp_path):
    """A copy of some modules stands for a later release that has renamed a function."""
    stopped.db.write_bytes(bytes(8192))
    daemon, later = stopped.start(), tmp_path / "later"
    later.mkdir()
    for module in hermes("0.21.5").site_packages.glob("hermes_state*.py"):
        (later / module.name).write_text(module.read_text().replace("quarantine_invalid_state_db", "move_aside"))
    python("0.21.5", PYTHONPATH=later).fails("from hermes_state import SessionDB; SessionDB()")
    assert daemon.db.read_bytes() == bytes(8192)
    assert "bridge_hook_missing" in daemon.findings()
