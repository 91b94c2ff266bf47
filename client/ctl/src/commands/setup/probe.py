"""Says whether this Python has Hermes, and where the bridge belongs. Hermes is not imported."""

import importlib.util
import json
import os
import site
import sys
import sysconfig

hermes = importlib.util.find_spec("hermes_state")
folder = sysconfig.get_path("purelib")
if hermes is not None and hermes.origin is not None:
    # `pip install --user`, and Debian's Python, have several folders whose .pth files are run.
    for candidate in [site.getusersitepackages(), *site.getsitepackages()]:
        if os.path.dirname(hermes.origin) == candidate:
            folder = candidate

answer = {"python": sys.executable, "site_packages": os.path.realpath(folder), "has_hermes": hermes is not None}
print("\n" + json.dumps(answer))
