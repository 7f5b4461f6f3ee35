"""The manual's links and source paths lead somewhere, and so do the code's references to the manual."""

import re
from collections import Counter
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[1]
DOCS = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "examples/README.md", *DOCS]
CODE_FOLDERS = (
    "api",
    "benchmarks",
    "cli",
    "e2e",
    "manifests",
    "node_agent",
    "scheduler",
    "simulator",
    "tests",
    "tools",
)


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


def missing_paths(page):
    """The paths in backticks that begin with one of the repository's code folders, but match no file."""
    paths = re.findall(rf"(?<=[` ])(?:{'|'.join(CODE_FOLDERS)})/[\w./*-]*(?=[` ])", code_spans(page))
    return [path for path in paths if not any(ROOT.glob(path))]


def code_spans(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    return " ".join(f"`{each.content}`" for each in inline if each.type == "code_inline")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_and_source_path_resolves(page):
    assert broken_links(page) + missing_paths(page) == []


def test_the_index_links_to_every_page():
    index = ROOT / "docs/README.md"
    linked = {index.parent / urlsplit(link).path for link in links(index)}
    assert set(DOCS) - linked == {index}


def test_every_page_that_the_code_names_exists():
    files = [path for folder in CODE_FOLDERS for path in (ROOT / folder).rglob("*")]
    frozen = ROOT / "e2e/upgrade"  # It holds an earlier release's files, which name that release's pages.
    named = {
        page
        for path in files
        if path.suffix in (".py", ".yaml", ".txt") and frozen not in path.parents
        for page in re.findall(r"docs/[\w/-]+\.md", path.read_text(encoding="utf-8"))
    }
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_a_missing_source_path_is_found(tmp_path):
    (page := tmp_path / "a.md").write_text(
        "`tests/test_links.py`, `e2e/test_*.py`, `pytest tools/gone.py -s`"
    )
    assert missing_paths(page) == ["tools/gone.py"]


def test_a_missing_file_or_heading_is_found(tmp_path):
    (page := tmp_path / "a.md").write_text(
        "# A node's `power`\n[good](#a-nodes-power) [bad](a.md#heat) ![gone](b.png) `[code](c.md)`"
    )
    assert broken_links(page) == ["a.md#heat", "b.png"]
