"""Run this file, as `<root>/hermesd/bridge/hermesd/_load.py`, to bridge the process with that root's bridge.

It changes nothing if the root is not served here, as in a copy on another machine, if this Python
cannot load the bridge, or if it is too late. Running it twice is harmless.
"""

import importlib
import importlib.util
import os
import sys
from types import FunctionType, ModuleType

# Once one of these is loaded, a bridge has hooks or connections that cannot be taken back.
_IN_USE = ("hermesd._native", "hermes_state", "cron.", "gateway.")


def _load() -> None:
    package = os.path.dirname(os.path.abspath(__file__))
    other = getattr(sys.modules.get("hermesd._boot"), "__file__", None)
    if other is not None:
        other = os.path.dirname(other)
        in_use = any(name.startswith(_IN_USE) for name in list(sys.modules))
        if in_use or os.path.realpath(other) == os.path.realpath(package):
            return

    # The environment may have a copy of its own, of another release. The root's matches its daemon.
    set_aside = _unload()
    obstacle = _import(package)
    if obstacle is not None:
        _unload()
        sys.modules.update(set_aside)
        if os.environ.get("HERMESD_CHECK"):
            print(f"hermesd-check: {obstacle}", flush=True)
        return
    if other is not None:
        _withdraw(other)
    importlib.import_module("hermesd._boot")


def _unload() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "hermesd"}


def _import(package: str) -> str | None:
    """Imports the package without touching `sys.path`. Returns why it is of no use here, if so."""
    spec = importlib.util.spec_from_file_location("hermesd", os.path.join(package, "__init__.py"))
    try:
        assert spec is not None and spec.loader is not None
        sys.modules["hermesd"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["hermesd"])
        homes = importlib.import_module("hermesd.homes")
        importlib.import_module("hermesd._native")
    except (ImportError, OSError) as error:
        return f"its Python cannot load the bridge ({error})"
    root = os.path.abspath(os.path.join(package, "../../.."))
    if not homes.Home(root).is_served():
        return f"it does not see the daemon of {root}"
    # Newer Hermes also runs a plugin that appears while it is at work. Half a bridge is worse than none.
    if "hermes_state" in sys.modules and _writes_to_a_store(root):
        return "it opened a store before it ran the loader"
    return None


def _writes_to_a_store(root: str) -> bool:
    import fcntl
    from contextlib import suppress
    from pathlib import Path

    stores = [path.stat() for path in (*Path(root).glob("state.db"), *Path(root).glob("profiles/*/state.db"))]
    for descriptor in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):  # closed since it was listed
            is_store = any(os.path.samestat(os.fstat(descriptor), store) for store in stores)
            if is_store and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_RDWR:
                return True
    return False


def _withdraw(package: str) -> None:
    """Takes back the import hook of the bridge in `package`, and the functions that it has replaced."""
    sys.meta_path[:] = [finder for finder in sys.meta_path if type(finder).__module__ != "hermesd._boot"]
    for module in list(sys.modules.values()):
        names = vars(module) if type(module) is ModuleType else {}
        for name, value in list(names.items()):
            while type(value) is FunctionType and value.__code__.co_filename.startswith(package + os.sep):
                if not hasattr(value, "__wrapped__"):
                    break
                names[name] = value = value.__wrapped__
    if "sqlite3" in sys.modules:
        connect = vars(sys.modules["_sqlite3"])["connect"]
        for name in ("_sqlite3", "sqlite3", "sqlite3.dbapi2"):
            vars(sys.modules[name])["connect"] = getattr(connect, "_stock", connect)


_load()
