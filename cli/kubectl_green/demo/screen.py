"""How the demo looks: colour on a terminal, plain text in a pipe."""

import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from kubectl_green.terminal import Page

T = TypeVar("T")

_WIDEST = 100
_INDENT = 2
_HEAT_COLOURS = ((45, "cyan"), (60, "green"), (75, "yellow"))


class Screen:
    def __init__(self) -> None:
        self._console = Console(highlight=False)
        self._console.width = min(self._console.width, _WIDEST) if self._console.is_terminal else _WIDEST

    def heading(self, title: str) -> None:
        self._console.print(f"\n{title}\n{'=' * len(title)}", style="bold green")

    def say(self, markup: str) -> None:
        self._print_trimmed(f"\n{markup}")

    def verbatim(self, text: str, style: str = "") -> None:
        """Never wrapped, so that it can be copied."""
        self._console.print(Text("\n" + textwrap.indent(text.rstrip(), " " * _INDENT), style), soft_wrap=True)

    def command(self, line: str, output: str) -> None:
        self.verbatim(f"$ {line}", style="bold")
        self._console.print(Text(textwrap.indent(output.rstrip(), " " * _INDENT)), soft_wrap=True)

    def page(self, line: str, draw: Callable[[Page, T], None], answer: T) -> None:
        """A command of the plugin, and what it shows."""
        self.verbatim(f"$ {line}", style="bold")
        page = Page(self._console.width - _INDENT)
        draw(page, answer)
        for text in page.lines:
            self._console.print(Text(" " * _INDENT * bool(text)) + text, soft_wrap=True)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
        table = Table(*header, box=None, pad_edge=False, padding=(0, 3, 0, 0), header_style="bold")
        for row in rows:
            table.add_row(*(Text(cell) if isinstance(cell, str) else cell for cell in row))
        self._print_trimmed(Padding(table, (1, 0, 0, _INDENT)))

    def _print_trimmed(self, renderable: RenderableType) -> None:
        """rich leaves blanks at the ends of lines, which show once the output is pasted somewhere."""
        for segments in self._console.render_lines(renderable):
            line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
            line.rstrip()
            self._console.print(line)


def heat(celsius: float) -> Text:
    colour = next((colour for below, colour in _HEAT_COLOURS if celsius < below), "red")
    return Text(f"{celsius:.0f}", colour)
