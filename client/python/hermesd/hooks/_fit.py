"""Tells whether Hermes has what a hook needs. A hook writes each need as a line:

JOBS_FILE                     it exists
load_jobs()                   a function with just these parameters, in this order
Writer.wait(self, _)          a method; `_` is a parameter of any name
save_jobs(jobs, replace?)     it may also have an optional `replace`
run_one_job(job, loop=, ...)  `loop` can be passed by name, and any other parameters are optional
mark_job_run(job_id, *args)   anything may follow, since the hook passes it all on
?claim_dispatch(job_id)       it may be absent
cron.executions:_PROCESS_ID   it is in another module, which is imported for the check
"""

from __future__ import annotations

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_ABSENT = object()
# The flags of a code object whose function is `async def`.
_ASYNC = 0x80 | 0x200


class Misfit:
    __slots__ = ("absent", "text")

    def __init__(self, text: str, *, absent: bool = False) -> None:
        self.text = text
        self.absent = absent


def misfit(module: object, need: str) -> Misfit | None:
    name, bracket, parameters = need.removeprefix("?").removesuffix(")").partition("(")
    found = find(module, name)
    if found is _ABSENT:
        return None if need.startswith("?") else Misfit(f"has no {name}", absent=True)
    if not bracket:
        return None
    while hasattr(found, "__wrapped__"):
        found = found.__wrapped__
    if not hasattr(found, "__code__") or found.__code__.co_flags & _ASYNC:
        return Misfit(f"has a {name} that is not a plain function")
    positional, keywords, optional = _parameters(found)
    if _matches(parameters.replace(",", " ").split(), positional, keywords, optional):
        return None
    return Misfit(f"has {name}({', '.join(positional + keywords)}) where the bridge expects {name}({parameters})")


def find(module: object, name: str) -> Any:
    elsewhere, _, name = name.rpartition(":")
    try:
        found = importlib.import_module(elsewhere) if elsewhere else module
    except ImportError:
        return _ABSENT
    for part in name.split("."):
        found = getattr(found, part, _ABSENT)
    return found


def _parameters(function: Any) -> tuple[list[str], list[str], set[str]]:
    """The positional ones, the keyword-only ones, and those with a default.

    Not from `inspect.signature`: on Python 3.14 that evaluates the annotations, which can fail.
    """
    code = function.__code__
    positional = list(code.co_varnames[: code.co_argcount])
    keywords = list(code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount])
    with_default = positional[len(positional) - len(function.__defaults__ or ()) :]
    return positional, keywords, {*with_default, *(function.__kwdefaults__ or ())}


def _matches(expected: list[str], positional: list[str], keywords: list[str], optional: set[str]) -> bool:
    leading = [word for word in expected if word.isidentifier()]
    by_name = {word[:-1] for word in expected if word.endswith("=")}
    allowed = {word[:-1] for word in expected if word.endswith("?")}
    rest = {*positional[len(leading) :], *keywords}
    if len(positional) < len(leading) or not by_name <= rest:
        return False
    if any(word not in ("_", name) for word, name in zip(leading, positional, strict=False)):
        return False
    others = rest - by_name
    return "*args" in expected or (others <= optional and ("..." in expected or others <= allowed))
