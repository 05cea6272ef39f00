"""Draw the README's figure, docs/accuracy.svg, from the table in docs/default-score.md."""

import re

import matplotlib as mpl
from matplotlib.figure import Figure

from picnc_r.runtime.report import COLOURS, GREY
from tests.checkout import ROOT

_DOCS = ROOT / "docs"
# The table's columns: title, axis, and the value of chance, where the bars start.
_MEASURES = [
    ("Yeast scans,\none-base changes", "Spearman's correlation", 0),
    ("Arabidopsis\nmutants", "AUC", 0.5),
    ("Rare yeast\nalleles", "AUC", 0.5),
    ("Yeast scans, as\nin ProteinGym", "Spearman's correlation", 0),
]
# Each bar's label, colour and rows of the table. A later row wins where both have a value.
_BARS = [
    ("picnc", COLOURS[0], ["Quick route, score --relatives"]),
    ("picnc, expected on new genes", COLOURS[5], ["What to expect on new genes"]),
    ("picnc with ESM-2 650M", COLOURS[0], ["Quick route with ESM-2 650M"]),
    ("VenusREM", GREY, ["VenusREM, as published"]),
    ("ProSST", GREY, ["ProSST (K=2048), as published"]),
    ("AIDO Protein-RAG", GREY, ["AIDO Protein-RAG, as published"]),
    ("ESM-2 650M", GREY, ["ESM-2 650M alone", "ESM-2 650M, as published"]),
    ("GEMME", GREY, ["GEMME, as published"]),
    ("PolyPhen-2", GREY, ["PolyPhen-2, from Kovalev and others"]),
    ("SIFT 4G", GREY, ["SIFT 4G, on the same proteomes"]),
    ("picnc --protocol paper", GREY, ["--protocol paper"]),
]
_NOTE = "Longer is better. Lines are 95% intervals. Where there is no bar, we have no figure."


def accuracies():
    """By scorer, for each measure: nothing, the value, or the value and its interval."""
    table = re.search(r"^\| Scorer .*?\n\n", (_DOCS / "default-score.md").read_text(), re.M | re.S)
    rows = (line.split("|")[1:-1] for line in table[0].strip().splitlines()[2:])
    return {
        re.sub("[*`]", "", name).strip(): [
            [float(number) for number in re.findall(r"-?\d\.\d+", cell)] for cell in cells
        ]
        for name, *cells in rows
    }


def draw(table):
    figure = Figure(figsize=(9.5, 3.5), layout="constrained")
    panels = figure.subplots(1, len(_MEASURES), sharey=True)
    for column, (axes, (title, unit, chance)) in enumerate(zip(panels, _MEASURES, strict=True)):
        for place, (_, colour, names) in enumerate(_BARS):
            if cells := [table[name][column] for name in names if table[name][column]]:
                value, *interval = cells[-1]
                axes.barh(place, value - chance, 0.72, chance, color=colour)
                axes.plot(interval, [place] * len(interval), color="black", linewidth=1)
                end = max([value, *interval]) + 0.012
                axes.text(end, place, f"{value:.3f}", va="center", fontsize=8.5)
        ticks = [0.5, 0.75, 1] if chance else [0, 0.3, 0.6]
        axes.set(xlabel=unit, xticks=ticks, xlim=(0.5, 1.12) if chance else (-0.03, 0.78))
        axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.tick_params(left=False)
    panels[0].set_yticks(range(len(_BARS)), [label for label, *_ in _BARS])
    panels[0].set_ylim(len(_BARS) - 0.4, -0.6)
    figure.supxlabel(_NOTE, fontsize=9)
    return figure


if __name__ == "__main__":
    with mpl.rc_context({"font.size": 9.5, "svg.hashsalt": "picnc"}):
        draw(accuracies()).savefig(_DOCS / "accuracy.svg", metadata={"Date": None, "Creator": None})
