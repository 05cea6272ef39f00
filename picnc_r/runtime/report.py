"""The HTML report: what all figures share, then its sections and the page."""

import base64
import io
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from picnc_r.runtime.kept import Pickled

if TYPE_CHECKING:
    import jinja2
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    Draw = Callable[[Figure], object] | Pickled

# --- What the figures of every report share.

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#555555", "#F0E442")
GREY = "#999999"


def panel_grid(figure: "Figure", count: int, height: float = 2.8, across: int = 3) -> list["Axes"]:
    """Rows of panels, each row `height` inches high."""
    columns = 2 if count == 4 and across > 1 else min(count, across)
    rows = -(-count // columns)
    figure.set_figheight(height * rows + 0.3)
    return [figure.add_subplot(rows, columns, position + 1) for position in range(count)]


def name_ticks(axes: "Axes", names: Sequence[str]) -> None:
    """Names at 0, 1, 2 and so on along a full-width axis, slanted where they would collide."""
    labels = [name if len(name) <= 22 else name[:21] + "…" for name in names]
    slant: dict[str, Any] = {}
    if len(labels) * max(map(len, labels)) > 80:
        slant = {"rotation": 35, "ha": "right"} if len(labels) <= 25 else {"rotation": 90}
    axes.set_xticks(range(len(labels)), labels, **slant)


# --- The self-contained HTML report.

_STYLE: Any = {
    "axes.prop_cycle": f"cycler('color', {COLOURS})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9.5,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "picnc",
    "text.parse_math": False,  # a $ in a user's name stays text
}


@dataclass(frozen=True)
class Section:
    """A heading, plain text on how to read it, then a figure, a table or both."""

    title: str
    text: str
    figure: "Draw | None" = None  # draws on an empty 8 x 3.4 inch figure
    table: pd.DataFrame | None = None
    rows: int = 25  # of the table to show
    drawing: Callable[[], str] | None = None  # SVG, for a command that ends before Matplotlib loads

    def drawn(self) -> "Section":
        """The same section with its figure drawn, so that it holds no closure."""
        svg = partial(str, self.drawing()) if self.drawing else None
        figure = Pickled.of(_figure(self.figure)) if self.figure else None
        return replace(self, figure=figure, drawing=svg)


class Figures(Mapping[str, "Figure"]):
    def __init__(self, sections: Sequence[Section]) -> None:
        self._draw: dict[str, Any] = {}
        for section in (section for section in sections if section.figure):
            repeats = sum(name.startswith(section.title) for name in self._draw)
            name = (
                f"{section.title} {repeats + 1}" if section.title in self._draw else section.title
            )
            self._draw[name] = section.figure

    def __getitem__(self, name: str) -> "Figure":
        if name not in self._draw:
            raise KeyError(f"no figure {name!r} in {self}")
        figure = _figure(self._draw[name])
        vars(figure)["_repr_svg_"] = partial(_svg, figure)  # a notebook shows it without pyplot
        return figure

    def __contains__(self, name: object) -> bool:
        return name in self._draw

    def __iter__(self) -> Iterator[str]:
        return iter(self._draw)

    def __len__(self) -> int:
        return len(self._draw)

    def __repr__(self) -> str:
        return f"Figures({list(self)})"


def report_page(summary: str, sections: Sequence[Section], record: Mapping[str, Any]) -> str:
    template = _templates().get_template("report.html")
    return template.render(summary=summary, sections=sections, record=record)


def notebook_view(summary: str, tables: Mapping[str, pd.DataFrame]) -> str:
    return _templates().get_template("notebook.html").render(summary=summary, tables=tables)


def _templates() -> "jinja2.Environment":
    import jinja2

    templates = jinja2.Environment(loader=jinja2.PackageLoader("picnc_r.runtime"), autoescape=True)
    templates.filters.update(
        image=lambda draw: _address(_svg(_figure(draw))), svg=_address, cell=_cell
    )
    templates.globals.update(corner=lambda table, rows: table.iloc[:rows, :24])
    return templates


def _cell(value: object) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return str(value)


def _figure(draw: "Draw") -> "Figure":
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE):
        if isinstance(draw, Pickled):
            return draw.load()
        figure = Figure(figsize=(8, 3.4), layout="constrained")
        draw(figure)
    return figure


def _svg(figure: "Figure") -> str:
    import matplotlib
    from matplotlib.backends.backend_svg import FigureCanvasSVG

    drawing, canvas, dpi = io.BytesIO(), figure.canvas, figure.dpi
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw them
        # `savefig` would draw a figure that has a layout twice.
        figure.set_dpi(150)
        try:
            FigureCanvasSVG(figure).print_svg(drawing, metadata={"Date": None})
        finally:
            figure.set_canvas(canvas)
            figure.set_dpi(dpi)
    return drawing.getvalue().decode()


def _address(svg: str) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
