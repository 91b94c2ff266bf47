"""The manual's links lead somewhere, and its index has every finding."""

import re

from harness import REPO

PAGES = [REPO / "README.md", *REPO.glob("docs/*.md")]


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


def test_troubleshooting_lists_every_documented_finding():
    tables = "".join(page.read_text().partition("\n## Findings\n")[2].partition("\n## ")[0] for page in PAGES)
    documented = {
        name for cell in re.findall(r"^\|([^|]*)", tables, re.MULTILINE) for name in re.findall("`(.*?)`", cell)
    }
    index = (REPO / "docs/troubleshooting.md").read_text().partition("## Findings by id")[2]
    assert documented == set(re.findall("`(.*?)`", index))
