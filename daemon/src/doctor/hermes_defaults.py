"""Prints the schema version and the `sessions` defaults of this Python's Hermes, without importing it."""

import ast
import importlib.util
import json
import pathlib
import re
import sys


def sessions_defaults(source: pathlib.Path) -> dict[str, object]:
    for node in ast.walk(ast.parse(source.read_bytes())):
        section = entries(entries(node).get("sessions"))
        if "auto_prune" in section:
            return {key: value.value for key, value in section.items() if isinstance(value, ast.Constant)}
    return {}


def entries(node: ast.AST | None) -> dict[str, ast.expr]:
    pairs = zip(node.keys, node.values, strict=True) if isinstance(node, ast.Dict) else ()
    return {str(key.value): value for key, value in pairs if isinstance(key, ast.Constant)}


spec = importlib.util.find_spec("hermes_state")
if spec is None or spec.origin is None:
    sys.exit(1)
folder = pathlib.Path(spec.origin).parent
modules = list(folder.glob("hermes_state*.py"))
state = b"\n".join(path.read_bytes() for path in modules)
schema = max(map(int, re.findall(rb"(?m)^SCHEMA_VERSION = (\d+)", state)))
configs = [folder / "hermes_cli" / name for name in ("config_defaults.py", "config.py")]
sessions = next(filter(None, (sessions_defaults(path) for path in configs if path.exists())))
sources = [str(path) for path in (sys.executable, folder, *modules, *configs)]
print(json.dumps({"schema": schema, "sessions": sessions, "sources": sources}))
