"""The Rust client. Failures are raised as `hermesd.Error` and `hermesd.Unavailable`."""

from collections.abc import Iterable
from typing import Any, final

DATABASE_NAMES: list[str]
DESCRIPTORS: bytes
MISUSE_SEVERAL_STATEMENTS: int
MISUSE_PARAMETER_COUNT: int
MISUSE_NOT_A_WRITE: int

def is_served(root: str) -> bool:
    """Whether the root was set up, or has a daemon running."""

def role(path: str, in_root: bool) -> tuple[str, bool] | None:
    """If the daemon owns the database at this path below a home: its name, and whether it is auxiliary."""

def places(home: str, in_root: bool) -> list[str]:
    """The paths, below the home, at which it can have an owned database."""

def claimant(database: str) -> str | None:
    """The root whose daemon has claimed this database outside its home."""

@final
class Call:
    """Any RPC, such as `Sessions/ListSessions`, with messages in JSON. It is sent by the first `receive`."""

    def __new__(cls, home: str | None, method: str, request: str, may_start: bool) -> Call: ...
    def receive(self, seconds: float | None) -> str | None:
        """The next reply, or None if the time runs out. Raises `StopIteration` after the last."""
    def close(self) -> None: ...

@final
class Link:
    """One `Sql` stream. In a forked child it is dead, and leaves the parent's alone."""

    def __new__(cls, root: str) -> Link: ...
    def send(self, request: Request, sequence: int, flags: tuple[bool, bool, bool], seconds: float) -> Reply | None:
        """The reply, or None if the time runs out: then `receive` goes on waiting for it.

        `flags` is impatient, trace and deletes_on_request.
        """
    def receive(self, seconds: float) -> Reply | None: ...
    def interrupt(self, sequence: int) -> None: ...
    def close_cursor(self, cursor: int) -> None: ...
    def is_alive(self) -> bool: ...
    def close(self) -> None: ...

@final
class Request:
    sets: int
    """How many parameter sets it carries."""
    sql: str | None
    """The statement, if it is one `execute`."""

    @staticmethod
    def open(
        path: bytes,
        busy_timeout: float,
        receipt_id: str,
        resume: tuple[bool, int, list[tuple[str, str]], int, int] | None,
        is_board: bool,
    ) -> Request:
        """`resume` is in_transaction, unanswered, settings, last_insert_rowid and total_changes."""
    @staticmethod
    def execute(sql: str, sets: Iterable[Any], begin: str = "", many: bool = False) -> Request:
        """Takes sets until it is full, or up to one that is not a tuple or list of plain values."""
    @staticmethod
    def batch(steps: list[tuple[str, Any, list[tuple[Any, ...]] | None]]) -> Request | None:
        """Each step is a statement, its parameters, and the rows expected of a read. None if a value is not plain."""
    @staticmethod
    def script(sql: str) -> Request: ...
    @staticmethod
    def fetch(cursor: int) -> Request: ...

@final
class Reply:
    """A `RunSqlResponse`; see `sql.proto`."""

    error: tuple[int, str] | None
    misuse: int
    columns: tuple[str, ...]
    declared_types: list[str]
    rows: list[tuple[Any, ...]]
    undecoded_text: bool
    """Whether `rows` holds text that is not UTF-8, as a `bytearray`."""
    cursor: int
    changes: int
    last_insert_rowid: int
    total_changes: int
    in_transaction: bool
    holds_write_slot: bool
    parameter_names: list[str]
    settings: list[tuple[str, str]]
    trace: list[str]
    declined: bool
    rows_afterwards: list[list[tuple[Any, ...]]]
    takes_batches: bool
