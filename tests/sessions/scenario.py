"""Run by each Hermes release: writes a small history, and prints what that release reads back."""

import itertools
import json
import time

from hermes_state import SessionDB

clock = itertools.count(1_700_000_000, 10)
time.time = lambda: float(next(clock))
db = SessionDB()


def session(session_id, *texts, source="cli", end="cli_close", title=None, **fields):
    db.create_session(session_id, source, model="acme/large", system_prompt="Be brief.", **fields)
    for role, text in zip(itertools.cycle(["user", "assistant"]), texts):
        db.append_message(session_id, role, text)
    if title:
        db.set_session_title(session_id, title)
    if end:
        db.end_session(session_id, end)


session("plain", "How do I\nprune images? " + "x" * 70, "Use docker image prune.", title="Docker", end=None)
call = {"id": "c1", "type": "function", "function": {"name": "terminal", "arguments": '{"command": "ls é"}'}}
db.append_message("plain", "assistant", None, tool_calls=[call], reasoning="Look first.")
db.append_message("plain", "tool", "a.txt", tool_call_id="c1", tool_name="terminal")
picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}
db.append_message("plain", "user", [{"type": "text", "text": "これは何 🚀"}, picture])
db.update_token_counts("plain", input_tokens=100, output_tokens=20, model="acme/large", estimated_cost_usd=0.5)
db.end_session("plain", "cli_close")

session("chain1", "first part", "ok", end="compression", title="Plan")
session("chain2", "second part", "ok", end="compression", title="Plan #2", parent_session_id="chain1")
session("helper", "delegated", source="subagent", parent_session_id="chain2", model_config={"_delegate_from": "chain2"})
session("chain3", "third part", "ok", end=None, title="Plan #3", parent_session_id="chain2")
session("trunk", "before the fork", end="branched")
session("twig", "after the fork", parent_session_id="trunk")
session("chat", "数据库连接", "好", source="telegram", user_id="42", end=None)
session("tooling", "from an editor", source="tool")
session("empty")
db.append_message("chain3", "user", "and later")

lists = {
    "": {"exclude_sources": ["tool"]},
    "--recent": {"exclude_sources": ["tool"], "order_by_last_active": True},
    "--source telegram": {"source": "telegram"},
    "--source tool": {"source": "tool"},
    "--include-children": {"exclude_sources": ["tool"], "include_children": True},
    "--limit 2 --offset 1": {"exclude_sources": ["tool"], "limit": 2, "offset": 1},
}
lists = {flags: db.list_sessions_rich(**arguments) for flags, arguments in lists.items()}
print(json.dumps({"lists": lists, "export": db.export_all()}))
db.close()
