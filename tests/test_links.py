"""Every relative link in the manual leads to a file, and to a heading in it if it names one."""

import re
from collections import Counter
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    return filter(None, (each.attrGet("href") or each.attrGet("src") for each in inline))


def anchors(page):
    """As GitHub makes them from the headings, with a number on each repeat."""
    seen = Counter()
    for token, heading in pairwise(tokens(page)):
        if token.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            anchor = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def is_broken(link, page):
    url = urlsplit(link)
    if url.scheme:
        return False
    target = page.parent / unquote(url.path) if url.path else page
    if target.exists() and target.suffix == ".md" and url.fragment:
        return unquote(url.fragment) not in anchors(target)
    return not target.exists()


def broken_links(page):
    return [link for link in links(page) if is_broken(link, page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_resolves(page):
    assert broken_links(page) == []


def test_a_missing_file_or_heading_is_found(tmp_path):
    (page := tmp_path / "a.md").write_text(
        "# A node's `power`\n[good](#a-nodes-power) [bad](a.md#heat) ![gone](b.png) `[code](c.md)`"
    )
    assert broken_links(page) == ["a.md#heat", "b.png"]
