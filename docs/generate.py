"""Writes the reference's generated pages. With --check, it only says which are out of date."""

import argparse
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

REPO = Path(__file__).resolve().parent.parent
NOTICE = "<!-- Written by docs/generate.py. Do not edit. -->"


def help_of(program: Path, *words: str) -> str:
    return subprocess.run([program, *words, "-h"], capture_output=True, text=True, check=True, env={}).stdout


def command_sections(program: Path, words: list[str], first_with: dict[str, str]) -> Iterator[str]:
    """`first_with` says under which command a group of options, such as the filters, has been printed."""
    name = " ".join(["hermesctl", *words])
    about, *groups = help_of(program, *words).strip().split("\n\n")
    shown: list[str] = []
    children: list[str] = []
    for group in groups:
        group = re.sub(r"\n  -h, --help .*", "", group)
        if group.startswith("Commands:"):
            children = re.findall(r"^  (?!help )(\S+)", group, re.MULTILINE)
        elif group.startswith("Filters") and first_with.setdefault(group, name) != name:
            shown.append(f"Filters: as for `{first_with[group]}`")
        elif not group.startswith("Global options") and group != "Options:":
            shown.append(group)
    body = "\n\n".join(shown)
    yield f"{'#' * (len(words) + 1)} {name}\n\n{about}.\n\n```text\n{body}\n```"
    for child in children:
        yield from command_sections(program, [*words, child], first_with)


def commands(program: Path) -> Iterator[str]:
    overview = help_of(program).strip()
    yield f"# Commands\n\n```text\n{overview}\n```"
    first_with: dict[str, str] = {}
    for word in re.findall(r"^  ([a-z]+) ", overview, re.MULTILINE):
        yield from command_sections(program, [word], first_with)


def sentence(comment: str) -> str:
    return " ".join(line.strip().removeprefix("//").strip() for line in comment.splitlines()).replace("|", r"\|")


def api() -> Iterator[str]:
    yield "# API\n\nEach service's file describes its messages. [Clients](clients.md#grpc) says how to call it."
    for file in sorted(REPO.glob("proto/hermes/v1/*.proto")):
        for about, service, body in re.findall(
            r"((?:^//.*\n)*)service (\w+) \{\n((?:.*\n)*?)\}", file.read_text(), re.M
        ):
            calls = re.findall(r"((?:  //.*\n)*)  rpc (\w+)", body)
            rows = "\n".join(f"| `{call}` | {sentence(comment)} |" for comment, call in calls)
            link = f"[`{file.name}`](../../{file.relative_to(REPO)})"
            yield f"## {service}\n\n{sentence(about)} See {link}.\n\n| Call | Does |\n|---|---|\n{rows}"


def findings() -> Iterator[str]:
    yield (
        "# Findings\n\nMost findings end with their cause. One about something that was lost or refused stays until you"
        " run `hermesctl dismiss ID`."
    )
    for group, entries in tomllib.loads((REPO / "proto/findings.toml").read_text()).items():
        rows = "\n".join(f"| `{name}` | {meaning} | {remedy} |" for name, (meaning, remedy) in entries.items())
        yield f"## {group}\n\n| Id | Meaning | What to do |\n|---|---|---|\n{rows}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("hermesctl", type=Path, help="a build of this checkout's")
    parser.add_argument("--check", action="store_true")
    args = parser.parse_args()
    for name, sections in (("commands", commands(args.hermesctl)), ("api", api()), ("findings", findings())):
        page, text = REPO / f"docs/reference/{name}.md", "\n\n".join([NOTICE, *sections]) + "\n"
        if not args.check:
            page.write_text(text)
        elif page.read_text() != text:
            sys.exit(f"{page} is out of date. Run: python3 docs/generate.py {args.hermesctl}")


if __name__ == "__main__":
    main()
