"""HTML in which any text is escaped unless `tag` made it."""

from collections.abc import Iterable, Sequence
from html import escape


class Html(str):
    """Text that is already markup."""


def tag(name: str, *children: str, **attributes: object) -> Html:
    """`name` may carry classes, as in `p.note`. An underscore in an attribute is a hyphen."""
    element, *classes = name.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    spelled = "".join(f' {key.replace("_", "-")}="{escape(str(value))}"' for key, value in attributes.items())
    inner = "".join(child if isinstance(child, Html) else escape(child, quote=False) for child in children)
    return Html(f"<{element}{spelled}>{inner}</{element}>")


def table(header: Sequence[str], rows: Iterable[Sequence[str]], featured: str) -> Html:
    """A row's first cell names it."""
    head = tag("thead", tag("tr", *(tag("th", cell, scope="col") for cell in header)))
    body = (
        tag(
            "tr.featured" if name == featured else "tr",
            tag("th", name, scope="row"),
            *(tag("td", cell) for cell in cells),
        )
        for name, *cells in rows
    )
    return tag("div.scrolls", tag("table", head, tag("tbody", *body)), tabindex=0)


def bullets(name: str, lines: Iterable[str]) -> Html:
    return tag(name, *(tag("li", line) for line in lines))


def legend(labels: dict[str, str]) -> Html:
    """Labels by their class."""
    return tag("p.legend", *(tag("span", tag(f"i.{style}"), label) for style, label in labels.items()))
