"""Fails unless this Python has started the bridge by itself and can load all of it."""

import compileall
import importlib
import sqlite3
import sys

if not sqlite3.connect.__module__.startswith("hermesd"):
    sys.exit("it did not run hermesd.pth as it started")
importlib.import_module("hermesd._native")
importlib.import_module("hermesd.sqlite.connection")
# A user who cannot write to the environment would compile the bridge at every start.
compileall.compile_dir(sys.modules["hermesd"].__path__[0], quiet=2)
