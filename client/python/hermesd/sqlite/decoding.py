"""Applies `text_factory` and the converters of `detect_types` to rows."""

import re
import sqlite3
from collections.abc import Callable, Sequence
from typing import Any

from hermesd.sqlite import local

_Converter = Callable[[bytes], Any]


class Decoder:
    __slots__ = ("_converters", "columns", "undecoded_text")

    def __init__(self, columns: tuple[str, ...], declared_types: Sequence[str], detect_types: int) -> None:
        self.columns = columns
        self.undecoded_text = False
        """Whether a row may hold text as a `bytearray`, because it is not known to be UTF-8."""
        self._converters: list[_Converter | None] = []
        if detect_types:
            self._converters = [
                _converter(*column, detect_types) for column in zip(columns, declared_types, strict=True)
            ]
        if detect_types & sqlite3.PARSE_COLNAMES:
            self.columns = tuple(re.split(r" ?\[", name, maxsplit=1)[0] for name in columns)

    def is_needed(self, text_factory: object) -> bool:
        return text_factory is not str or self.undecoded_text or bool(self._converters)

    def decode(self, row: tuple[Any, ...], text_factory: _Converter) -> tuple[Any, ...]:
        return tuple(self._value(index, value, text_factory) for index, value in enumerate(row))

    def _value(self, index: int, value: Any, text_factory: Any) -> Any:
        if self._converters and (converter := self._converters[index]) is not None:
            return None if value is None or value == b"" else converter(local.as_bytes(value))
        if not isinstance(value, (str, bytearray)):
            return value
        text = value.encode() if isinstance(value, str) else bytes(value)
        if text_factory is not str:
            return text_factory(text)
        try:
            return text.decode()
        except UnicodeDecodeError:
            start = text.partition(b"\0")[0]
            message = b"Could not decode to UTF-8 column '%b' with text '%b'" % (self.columns[index].encode(), start)
            raise sqlite3.OperationalError(message[:198].decode("ascii", "replace")) from None


def _converter(name: str, declared_type: str, detect_types: int) -> _Converter | None:
    candidates = []
    if detect_types & sqlite3.PARSE_COLNAMES:
        candidates += re.findall(r"\[([^][]*)\]", name)[:1]
    if detect_types & sqlite3.PARSE_DECLTYPES and declared_type:
        candidates.append(re.split(r"[ (]", declared_type, maxsplit=1)[0])
    found = (sqlite3.converters.get(candidate.upper()) for candidate in candidates)
    return next((converter for converter in found if converter is not None), None)
