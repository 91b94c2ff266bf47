"""Collects the hooks, installs them, and tells the daemon about those that do not fit this Hermes."""

from __future__ import annotations

import importlib
import os
import sys

from hermesd import homes
from hermesd.errors import Error
from hermesd.hooks import Hook, client_of, schema_version
from hermesd.hooks._fit import Misfit, find, misfit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType

_hooks: dict[str, list[Hook]] = {}
_problems: dict[Hook, list[Misfit]] = {}
_collected = False
_searched = False


def installer(name: str) -> Callable[[ModuleType], None] | None:
    """What to call once the module `name` has run, if it is hooked."""
    _collect()
    hooks = _hooks.get(name)
    return None if hooks is None else lambda module: _install(hooks, module)


def report(root: str) -> None:
    """Sends every known problem to the daemon. Findings do not outlive it, so each new stream does this."""
    missing = _current_problems()
    if missing:
        request = {"python": sys.executable, "hooks": missing}
        try:
            client_of(root).call("Sql/ReportMissingHooks", request, timeout=5, wait=False)
        except Error as error:
            import logging

            logging.getLogger("hermesd").warning("could not report missing hooks %s: %s", missing, error)


def survey() -> list[dict[str, str]]:
    """Imports every hooked module of this Hermes, and returns what does not fit."""
    _collect()
    importlib.import_module("hermes_state")
    for name in filter(_exists, _hooks):
        importlib.import_module(name)
    return _current_problems()


def _current_problems() -> list[dict[str, str]]:
    schema = schema_version()
    if schema is not None:
        _note_absent_modules()
    found = []
    for hook, misfits in list(_problems.items()):
        expected = hook.since <= (schema or 0) <= hook.until
        if expected or not any(each.absent for each in misfits):
            found.append({"module": hook.module, "problem": ", and ".join(each.text for each in misfits)})
            if hook.otherwise is not None:
                hook.otherwise()
    return found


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
        try:
            misfits = [found for need in hook.needs if (found := misfit(module, need))]
            if not misfits:
                _install_whole(hook, module)
        except Exception as error:  # Hermes must still start
            misfits = [Misfit(f"could not be hooked ({type(error).__name__}: {error})")]
        if misfits:
            _problems[hook] = misfits
    if any(hook in _problems for hook in hooks) and (home := homes.current()).is_served():
        report(home.root)


def _install_whole(hook: Hook, module: ModuleType) -> None:
    """If the hook fails halfway, puts back what it changed in the module and in the classes that it needs."""
    named = (find(module, need.lstrip("?").partition(".")[0]) for need in hook.needs)
    before = {owner: dict(vars(owner)) for owner in (module, *(each for each in named if isinstance(each, type)))}
    try:
        hook.install(module)
    except Exception:
        for owner, attributes in before.items():
            for name in vars(owner).keys() - attributes.keys():
                delattr(owner, name)
            for name, value in attributes.items():
                if name not in vars(owner) or vars(owner)[name] is not value:
                    setattr(owner, name, value)
        raise


def _note_absent_modules() -> None:
    """A module that was renamed is never imported, so nothing else would notice."""
    global _searched
    if _searched or "hermes_state" not in sys.modules:
        return
    _searched = True
    for name, hooks in _hooks.items():
        if not _exists(name):
            _problems.update((hook, [Misfit("does not exist", absent=True)]) for hook in hooks if hook.since)


def _exists(name: str) -> bool:
    """Found without an import, which would run the module's packages. True if there is no telling."""
    hermes = os.path.dirname(getattr(sys.modules.get("hermes_state"), "__file__", None) or "")
    stem = os.path.join(hermes, *name.split("."))
    return not hermes or name in sys.modules or os.path.exists(stem + ".py") or os.path.isdir(stem)
