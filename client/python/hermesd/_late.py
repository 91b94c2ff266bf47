"""Hooks modules that were imported before the bridge was, as they are when Hermes runs the loader."""

from __future__ import annotations

import sys
from types import FunctionType, ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    # By the `id` of the function that was replaced.
    Replacements = dict[int, object]


def hook(loaded: list[tuple[ModuleType, Callable[[ModuleType], None]]]) -> None:
    """Installs each hook now or, if its module is still being imported, the moment that it is complete."""
    complete = []
    for module, install in loaded:
        if getattr(getattr(module, "__spec__", None), "_initializing", False):
            _hook_when_complete(module, install)
        else:
            complete.append((module, install))
    _install(complete)


def _hook_when_complete(module: ModuleType, install: Callable[[ModuleType], None]) -> None:
    spec: Any = module.__spec__
    usual = type(spec)

    # Clearing this flag is the only thing that the import system does once the module has run.
    def set_attribute(self: Any, name: str, value: object) -> None:
        object.__setattr__(self, name, value)
        if name == "_initializing" and not value:
            self.__class__ = usual
            if sys.modules.get(self.name) is module:
                _install([(module, install)])

    spec.__class__ = type(usual.__name__, (usual,), {"__setattr__": set_attribute})


def _install(hooks: list[tuple[ModuleType, Callable[[ModuleType], None]]]) -> None:
    """Whoever took a function from one of the modules earlier gets the replacement too."""
    originals = [dict(vars(module)) for module, _ in hooks]
    replacements: Replacements = {}
    for (module, install), before in zip(hooks, originals, strict=True):
        install(module)
        now = vars(module)
        replacements.update(
            (id(old), now[name]) for name, old in before.items() if callable(old) and now.get(name, old) is not old
        )
    if replacements:
        for name, module in list(sys.modules.items()):
            package = name.partition(".")[0]
            # The bridge keeps the originals, to call them.
            if type(module) is ModuleType and package != "hermesd" and package not in sys.stdlib_module_names:
                _rebind(module, name, replacements)


def _rebind(owner: ModuleType | type, module: str, replacements: Replacements) -> None:
    """Covers a module's names, its classes' attributes, and the default arguments of both."""
    for name, value in list(vars(owner).items()):
        if id(value) in replacements:
            setattr(owner, name, replacements[id(value)])
        elif type(value) is FunctionType:
            _rebind_defaults(value, replacements)
        elif type(owner) is ModuleType and issubclass(type(value), type) and vars(value).get("__module__") == module:
            _rebind(value, module, replacements)


def _rebind_defaults(function: FunctionType, replacements: Replacements) -> None:
    if function.__defaults__ and not replacements.keys().isdisjoint(map(id, function.__defaults__)):
        function.__defaults__ = tuple(replacements.get(id(value), value) for value in function.__defaults__)
    if named := function.__kwdefaults__:
        named.update({name: replacements[id(value)] for name, value in named.items() if id(value) in replacements})
