"""The self-contained HTML report."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from picnc_r.report.figures import COLOURS

if TYPE_CHECKING:
    import jinja2
    from matplotlib.figure import Figure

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
    figure: "Callable[[Figure], object] | None" = None  # draws on an empty 8 x 3.4 inch figure
    table: pd.DataFrame | None = None
    rows: int = 25  # of the table to show


def report_page(summary: str, sections: Sequence[Section], record: Mapping[str, Any]) -> str:
    template = _templates().get_template("report.html")
    return template.render(summary=summary, sections=sections, record=record)


def notebook_view(summary: str, tables: Mapping[str, pd.DataFrame]) -> str:
    return _templates().get_template("notebook.html").render(summary=summary, tables=tables)


def _templates() -> "jinja2.Environment":
    import jinja2

    templates = jinja2.Environment(loader=jinja2.PackageLoader("picnc_r.report"), autoescape=True)
    templates.filters.update(image=_image, cell=_cell)
    templates.globals.update(corner=lambda table, rows: table.iloc[:rows, :24])
    return templates


def _cell(value: object) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return str(value)


def _image(draw: "Callable[[Figure], object]") -> str:
    import matplotlib
    from matplotlib.figure import Figure

    drawing = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw them
        figure = Figure(figsize=(8, 3.4), layout="constrained")
        draw(figure)
        figure.savefig(drawing, format="svg", dpi=150, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(drawing.getvalue()).decode()
