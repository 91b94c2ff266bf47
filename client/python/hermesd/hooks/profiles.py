"""Has the daemon let go of a profile while Hermes renames or deletes its folder."""

from __future__ import annotations

import functools

from hermesd import homes
from hermesd.hooks import Hook, client_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def _release_while_moving(profiles: Any, change: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(change)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        name = args[0] if args else kwargs.get("name", kwargs.get("old_name"))
        try:
            folder = profiles.get_profile_dir(name)
        except (TypeError, ValueError):
            return change(*args, **kwargs)  # which explains the bad name
        home = homes.served_home(folder) if folder.is_dir() else None
        if home is None or home.profile == "default":
            return change(*args, **kwargs)

        from contextlib import ExitStack

        from hermesd.errors import Error, Unavailable
        from hermesd.hooks import _file_guard

        with ExitStack() as held:

            def release() -> None:
                call = client_of(home.root).stream("Profiles/ReleaseProfile", {"profile": home.profile}, wait=False)
                try:
                    next(held.enter_context(call))
                except Error as error:
                    # A daemon that is not running, or has dropped the profile already, holds nothing.
                    if not isinstance(error, Unavailable) and error.reason != "PROFILE_NOT_FOUND":
                        raise

            # Not sooner: Hermes first asks for confirmation and stops the profile's gateway, which
            # has sessions to end.
            with _file_guard.before_moving(home.path, release):
                return change(*args, **kwargs)

    return hooked


def _install(profiles: Any) -> None:
    profiles.delete_profile = _release_while_moving(profiles, profiles.delete_profile)
    profiles.rename_profile = _release_while_moving(profiles, profiles.rename_profile)


_NEEDS = ("delete_profile(name, *args)", "rename_profile(old_name, *args)", "get_profile_dir(_, ...)")
HOOKS = [Hook("hermes_cli.profiles", _NEEDS, _install, since=11)]
