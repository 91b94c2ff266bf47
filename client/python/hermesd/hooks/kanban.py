"""The two places where Hermes's kanban handles a board's file, and not its rows."""

from __future__ import annotations

import functools
import os

from hermesd import homes
from hermesd.hooks import Hook, client_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _install_removal(kanban: Any) -> None:
    """The daemon closes a board before its folder is archived or deleted, so that the file moves whole."""
    stock = kanban.remove_board

    @functools.wraps(stock)
    def remove_board(slug: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            owned = homes.owned_database(kanban.board_dir(slug) / "kanban.db")
        except (TypeError, ValueError):  # Hermes explains the bad name
            owned = None
        if owned is None:
            return stock(slug, *args, **kwargs)

        import base64
        from contextlib import suppress

        from hermesd.errors import Error

        request = {"path": base64.b64encode(os.fsencode(owned[1])).decode()}
        with client_of(owned[0].root).stream("Profiles/ReleaseBoard", request, wait=False) as call:
            # A daemon that is not running holds nothing, and one that is notices the removal by itself.
            with suppress(Error):
                next(call)
            return stock(slug, *args, **kwargs)

    kanban.remove_board = remove_board


def _install_length_check(kanban: Any) -> None:
    """After each commit, Hermes calls a board torn if its header counts more pages than the file has.

    That is so in the middle of every checkpoint, and the daemon's run beside the commits.
    """
    stock = getattr(kanban, "_check_file_length_invariant", None)
    if stock is None:
        return

    @functools.wraps(stock)
    def check(conn: Any) -> Any:
        return stock(conn) if getattr(conn, "_bridge", None) is None else None

    kanban._check_file_length_invariant = check


_MODULE = "hermes_cli.kanban_db"

HOOKS = [
    Hook(_MODULE, ("remove_board(slug, *args)", "board_dir(board, ...)"), _install_removal, since=11),
    Hook(_MODULE, ("?_check_file_length_invariant(conn)",), _install_length_check),
]
