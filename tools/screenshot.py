"""Draws the README's picture from what the plugin really prints on the demo's cluster."""

import argparse
import asyncio
import html
import io
import os
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.text import Text

from green_api import names
from green_api.kube import kinds
from green_sim.sandbox.cluster import sandbox
from green_sim.sandbox.control_plane import executable
from green_sim.sandbox.manifests import REGION, pod
from kubectl_green.demo import scenes
from kubectl_green.demo.stage import Screen, Stage

COMMANDS = ("status", "top nodes", "explain invoices")

_CAPTION = "# The demo's cluster: a real control plane, with simulated hardware and grids."
_COLUMNS = 100
_CELL, _ROW, _MARGIN = 8, 18, 16  # pixels
_BARS = "▁▂▃▄▅▆▇█"
_PLAIN, _DIM, _BACKGROUND = "#d0d7de", "#8b949e", "#0d1117"
_COLOURS = {1: "#ff7b72", 2: "#56d364", 3: "#e3b341", 4: "#79c0ff", 6: "#56d4dd"}  # by ANSI number


async def transcript() -> list[Text]:
    async with sandbox() as cluster:
        stage = Stage(cluster, Screen())
        for play in (scenes.show_cluster, scenes.place_pods, scenes.show_receipts):
            await play(stage)
        await cluster.create(pod("training", 4, {names.MAX_DELAY: "12h"}, nodeSelector={REGION: "paris"}))
        await cluster.until_recorded("training", "Deferred")
        [finished] = await cluster.all(kinds.PODS, labelSelector="job-name=invoices")
        lines = [Text.assemble((_CAPTION, "dim"))]
        for command in COMMANDS:
            command = command.replace("invoices", finished["metadata"]["name"])
            lines += Text(), Text.assemble(("$ ", "green"), (f"kubectl green {command}", "bold"))
            lines += Text.from_ansi(await _printed(command, cluster.plane.kubeconfig)).split()
        return lines


async def _printed(command: str, kubeconfig: Path) -> str:
    terminal = {"FORCE_COLOR": "1", "NO_COLOR": "", "TERM": "xterm", "COLUMNS": str(_COLUMNS)}
    child = await asyncio.create_subprocess_exec(
        executable("kubectl-green"),
        *command.split(),
        env=os.environ | terminal | {"KUBECONFIG": str(kubeconfig)},
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    printed = (await child.communicate())[0].decode()
    if child.returncode:
        raise SystemExit(printed)
    return printed.rstrip()


def svg(lines: list[Text]) -> str:
    width, height = _COLUMNS * _CELL + 2 * _MARGIN, len(lines) * _ROW + 2 * _MARGIN
    rows = ("".join(_shapes(line, _MARGIN + (number + 1) * _ROW - 4)) for number, line in enumerate(lines))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" viewBox="0 0 {width} {height}" '
            f'font-family="ui-monospace,Menlo,Consolas,monospace" font-size="13.3" fill="{_PLAIN}">',
            "<title>kubectl green on the demo's cluster</title>",
            "<style>text{white-space:pre}</style>",
            f'<rect width="{width}" height="{height}" rx="8" fill="{_BACKGROUND}"/>',
            *filter(None, rows),
            "</svg>\n",
        ]
    )


def _shapes(line: Text, y: int) -> Iterator[str]:
    """Draws a line. Text is fitted to its columns and bars are rectangles, so any font looks the same."""
    column = 0
    for text, style, _ in line.render(Console(file=io.StringIO())):
        colour = _COLOURS.get(style.color.number) if style and style.color else None
        colour = colour or (_DIM if style and style.dim else None)
        look = f' fill="{colour}"' * bool(colour) + ' font-weight="bold"' * bool(style and style.bold)
        words, x = text.strip(), _MARGIN + (column + len(text) - len(text.lstrip())) * _CELL
        if words and set(words) <= set(_BARS):
            tops = enumerate(2 * _BARS.index(bar) + 2 for bar in words)
            outline = "".join(f"M{x + at * _CELL} {y + 2}v-{top}h{_CELL - 1}v{top}z" for at, top in tops)
            yield f'<path d="{outline}"{look}/>'
        elif words:
            yield f'<text x="{x}" y="{y}" textLength="{len(words) * _CELL}"{look}>{html.escape(words)}</text>'
        column += len(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.parse_args().file.write_text(svg(asyncio.run(transcript())), encoding="utf-8")


if __name__ == "__main__":
    main()
