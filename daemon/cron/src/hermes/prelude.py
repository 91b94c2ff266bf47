"""Makes this process what a gateway of Hermes is when it runs a job. The daemon's program follows it."""

import sys

# `-c` puts the working folder on the import path. That is the Hermes home, where any `random.py`
# would stand in for Python's own, and `cron/` for Hermes's package.
sys.path[:] = filter(None, sys.path)


def become_like_a_gateway() -> None:
    import contextlib
    import importlib
    import importlib.util
    import os
    import runpy

    if os.path.isfile(os.environ["HERMESD_BRIDGE"]):
        runpy.run_path(os.environ["HERMESD_BRIDGE"])
    # A newer Hermes chooses its packages here, and may start this process afresh with another Python.
    if importlib.util.find_spec("hermes_bootstrap"):
        importlib.import_module("hermes_bootstrap")
    del os.environ["HERMESD_PROGRAM"], os.environ["HERMESD_BRIDGE"]
    if sys.prefix != sys.base_prefix:
        os.environ["VIRTUAL_ENV"] = sys.prefix

    # Importing it loads the profile's `.env`, and applies config.yaml: the terminal's sandbox, for one.
    importlib.import_module("gateway.run")
    # Nobody is there to be asked, so `approvals.cron_mode` decides about a dangerous command.
    os.environ.pop("HERMES_EXEC_ASK", None)

    # A newer Hermes puts its own node and ripgrep on PATH here. Its gateway too goes on if that fails.
    with contextlib.suppress(Exception):
        check_runtime = importlib.import_module("hermes_cli.venv_sync").check_runtime
        check_runtime(importlib.import_module("pm.paths").install_root())


become_like_a_gateway()
