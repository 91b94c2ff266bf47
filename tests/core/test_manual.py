"""The manual's links lead somewhere, and its generated pages are the product's."""

import re
import subprocess
import sys
import tomllib

from harness import BIN, REPO

PAGES = [REPO / "README.md", *REPO.glob("docs/**/*.md")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_has_a_target():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text())]
    assert links
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{page.name}: {link}"


def test_the_generated_pages_are_up_to_date():
    subprocess.run([sys.executable, REPO / "docs/generate.py", "--check", BIN / "hermesctl"], check=True)


def test_every_listed_finding_exists():
    groups = tomllib.loads((REPO / "proto/findings.toml").read_text()).values()
    source = "".join(file.read_text() for folder in ("daemon", "client/ctl") for file in (REPO / folder).rglob("*.rs"))
    assert [name for group in groups for name in group if f'"{name}"' not in source] == []
