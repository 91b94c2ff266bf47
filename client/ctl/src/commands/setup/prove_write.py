"""Writes a row to state.db as Hermes would, finds it in the file, and removes it again."""

import os
import pathlib
import runpy
import sqlite3
import sys

KEY = "hermesd.setup"
path = pathlib.Path(sys.argv[1])
token = os.urandom(8).hex()

runpy.run_path(sys.argv[2])
bridged = sqlite3.connect(path, timeout=30)
if not type(bridged).__module__.startswith("hermesd"):
    sys.exit("the bridge did not load. It needs CPython 3.11 or later, built for the same system as hermesctl")
with bridged:
    bridged.execute("INSERT OR REPLACE INTO state_meta (key, value) VALUES (?, ?)", (KEY, token))

direct = sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=30)
found = direct.execute("SELECT value FROM state_meta WHERE key = ?", (KEY,)).fetchall()
direct.close()

with bridged:
    bridged.execute("DELETE FROM state_meta WHERE key = ?", (KEY,))
bridged.close()
if found != [(token,)]:
    sys.exit(f"the row did not reach {path}")
