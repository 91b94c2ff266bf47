"""The record from which a transaction on an auxiliary database is run again after the daemon has gone away.

Hermes repeats a failed transaction on `state.db` by itself, but not one on a board. A transaction whose statements
all give the same answers a second time is one that its caller cannot tell from the first.
"""

import re
import sqlite3

from hermesd._native import Reply, Request

_MOST_STEPS = 100_000
_ROWS_ONLY = re.compile(r"\s*(select|insert|update|delete|replace|with|begin|savepoint|release|rollback)\b", re.I)


class Transcript:
    def __init__(self) -> None:
        self.counters = (0, 0)
        self.steps: list[tuple[Request, Reply]] = []
        self._is_whole = False

    def start(self, last_insert_rowid: int, total_changes: int) -> None:
        self.counters, self.steps, self._is_whole = (last_insert_rowid, total_changes), [], True

    def give_up(self) -> None:
        self.steps, self._is_whole = [], False

    def add(self, request: Request, reply: Reply) -> None:
        # A script may have committed something, and a result that comes in parts is too large to keep.
        is_repeatable = request.sql is not None and not reply.cursor and not is_rolled_back(reply)
        if self._is_whole and is_repeatable and reply.in_transaction and len(self.steps) < _MOST_STEPS:
            self.steps.append((request, reply))
        else:
            self.give_up()

    def is_empty_commit(self, request: Request) -> bool:
        """Such a commit leaves no receipt, so others may have written after it. It needs no second run either."""
        return (
            (request.sql or "").strip("; \n").upper() == "COMMIT"
            and self.steps[-1][1].total_changes == self.counters[1]
            and all(_ROWS_ONLY.match(step.sql or "") for step, _ in self.steps)
        )


def is_rolled_back(reply: Reply) -> bool:
    code, text = reply.error or (0, "")
    return code == sqlite3.SQLITE_BUSY and "hermesd rolled the transaction back" in text


def is_same(reply: Reply, earlier: Reply) -> bool:
    fields = ("error", "columns", "rows", "cursor", "changes", "last_insert_rowid", "total_changes", "in_transaction")
    return all(getattr(reply, field) == getattr(earlier, field) for field in fields)
