"""The Python side of hermesd: a typed client, and the bridge that makes Hermes Agent one.

Every interpreter in the environment imports this package as it starts (see `hermesd.pth`), so its
names are loaded on first use.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from hermesd.api import Api
    from hermesd.client import Client, Stream
    from hermesd.errors import Error, Unavailable

__all__ = ["Api", "Client", "Error", "Stream", "Unavailable"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'hermesd' has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module("hermesd.api" if name == "Api" else "hermesd.client"), name)
