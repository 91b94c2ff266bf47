"""Watches imports, to hook `sqlite3` and Hermes's modules as they load.

The loader in the home runs this through `_load.py`. `hermesd.pth` runs it in every interpreter of an
environment, so it imports nothing new, not even `typing`, until one of those modules turns up.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


class _Connect:
    """`sqlite3.connect`. It is no function, which would bind `self` when kept as a class attribute."""

    def __init__(self, stock: "Any") -> None:
        self._stock = stock
        self.__name__ = self.__qualname__ = "connect"
        self.__doc__ = stock.__doc__

    def __call__(self, /, *args: "Any", **kwargs: "Any") -> "Any":
        from hermesd.sqlite import route

        return route.connect(self._stock, args, kwargs)


def _hook_sqlite3(module: "Any") -> None:
    module.connect = module.dbapi2.connect = vars(sys.modules["_sqlite3"])["connect"] = _Connect(module.connect)


def _hook_for(name: str) -> "Callable[[ModuleType], None] | None":
    if name == "sqlite3":
        return _hook_sqlite3
    package = name.partition(".")[0]
    if package in sys.stdlib_module_names or package == "hermesd" or package.startswith("_"):
        return None
    # Only the hooks know which modules they want, and they are loaded with the first that may be Hermes's.
    if "hermesd.hooks._registry" in sys.modules or package.startswith("hermes_") or _is_beside_hermes(package):
        from hermesd.hooks import _registry

        return _registry.installer(name)
    return None


def _is_beside_hermes(package: str) -> bool:
    """Other projects have a "tools" or a "utils" too. Every Hermes has "hermes_constants"."""
    import os

    constants = _find("hermes_constants", None, None)
    if constants is None or constants.origin is None:
        return False
    stem = os.path.join(os.path.dirname(constants.origin), package)
    return os.path.isdir(stem) or os.path.exists(stem + ".py")


def _find(name: str, path: "Sequence[str] | None", target: "ModuleType | None") -> "ModuleSpec | None":
    for finder in sys.meta_path:
        if not isinstance(finder, _Finder) and hasattr(finder, "find_spec"):
            spec = finder.find_spec(name, path, target)
            if spec is not None:
                return spec
    return None


class _Loader:
    """Stands in for a module's loader until the module runs, and hooks it afterwards."""

    def __init__(self, loader: "Any", hook: "Callable[[ModuleType], None]") -> None:
        self._loader = loader
        self._hook = hook

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._hook(module)


class _Finder:
    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        hook = _hook_for(name)
        if hook is None:
            return None
        spec: Any = _find(name, path, target)
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, hook)
        found: ModuleSpec | None = spec
        return found


def _start() -> None:
    earlier = list(sys.modules.items())
    sys.meta_path.insert(0, _Finder())
    loaded = [(module, hook) for name, module in earlier if module is not None and (hook := _hook_for(name))]
    if loaded:
        from hermesd import _late

        _late.hook(loaded)


def _answer_check() -> None:
    """`hermesctl doctor` starts Hermes with this variable, to learn whether it gets this far."""
    import os

    if os.environ.get("HERMESD_CHECK"):
        from hermesd import homes

        if homes.current().is_served():
            print(f"hermesd-check: bridged {sys.executable}", flush=True)
            os._exit(0)
        print("hermesd-check: its bridge does not load, or does not see the daemon", flush=True)


_start()
_answer_check()
