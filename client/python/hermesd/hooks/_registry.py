"""Collects the hooks, installs them, and tells the daemon about those that do not fit this Hermes."""

from __future__ import annotations

import importlib
import os
import sys

from hermesd import homes
from hermesd.errors import Error
from hermesd.hooks import Hook, client_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType

_hooks: dict[str, list[Hook]] = {}
_problems: dict[Hook, str] = {}
_collected = False
_searched = False


def installer(name: str) -> Callable[[ModuleType], None] | None:
    """What to call once the module `name` has run, if it is hooked."""
    _collect()
    hooks = _hooks.get(name)
    return None if hooks is None else lambda module: _install(hooks, module)


def report(root: str) -> None:
    """Sends every known problem to the daemon. Findings do not outlive it, so each new stream does this."""
    schema = _schema_version()
    if schema is not None:
        _note_absent_modules()
    missing = [
        {"module": hook.module, "problem": problem}
        for hook, problem in list(_problems.items())
        if hook.since <= (schema or 0)
    ]
    if missing:
        request = {"python": sys.executable, "hooks": missing}
        try:
            client_of(root).call("Sql/ReportMissingHooks", request, timeout=5, wait=False)
        except Error as error:
            import logging

            logging.getLogger("hermesd").warning("could not report missing hooks %s: %s", missing, error)


def _collect() -> None:
    global _collected
    if _collected:
        return
    # Other threads may get here too. Each then builds the same table.
    found: dict[str, list[Hook]] = {}
    for file in sorted(os.listdir(os.path.dirname(__file__))):
        if file.endswith(".py") and not file.startswith("_"):
            for hook in getattr(importlib.import_module(f"hermesd.hooks.{file[:-3]}"), "HOOKS", ()):
                found.setdefault(hook.module, []).append(hook)
    _hooks.update(found)
    _collected = True


def _install(hooks: list[Hook], module: ModuleType) -> None:
    for hook in hooks:
        lacking = [target for target in hook.targets if not _has(module, target)]
        if lacking:
            _problems[hook] = f"has no {', '.join(lacking)}"
            continue
        try:
            hook.install(module)
        except Exception as error:  # Hermes must still start
            _problems[hook] = f"could not be hooked ({type(error).__name__}: {error})"
    if any(hook in _problems for hook in hooks) and (home := homes.current()).is_served():
        report(home.root)


def _has(owner: object, target: str) -> bool:
    for name in target.split("."):
        if not hasattr(owner, name):
            return False
        owner = getattr(owner, name)
    return True


def _schema_version() -> int | None:
    for name in ("hermes_state_common", "hermes_state"):
        version = getattr(sys.modules.get(name), "SCHEMA_VERSION", None)
        if isinstance(version, int):
            return version
    return None


def _note_absent_modules() -> None:
    """A module that was renamed is never imported, so nothing else would notice."""
    global _searched
    if _searched:
        return
    _searched = True
    hermes = os.path.dirname(getattr(sys.modules.get("hermes_state"), "__file__", None) or "")
    for name, hooks in _hooks.items():
        stem = os.path.join(hermes, *name.split("."))
        if hermes and name not in sys.modules and not os.path.exists(stem + ".py") and not os.path.isdir(stem):
            _problems.update((hook, "does not exist") for hook in hooks if hook.since)
