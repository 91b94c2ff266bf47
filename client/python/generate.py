#!/usr/bin/env python3
"""Writes `hermesd/api.py`, the typed client, from the API that the native library was built with.

Run it after `cargo build` whenever a file in `proto/` has changed. It needs `protobuf` and `ruff`.
With `--check` it changes nothing, and fails if the file is out of date.
"""

import argparse
import importlib.machinery
import importlib.util
import json
import keyword
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool

TARGET = Path(__file__).parent / "hermesd/api.py"
READS = ("Get", "List", "Search", "Preview")

HEADER = '''\
"""The daemon's calls and messages, with types. `proto/hermes/v1` explains each field.

Written by `generate.py`; do not edit. Enums are their names, and bytes are base64.
"""

from __future__ import annotations

import os
from typing import Literal, NotRequired, TypedDict, Unpack, cast

from hermesd.client import Client, Stream, new_request_id
'''


def load_files(library: Path) -> list[Any]:
    """Each file's descriptor, with the comments of its methods."""
    loader = importlib.machinery.ExtensionFileLoader("_native", str(library))
    native = importlib.util.module_from_spec(importlib.machinery.ModuleSpec("_native", loader, origin=str(library)))
    loader.exec_module(native)
    pool, files = descriptor_pool.DescriptorPool(), []
    for file in descriptor_pb2.FileDescriptorSet.FromString(native.DESCRIPTORS).file:
        pool.Add(file)
        comments = {tuple(place.path): place.leading_comments for place in file.source_code_info.location}
        files.append((pool.FindFileByName(file.name), comments))
    return files


def reachable(messages: Iterable[Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    pending = list(messages)
    while pending:
        message = pending.pop()
        if message.full_name not in found:
            found[message.full_name] = message
            pending += [field.message_type for field in message.fields if field.message_type]
    return {name: message for name, message in sorted(found.items()) if not message.GetOptions().map_entry}


def class_name(message: Any, *, sent: bool) -> str:
    """A request may leave any field out and a reply has them all, so a message can need two classes."""
    name: str = message.full_name.removeprefix("hermes.v1.").replace(".", "")
    return f"{name}Input" if sent and not name.endswith("Request") else name


def annotation(field: Any, *, sent: bool) -> str:
    if field.message_type and field.message_type.GetOptions().map_entry:
        return f"dict[str, {annotation(field.message_type.fields_by_name['value'], sent=sent)}]"
    if field.message_type:
        single = class_name(field.message_type, sent=sent)
    elif field.enum_type:
        single = f"Literal[{', '.join(json.dumps(value.name) for value in field.enum_type.values)}]"
    else:
        kinds = {field.CPPTYPE_BOOL: "bool", field.CPPTYPE_STRING: "str", field.CPPTYPE_DOUBLE: "float"}
        single = (kinds | {field.CPPTYPE_FLOAT: "float"}).get(field.cpp_type, "int")
    if field.is_repeated:
        return f"list[{single}]"
    return f"NotRequired[{single}]" if field.has_presence and not sent else single


def typed_dict(message: Any, *, sent: bool) -> str:
    name, total = class_name(message, sent=sent), ", total=False" if sent else ""
    fields = {field.name: annotation(field, sent=sent) for field in message.fields}
    if any(map(keyword.iskeyword, fields)):
        return f'{name} = TypedDict("{name}", {json.dumps(fields)}{total})'
    body = [f"    {field}: {kind}" for field, kind in fields.items()] or ["    pass"]
    return "\n".join([f"class {name}(TypedDict{total}):", *body])


def snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


def function(method: Any, comment: str) -> Iterator[str]:
    request, reply = class_name(method.input_type, sent=True), class_name(method.output_type, sent=False)
    result = f"Stream[{reply}]" if method.server_streaming else reply
    yield f"    def {snake_case(method.name)}(self, **request: Unpack[{request}]) -> {result}:"
    text = '"""' + " ".join(comment.replace("\\", "\\\\").replace('"', "'").split()) + '"""'
    yield textwrap.fill(text, 116, initial_indent=8 * " ", subsequent_indent=8 * " ")
    if "request_id" in method.input_type.fields_by_name:
        yield '        request.setdefault("request_id", new_request_id())'
    arguments = f'"{method.containing_service.name}/{method.name}", request'
    arguments += ", idempotent=True" if method.name.startswith(READS) else ""
    if method.server_streaming:
        yield f"        return self._client.stream({arguments})"
    else:
        yield f'        return cast("{reply}", self._client.call({arguments}))'


def module(files: list[Any]) -> Iterator[str]:
    services = [(service, comments) for file, comments in files for service in file.services_by_name.values()]
    # A stream of requests has no JSON form here. `sqlite3.connect` is the client of the one that matters.
    methods = [method for service, _ in services for method in service.methods if not method.client_streaming]
    yield HEADER
    for sent, messages in ((True, (m.input_type for m in methods)), (False, (m.output_type for m in methods))):
        yield from (typed_dict(message, sent=sent) for message in reachable(messages).values())
    for service, comments in services:
        yield f"class {service.name}Service:"
        yield "    def __init__(self, client: Client) -> None:\n        self._client = client"
        for method in (method for method in service.methods if method in methods):
            yield from function(method, comments.get((6, service.index, 2, method.index), ""))
    yield 'class Api:\n    """The services of the daemon for `home`, by default `$HERMES_HOME` or `~/.hermes`."""'
    yield "    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:\n        client = Client(home)"
    yield from (f"        self.{snake_case(service.name)} = {service.name}Service(client)" for service, _ in services)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="such as target/debug/libhermesd_native.so")
    parser.add_argument("--check", action="store_true")
    args = parser.parse_args()
    ruff = ["ruff", "format", "--stdin-filename", str(TARGET)]
    text = subprocess.check_output(ruff, input="\n".join(module(load_files(args.library.resolve()))), text=True)
    if not args.check:
        TARGET.write_text(text)
    elif TARGET.read_text() != text:
        sys.exit(f"{TARGET} is out of date; run {sys.argv[0]} {args.library}")


if __name__ == "__main__":
    main()
