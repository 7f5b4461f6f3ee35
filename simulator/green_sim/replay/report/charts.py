"""Inline SVG. Positions are percentages, so a chart fits any width and its text keeps its size."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from green_sim.replay.report.markup import Html, tag


class Axis(NamedTuple):
    low: float
    high: float
    ticks: Mapping[float, str]

    @classmethod
    def around(cls, low: float, high: float, unit: str = "") -> "Axis":
        """It includes zero, and ends on round numbers."""
        low, high = min(low, 0), max(high, 0)
        rough = (high - low or 1) / 4
        decade = 10.0 ** math.floor(math.log10(rough))
        step = next(each * decade for each in (1, 2, 5, 10) if each * decade >= rough)
        first, last = math.floor(low / step), math.ceil(high / step)
        ticks = [number * step for number in range(first, max(last, first + 1) + 1)]
        return cls(ticks[0], ticks[-1], {tick: f"{tick:,g}{unit}" for tick in ticks})

    def share(self, value: float) -> float:
        return 100 * (value - self.low) / (self.high - self.low)


class Curve(NamedTuple):
    style: str  # its classes; with `area` it is filled down to zero
    xs: Sequence[float]
    ys: Sequence[float]
    labels: Sequence[str] = ()  # one for each point, which then gets a dot


def chart(title: str, across: Axis, up: Axis, *curves: Curve) -> Html:
    paths = (_path(curve, across, up) for curve in curves)
    plot = tag("svg", *paths, viewBox="0 0 100 100", preserveAspectRatio="none")
    dots = (dot for curve in curves if curve.labels for dot in _dots(curve, across, up))
    drawing = tag("svg", *_grid(across, up), plot, *dots, role="img", aria_label=title)
    return tag("figure", tag("figcaption", title), tag("div.plot", drawing))


def bar(axis: Axis, parts: Mapping[str, float]) -> Html:
    """Lengths by their class, end to end from zero."""
    shapes, start = [], 0.0
    for style, length in parts.items():
        left, right = sorted((axis.share(start), axis.share(start + length)))
        shapes.append(tag(f"rect.{style}", x=f"{left:.2f}%", width=f"{right - left:.2f}%", height="100%"))
        start += length
    zero = f"{axis.share(0):.2f}%"
    return tag("svg.bar", *shapes, tag("line.zero", x1=zero, x2=zero, y2="100%"), aria_hidden="true")


def _grid(across: Axis, up: Axis) -> Iterator[Html]:
    for value, label in up.ticks.items():
        y = f"{100 - up.share(value):.2f}%"
        yield tag("line" if value else "line.zero", x2="100%", y1=y, y2=y)
        yield tag("text", label, x=-8, y=y, dy=4, text_anchor="end")
    for value, label in across.ticks.items():
        x = f"{across.share(value):.2f}%"
        yield tag("line", x1=x, x2=x, y2="100%")
        yield tag("text", label, x=x, y="100%", dy=17, text_anchor="middle")


def _path(curve: Curve, across: Axis, up: Axis) -> Html:
    points = list(zip(curve.xs, curve.ys, strict=True))
    if "area" in curve.style:
        points = [(curve.xs[0], 0), *points, (curve.xs[-1], 0)]
    spelled = " ".join(f"{across.share(x):.2f},{100 - up.share(y):.1f}" for x, y in points)
    return tag(f"polyline.{curve.style}", points=spelled)


def _dots(curve: Curve, across: Axis, up: Axis) -> Iterator[Html]:
    for value, height, label in zip(curve.xs, curve.ys, curve.labels, strict=True):
        x, y = f"{across.share(value):.2f}%", f"{100 - up.share(height):.2f}%"
        yield tag(f"circle.{curve.style}", cx=x, cy=y, r=4)
        yield tag("text.value", label, x=x, y=y, dy=-10, text_anchor="middle")
