"""Every relative link of the README and the manual leads to a file, and to a heading of it."""

import re

import pytest

from harness import CLONE

PAGES = [CLONE / "README.md", *sorted(CLONE.glob("docs/**/*.md"))]


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def broken_links(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CLONE)))
def test_links_resolve(page):
    assert list(broken_links(page)) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text(
        "## A `b`'s c\n```\n# code\n```\n[1](#a-bs-c) [2](a.md) [3](b.md) [4](a.md#code) [5](#c)"
    )
    assert list(broken_links(page)) == ["b.md", "a.md#code", "#c"]
