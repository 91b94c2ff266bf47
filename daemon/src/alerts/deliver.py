"""Sends standard input to the target in the first argument, the way that `hermes send` does."""

import importlib
import json
import re
import sys


def send(target: str, text: str) -> None:
    # Hermes would attach the file named after this word, and a finding can quote a job's error.
    text = re.sub("(?i)(media)(:)", r"\1 \2", text)
    tool = importlib.import_module("tools.send_message_tool").send_message_tool
    result = json.loads(tool({"action": "send", "target": target, "message": text}))
    if not result.get("success"):
        sys.exit(" ".join(str(result.get("error") or "Hermes did not send it").split()))


send(sys.argv[1], sys.stdin.buffer.read().decode())
