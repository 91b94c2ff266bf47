"""Gives a profile that Hermes makes its loader at once, whether or not the daemon is running."""

from __future__ import annotations

import functools
import os

from hermesd import homes
from hermesd.hooks import Hook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from pathlib import Path
    from typing import Any

_FOLDER = "plugins/model-providers"
_LOADER = f"{_FOLDER}/hermesd/__init__.py"


def _with_loader(make: Callable[..., Path]) -> Callable[..., Path]:
    @functools.wraps(make)
    def hooked(*args: Any, **kwargs: Any) -> Path:
        from contextlib import suppress

        folder = make(*args, **kwargs)
        home = homes.served_home(folder)
        # Without a loader in the root, as before setup, there is none to pass on. The daemon reports failures.
        with suppress(OSError):
            if home is not None and not (loader := folder / _LOADER).exists():
                source = type(folder)(home.root, _LOADER).read_bytes()
                loader.parent.mkdir(parents=True, exist_ok=True)
                staged = loader.with_suffix(".new")
                staged.write_bytes(source)
                staged.replace(loader)
        return folder

    return hooked


def _without_loader(list_plugins: Callable[[Path], list[str]]) -> Callable[[Path], list[str]]:
    @functools.wraps(list_plugins)
    def hooked(profile_dir: Path) -> list[str]:
        only_loader = (profile_dir / _LOADER).exists() and len(os.listdir(profile_dir / _FOLDER)) == 1
        return [name for name in list_plugins(profile_dir) if not (only_loader and name == "model-providers")]

    return hooked


def _install(profiles: Any) -> None:
    profiles.create_profile = _with_loader(profiles.create_profile)
    profiles.import_profile = _with_loader(profiles.import_profile)
    # Newer releases tell the user which plugins a clone has.
    if hasattr(profiles, "cloned_plugin_names"):
        profiles.cloned_plugin_names = _without_loader(profiles.cloned_plugin_names)


_NEEDS = ("create_profile(*args)", "import_profile(*args)", "?cloned_plugin_names(profile_dir)")
HOOKS = [Hook("hermes_cli.profiles", _NEEDS, _install, since=11)]
