"""A simple picture that becomes SVG without Matplotlib, whose import outlasts a quick command, and
a Matplotlib figure for whoever asks. Places are in pixels from the top left."""

import base64
import html
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from picnc_r.runtime.report import COLOURS, GREY, Section

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

WIDTH = 900
_POINTS = 8 * 72 / WIDTH  # to a pixel


class Text(NamedTuple):
    x: float
    y: float
    text: str
    anchor: str = "start"
    weight: str = "normal"

    def svg(self) -> str:
        words = html.escape("".join(filter(str.isprintable, self.text)))
        style = f'text-anchor="{self.anchor}" font-weight="{self.weight}"'
        return f'<text x="{self.x:.1f}" y="{self.y:.1f}" {style}>{words}</text>'

    def draw(self, axes: "Axes") -> None:
        side = {"start": "left", "middle": "center", "end": "right"}[self.anchor]
        axes.text(self.x, self.y, self.text, ha=side, weight=self.weight, size=12 * _POINTS)


class Line(NamedTuple):
    x1: float
    y1: float
    x2: float
    y2: float
    colour: str = GREY
    width: int = 1

    def svg(self) -> str:
        path = f"M{self.x1:.1f} {self.y1:.1f}L{self.x2:.1f} {self.y2:.1f}"
        return f'<path d="{path}" stroke="{self.colour}" stroke-width="{self.width}"/>'

    def draw(self, axes: "Axes") -> None:
        axes.plot([self.x1, self.x2], [self.y1, self.y2], c=self.colour, lw=self.width * _POINTS)


class Dot(NamedTuple):
    x: float
    y: float
    edge: str
    fill: str

    def svg(self) -> str:
        style = f'stroke="{self.edge}" fill="{self.fill}"'
        return f'<circle cx="{self.x:.1f}" cy="{self.y:.1f}" r="4" {style}/>'

    def draw(self, axes: "Axes") -> None:
        axes.plot(self.x, self.y, "o", ms=8 * _POINTS, mec=self.edge, mfc=self.fill)


class Cloud(NamedTuple):
    """Any number of small points, which darken where they pile up."""

    x: np.ndarray
    y: np.ndarray

    def svg(self) -> str:
        places = np.rint(self.x).astype(int) << 16 | np.rint(self.y).astype(int)
        places, counts = np.unique(places, return_counts=True)
        layers = (
            "".join(f"M{at >> 16} {at & 0xFFFF}h0" for at in places[counts >= least].tolist())
            for least in (1, 2, 8)
        )
        style = f'stroke="{COLOURS[0]}" stroke-opacity=".5" stroke-width="5" stroke-linecap="round"'
        return "".join(f'<path d="{path}" {style}/>' for path in layers if path)

    def draw(self, axes: "Axes") -> None:
        size = (5 * _POINTS) ** 2
        axes.scatter(self.x, self.y, s=size, c=COLOURS[0], alpha=0.5, lw=0, rasterized=True)


class Shades(NamedTuple):
    """A square for each value: red at -1, blue at 1, and grey where there is none."""

    values: np.ndarray
    x: int
    y: int
    width: int
    height: int

    def _pixels(self) -> np.ndarray:
        scale = np.array([[178, 24, 43], [247, 247, 247], [33, 102, 172]])
        colours = np.dstack([np.interp(self.values, [-1, 0, 1], channel) for channel in scale.T])
        return np.nan_to_num(colours, nan=150).astype(np.uint8)

    def svg(self) -> str:
        from PIL import Image

        png = io.BytesIO()
        Image.fromarray(self._pixels()).save(png, "png")
        return (
            f'<image x="{self.x}" y="{self.y}" width="{self.width}" height="{self.height}" '
            'preserveAspectRatio="none" style="image-rendering:pixelated" '
            f'href="data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"/>'
        )

    def draw(self, axes: "Axes") -> None:
        extent = self.x, self.x + self.width, self.y + self.height, self.y
        axes.imshow(self._pixels(), extent=extent, aspect="auto", interpolation="nearest")


Mark = Text | Line | Dot | Cloud | Shades


@dataclass(frozen=True)
class Sketch:
    """Rows of panels, so many `across` and each so many pixels high."""

    panels: Sequence[Iterable[Mark]]
    across: int
    height: int

    @property
    def _rows(self) -> int:
        return -(-len(self.panels) // self.across)

    def svg(self) -> str:
        across, height = self.across, self.height
        placed = (
            f'<g transform="translate({k % across * WIDTH // across} {k // across * height})">'
            f"{''.join(mark.svg() for mark in panel)}</g>"
            for k, panel in enumerate(self.panels)
        )
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {self._rows * height}" '
            f'font-family="sans-serif" font-size="12">{"".join(placed)}</svg>'
        )

    def draw(self, figure: "Figure") -> None:
        figure.set_figheight(self._rows * self.height * _POINTS / 72)
        for k, panel in enumerate(self.panels):
            axes = figure.add_subplot(self._rows, self.across, k + 1)
            for mark in panel:
                mark.draw(axes)
            axes.set(xlim=(0, WIDTH / self.across), ylim=(self.height, 0))
            axes.set_axis_off()


def sketched(
    title: str,
    text: str,
    sketch: Callable[[], Sketch],
    table: pd.DataFrame | None = None,
    rows: int = 60,
) -> Section:
    return Section(title, text, lambda f: sketch().draw(f), table, rows, lambda: sketch().svg())


def ticks(low: float, span: float) -> np.ndarray:
    """Up to seven round numbers."""
    power = 10 ** np.floor(np.log10(span / 2))
    step = power * next(each for each in (0.5, 1, 2, 5) if span / power / each <= 6)
    return step * np.arange(np.ceil(low / step), (low + span) // step + 1) + 0.0


def shares_against(panels: Sequence[tuple[str, str, pd.Series, pd.Series]], share: str) -> Sketch:
    """Scatter plots with a `share` from 0 to 1 upwards. Each has a title, x's name, x and y."""
    across = 2 if len(panels) == 4 else min(len(panels), 3)
    return Sketch([_scatter(*each, share, WIDTH // across) for each in panels], across, 320)


def _scatter(
    title: str, name: str, values: pd.Series, shares: pd.Series, share: str, width: int
) -> Iterator[Mark]:
    left, right, top, bottom = 45, width - 25, 45, 275
    yield Text((left + right) / 2, 16, title, "middle", "bold")
    yield Text(left - 30, top - 12, share)
    yield Text((left + right) / 2, bottom + 36, name, "middle")
    yield Line(left, top, left, bottom, "black")
    yield Line(left, bottom, right, bottom, "black")
    for tick, y in zip(np.linspace(0, 1, 6), np.linspace(bottom, top, 6), strict=True):
        yield Line(left - 4, y, left, y, "black")
        yield Text(left - 7, y + 4, f"{tick:.1f}", "end")
    if not (known := np.isfinite(values + shares).to_numpy()).any():
        return
    low, high = values[known].min(), values[known].max()
    margin = max((high - low) / 20, abs(high) / 1e4) or 1  # so that the ticks' digits differ
    reach = low - margin, high + margin
    for tick in ticks(reach[0], reach[1] - reach[0]):
        x = float(np.interp(tick, reach, (left, right)))
        yield Line(x, bottom, x, bottom + 4, "black")
        yield Text(x, bottom + 17, f"{tick:g}", "middle")
    yield Cloud(
        np.interp(values[known], reach, (left, right)),
        np.interp(shares[known], (0, 1), (bottom, top)),
    )
