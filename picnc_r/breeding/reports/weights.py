"""What `prioritize` says of the weights."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from picnc_r.breeding.permutations import EQUAL, GENOME_ONLY
from picnc_r.breeding.reports import sections
from picnc_r.report.figures import COLOURS
from picnc_r.report.page import Section

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def weights_summary(accuracy: pd.DataFrame) -> str:
    findings = []
    for name, rows in sections.each_analysis(accuracy.dropna(subset="r"), "validation"):
        weighted, equal = rows.dropna(subset="percentile"), rows[rows["weights"] == EQUAL]
        if len(weighted) and len(equal):
            best = weighted.loc[weighted["r"].idxmax()]
            tested = f", p = {best['p']:.3f} ({best['p_adjusted']:.3f} allowing for the best of "
            findings.append(
                f"{name}: r = {best['r']:.3f} with {best['weights']} from percentile "
                f"{best['percentile']:g}, against {equal['r'].iloc[0]:.3f} with equal weights"
                + (tested + "its percentiles)") * bool(pd.notna(best["p"]))
                + "."
            )
    more = f" And {len(findings) - 4} more." * (len(findings) > 4)
    return " ".join(findings[:4]) + more or "Too few records were held out to measure accuracy."


def weights_sections(accuracy: pd.DataFrame, shuffled: pd.DataFrame) -> list[Section]:
    null = dict(sections.each_analysis(shuffled, "validation"))

    def draw(figure: "Figure") -> None:
        parts = sections.each_analysis(accuracy, "validation")
        for (axes, rows), (name, _) in zip(
            sections.panels(figure, parts, across=2), parts, strict=False
        ):
            _draw_validation(axes, rows, null.get(name, shuffled))
        figure.legend(
            *figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5
        )

    return [
        Section(
            "Accuracy as fewer markers keep their weight",
            "Diamonds are the real weights and open circles the same weights shuffled. Weights "
            "help where a diamond stands above all of its circles.",
            draw,
        ),
        Section(
            "Accuracy and its test",
            "r is the correlation of predicted and observed values in held-out individuals. p is "
            "the share of shuffles at least as accurate. p_adjusted compares with each shuffle's "
            "best percentile, so use it when you pick the best row. 'none' is the genome-wide "
            "model alone, and 'equal' gives every scored marker the same weight.",
            table=sections.shown(accuracy.drop(columns="n")),
            rows=120,
        ),
    ]


def _draw_validation(axes: "Axes", rows: pd.DataFrame, shuffled: pd.DataFrame) -> None:
    weighted = rows.dropna(subset="percentile")
    percentiles, scores = pd.Index(weighted["percentile"].unique()), weighted["weights"].unique()
    for k, score in enumerate(scores):
        shift, colour = (k - (len(scores) - 1) / 2) * 0.6 / len(scores), COLOURS[k % len(COLOURS)]
        real, null = (table[table["weights"] == score] for table in (weighted, shuffled))
        at = percentiles.get_indexer(null["percentile"]) + shift
        axes.scatter(at, null["r"], s=12, facecolors="none", edgecolors=colour, alpha=0.5)
        axes.plot(np.arange(len(real)) + shift, real["r"], "D-", color=colour, lw=1, label=score)
    for name, label, style in ((EQUAL, "equal weights", "--"), (GENOME_ONLY, "no weights", ":")):
        level = rows.loc[rows["weights"] == name, "r"].iloc[0]
        axes.axhline(level, color="#555555", ls=style, lw=1, label=label)
    axes.set_xticks(range(len(percentiles)), [f"{value:g}" for value in percentiles])
    axes.set(xlabel="Percentile of the weights", ylabel="Accuracy (r)")
