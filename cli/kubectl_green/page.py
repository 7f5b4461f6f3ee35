"""What a command shows: colour on a terminal, and plain unwrapped text in a pipe."""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import msgspec
import yaml
from rich.console import Console
from rich.text import Text

from kubectl_green.options import Format
from kubectl_green.report.exports import printable

T = TypeVar("T")

Cell = str | Text
_GAP = 3
_WIDEST = 120


class Page:
    """Nothing on it is markup, and every character that a terminal would obey is replaced."""

    def __init__(self, width: int | None = None, is_wide: bool = False) -> None:
        self.width = width
        self.is_wide = is_wide
        self.lines: list[Text] = []
        self.notes: list[Text] = []

    def line(self, *parts: Cell) -> None:
        self.lines.append(_safe(Text.assemble(*parts)))

    def gap(self) -> None:
        if self.lines and self.lines[-1]:
            self.line()

    def hanging(self, lead: Cell, text: Cell, may_wrap: bool = True) -> None:
        """`text` wraps beside `lead`."""
        for number, part in enumerate(self._wrapped(text, len(lead)) if may_wrap else [text]):
            self.line(" " * len(lead) if number else lead, part)

    def field(self, label: str, text: Cell, may_wrap: bool = True) -> None:
        self.hanging(Text(f"{label}{':' * bool(label)}".ljust(11), "bold"), text, may_wrap)

    def table(
        self, header: Sequence[str], rows: Iterable[Sequence[Cell]], indent: int = 0, headed: bool = True
    ) -> None:
        """The last column wraps."""
        every = [[Text(name, "bold") for name in header]] * headed + [list(map(_safe, row)) for row in rows]
        widths = [max(map(len, column)) + _GAP for column in zip(*every, strict=True)]
        for *cells, last in every:
            padded = (cell + " " * (width - len(cell)) for cell, width in zip(cells, widths, strict=False))
            self.hanging(Text.assemble(" " * indent, *padded), last)

    def note(self, text: Cell) -> None:
        """For stderr, so that a pipe gets only the rows."""
        self.notes += self._wrapped(Text.assemble(text, style="dim"), 0)

    def _wrapped(self, text: Cell, indent: int) -> list[Text]:
        if self.width is None or self.width - indent < 16:
            return [_safe(text)]
        return list(_safe(text).wrap(Console(), self.width - indent))


def show(answer: T, output: Format, draw: Callable[[Page, T], None]) -> None:
    if output in (Format.JSON, Format.YAML):
        plain = json.loads(msgspec.json.encode(answer))
        is_json = output is Format.JSON
        print(json.dumps(plain, indent=2) if is_json else yaml.safe_dump(plain, sort_keys=False).rstrip())
        return
    out, errors = _console(stderr=False), _console(stderr=True)
    page = Page(min(out.width, _WIDEST) if out.is_terminal else None, output is Format.WIDE)
    draw(page, answer)
    if page.notes and out.is_terminal:
        page.gap()
    for console, lines in ((out, page.lines), (errors, page.notes)):
        if lines:
            console.print(Text("\n").join(lines), soft_wrap=True)


def _console(stderr: bool) -> Console:
    """Under NO_COLOR rich itself would still write bold."""
    return Console(stderr=stderr, color_system=None if os.environ.get("NO_COLOR") else "auto")


def _safe(cell: Cell) -> Text:
    text = Text(cell) if isinstance(cell, str) else cell.copy()
    text.plain = printable(text.plain.replace("\n", " "))
    text.rstrip()
    return text
