"""Gives the agent the daemon's search, and has new messages indexed before Hermes searches or copies the store."""

from __future__ import annotations

import functools
import os
from _thread import get_ident

from hermesd.errors import Error
from hermesd.hooks import Hook, client_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# In `state_meta` while some messages wait to be indexed.
_GAP = "hermesd.fts_gap"

# The tool shows at most 10 sessions, after leaving out up to 20 that the agent has seen.
_CONVERSATIONS = 40
_TIMEOUT = 20

# The request's field for each option of `search_messages`. `fields` only says which columns are enough.
_FIELDS = {
    "role_filter": "roles",
    "source_filter": "sources",
    "exclude_sources": "exclude_sources",
    "after_ts": "started_since",
    "before_ts": "started_until",
}
_KNOWN_OPTIONS = {*_FIELDS, "query", "limit", "offset", "sort", "fields"}
_ORDERS = {None: "SEARCH_ORDER_RELEVANCE", "newest": "SEARCH_ORDER_NEWEST", "oldest": "SEARCH_ORDER_OLDEST"}

# For each thread that is in `session_search`, the agent's own session.
_asking: dict[int, str] = {}


def _marked(hit: dict[str, Any]) -> str:
    """The snippet, with Hermes's marks around each match."""
    snippet: str = hit["snippet"]
    for mark in reversed(hit["highlights"]):
        start, end = mark["start"], mark["end"]
        snippet = f"{snippet[:start]}>>>{snippet[start:end]}<<<{snippet[end:]}"
    return snippet


def _row(hit: dict[str, Any]) -> dict[str, Any]:
    row = {name: hit.get(name) or None for name in ("timestamp", "tool_name", "model", "session_started")}
    row |= {name: hit[name] for name in ("session_id", "role", "source")}
    return row | {"id": int(hit["id"]), "snippet": _marked(hit), "context": []}


def _ask_daemon(path: str, asker: str, options: dict[str, Any]) -> list[dict[str, Any]]:
    """Empty where Hermes has to search by itself."""
    served = client_for(path)
    if served is None or options.keys() - _KNOWN_OPTIONS or options.get("offset") or options.get("sort") not in _ORDERS:
        return []
    request = {field: options[name] for name, field in _FIELDS.items() if options.get(name) is not None}
    request |= {"profile": served[1], "query": options["query"], "order": _ORDERS[options.get("sort")]}
    request |= {"by_conversation": True, "limit": _CONVERSATIONS, "asking_session_id": asker}
    try:
        reply = served[0].call("Sessions/SearchMessages", request, timeout=_TIMEOUT, wait=False)
    except (Error, TypeError, ValueError):
        return []
    return [row for row in map(_row, reply["hits"]) if row["id"]]


def _catch_up(path: str, has_gap: Callable[[], bool]) -> None:
    try:
        if os.path.basename(path) == "state.db" and has_gap() and (served := client_for(path)):
            served[0].call("Maintenance/CatchUpIndex", {"profile": served[1]}, timeout=_TIMEOUT, idempotent=True)
    except Exception as error:  # Hermes can go on with all the rest.
        import logging

        logging.getLogger("hermesd").warning("the newest messages may be missing from the search index: %s", error)


def _searching(search_messages: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(search_messages)
    def wrapper(self: Any, *args: Any, **options: Any) -> Any:
        path, asker = os.fspath(self.db_path), _asking.get(get_ident())
        is_for_the_agent = asker is not None and not args and os.path.basename(path) == "state.db"
        if is_for_the_agent and (rows := _ask_daemon(path, asker or "", options)):
            return rows
        _catch_up(path, lambda: self.get_meta(_GAP) is not None)
        return search_messages(self, *args, **options)

    return wrapper


def _install_on_store(state: Any) -> None:
    state.SessionDB.search_messages = _searching(state.SessionDB.search_messages)


def _install_on_backup(backup: Any) -> None:
    """Up to 0.19, a Hermes that restores such a copy without the daemon would never index what it lacks."""
    copy = getattr(backup, "_safe_copy_db", None)
    if copy is None:
        return

    @functools.wraps(copy)
    def wrapper(src: Any, *args: Any, **options: Any) -> Any:
        _catch_up(os.fspath(src), lambda: True)
        return copy(src, *args, **options)

    backup._safe_copy_db = wrapper


def _install_on_tool(tool: Any) -> None:
    session_search = tool.session_search

    @functools.wraps(session_search)
    def wrapper(*args: Any, **options: Any) -> Any:
        _asking[get_ident()] = options.get("current_session_id") or ""
        try:
            return session_search(*args, **options)
        finally:
            _asking.pop(get_ident(), None)

    tool.session_search = wrapper


HOOKS = [
    Hook(
        "hermes_state", ("SessionDB.search_messages(self, *args)", "SessionDB.get_meta(self, key)"), _install_on_store
    ),
    Hook("hermes_cli.backup", ("?_safe_copy_db(src, *args)",), _install_on_backup),
    Hook("tools.session_search_tool", ("session_search(query, *args)",), _install_on_tool),
]
