"""What the figures of every report share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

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
