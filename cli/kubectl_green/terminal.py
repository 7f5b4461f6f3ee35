"""Writes a command's output and its progress. A terminal gets colour and wrapping; a pipe gets plain text."""

import json
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, TypeVar

import msgspec
import yaml
from rich.console import Console
from rich.text import Text

from kubectl_green.formatting import printable
from kubectl_green.options import Format

if TYPE_CHECKING:
    from rich.progress import Progress

T = TypeVar("T")

Cell = str | Text
_COLUMN_GAP = 3
_MAX_WIDTH = 120


class Page:
    """Collects the lines of a command's output. Text is never read as markup or as control characters."""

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
        """Adds `lead` and then `text`, whose further lines are indented to start under its first."""
        for number, part in enumerate(self._wrapped(text, len(lead)) if may_wrap else [text]):
            self.line(" " * len(lead) if number else lead, part)

    def field(self, label: str, text: Cell, may_wrap: bool = True) -> None:
        self.hanging(Text(f"{label}{':' * bool(label)}".ljust(11), "bold"), text, may_wrap)

    def table(
        self, header: Sequence[str], rows: Iterable[Sequence[Cell]], indent: int = 0, headed: bool = True
    ) -> None:
        """Adds aligned columns, of which only the last wraps."""
        every = [[Text(name, "bold") for name in header]] * headed + [list(map(_safe, row)) for row in rows]
        widths = [max(map(len, column)) + _COLUMN_GAP for column in zip(*every, strict=True)]
        for *cells, last in every:
            padded = (cell + " " * (width - len(cell)) for cell, width in zip(cells, widths, strict=False))
            self.hanging(Text.assemble(" " * indent, *padded), last)

    def note(self, text: Cell) -> None:
        """Adds a footnote. Notes go to stderr, so that a pipe gets only the rows."""
        self.notes += self._wrapped(Text.assemble(text, style="dim"), 0)

    def _wrapped(self, text: Cell, indent: int) -> list[Text]:
        if self.width is None or self.width - indent < 16:
            return [_safe(text)]
        return list(_safe(text).wrap(Console(), self.width - indent))


def show(answer: T, output: Format, draw: Callable[[Page, T], None]) -> None:
    """Prints `answer` as JSON or YAML, or else as the page that `draw` makes of it."""
    if output in (Format.JSON, Format.YAML):
        plain = json.loads(msgspec.json.encode(answer))
        is_json = output is Format.JSON
        print(json.dumps(plain, indent=2) if is_json else yaml.safe_dump(plain, sort_keys=False).rstrip())
        return
    out, errors = _console(stderr=False), _console(stderr=True)
    page = Page(min(out.width, _MAX_WIDTH) if out.is_terminal else None, output is Format.WIDE)
    draw(page, answer)
    if page.notes and out.is_terminal:
        page.gap()
    for console, lines in ((out, page.lines), (errors, page.notes)):
        if lines:
            console.print(Text("\n").join(lines), soft_wrap=True)


def say(message: str) -> None:
    """Tells the user at once what a slow command is doing. It goes to stderr, above any progress bar."""
    print(printable(message), file=sys.stderr, flush=True)


@contextmanager
def progress(label: str, after_seconds: float = 0) -> Iterator[Callable[[float], None]]:
    """Shows a bar on stderr while the block runs, and erases it afterwards.

    The block may call the yielded function with each further share of the work that it has done, such as 0.1
    ten times. Until it does, the bar only pulses. Blocks may be nested, and each gets a line. Work that is
    usually quick passes `after_seconds`, so that no bar flickers. A pipe or an empty `label` gets no bar.
    """
    if not (label and sys.stderr.isatty()):
        yield lambda share: None
        return
    bars = _progress_bars()
    task = bars.add_task(printable(label), total=None)
    timer = threading.Timer(after_seconds, bars.live.start)
    timer.start()
    try:
        yield lambda share: bars.update(task, total=1, advance=share)
    finally:
        timer.cancel()
        timer.join()
        if len(bars.tasks) == 1:
            bars.live.stop()
        bars.remove_task(task)


@cache
def _progress_bars() -> "Progress":
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    label = TextColumn("{task.description}", markup=False)
    columns = label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    return Progress(*columns, console=_console(stderr=True), transient=True, redirect_stdout=False)


def _console(stderr: bool) -> Console:
    """Under NO_COLOR rich would still write bold text, so this turns all styles off."""
    return Console(stderr=stderr, color_system=None if os.environ.get("NO_COLOR") else "auto")


def _safe(cell: Cell) -> Text:
    text = Text(cell) if isinstance(cell, str) else cell.copy()
    text.plain = printable(text.plain.replace("\n", " "))
    text.rstrip()
    return text
