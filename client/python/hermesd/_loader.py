"""Lets hermesd store this profile's sessions and jobs. It is no model provider.

Hermes runs every folder of `plugins/model-providers` as it starts, so `hermesctl setup` puts this
file there, and `hermesctl uninstall` takes it away. Where hermesd is not set up it does nothing.
"""

import importlib.util
import os


def _load() -> None:
    home = os.path.abspath(os.path.join(__file__, "../../../.."))
    above = os.path.dirname(home)
    root = os.path.dirname(above) if os.path.basename(above) == "profiles" else home
    entry = os.path.join(root, "hermesd/bridge/hermesd/_load.py")
    spec = importlib.util.spec_from_file_location("_hermesd_load", entry)
    if spec is not None and spec.loader is not None and os.access(entry, os.R_OK):
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


_load()
