"""What `met` says of a trial."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from picnc_r.breeding.reports import sections
from picnc_r.breeding.reports.sections import Tables, each_analysis, panels, shown
from picnc_r.report.figures import COLOURS
from picnc_r.report.page import Section

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def trial_summary(tables: Tables) -> str:
    cells = tables["predictions"]
    text = (
        f"Predicted {cells['id'].nunique():,} genotypes in {cells['env'].nunique()} environments "
        f"from {cells['observed'].count():,} records. {sections.heritabilities(tables)}"
    )
    if "mean_accuracy" in tables:
        first = tables["mean_accuracy"].iloc[0]
        text += (
            f" Accuracy within environments ({first['model']}, {first['scheme']}): "
            f"{sections.listed(tables['mean_accuracy'], 'r')}."
        )
    if "crosses" in tables:
        text += f" Ranked {len(each_analysis(tables['crosses'])[0][1]):,} crosses."
    return text


def trial_sections(tables: Tables) -> list[Section]:
    return [
        sections.best(tables["hybrids"], "genotypes, over environments"),
        *sections.crosses(tables),
        *_accuracy(tables),
        *sections.variances(tables),
        Section(
            "Each environment alone",
            "Variances, heritabilities and tests from one environment's records. Blank rows have "
            "too few.",
            table=shown(tables["environments"]).filter(regex="^(?!.*_scaled$)"),
        ),
        _pattern(tables["predictions"]),
    ]


def _accuracy(tables: Tables) -> list[Section]:
    if "accuracy" not in tables:
        return []

    def draw(figure: "Figure") -> None:
        parts = each_analysis(tables["accuracy"], "scheme")
        r, se = tables["accuracy"]["r"], tables["accuracy"]["se"]
        for axes, rows in panels(figure, parts, across=3 if len(parts[0][1]) <= 18 else 1):
            _draw_accuracy(axes, rows)
            axes.set_ylim(min((r - se).min(), 0) - 0.02, min((r + se).max(), 1) + 0.02)
        handles = figure.axes[0].get_legend_handles_labels()
        figure.legend(*handles, loc="outside lower center", ncols=6)

    found = [
        Section(
            "Accuracy by model and environment",
            "The correlation of predicted and observed values within each environment, for hidden "
            "records, with one standard error. cv1 predicts hybrids that were never tested; cv2 "
            "predicts hybrids that were tested elsewhere. The table gives means over environments.",
            draw,
            shown(tables["mean_accuracy"]),
            rows=72,
        )
    ]
    if "differences" in tables:
        means = tables["differences"].query("env == 'mean'").drop(columns="env")
        text = (
            "Each model's accuracy less its rival's, on the same hidden records. Where low to "
            "high, a 95% interval, spans zero, these data do not tell the two apart."
        )
        found.append(Section("Is one model better?", text, table=shown(means), rows=60))
    return found


def _draw_accuracy(axes: "Axes", rows: pd.DataFrame) -> None:
    envs, models = pd.Index(rows["env"].unique()), rows["model"].unique()
    for k, model in enumerate(models):
        own = rows[rows["model"] == model]
        at = envs.get_indexer(own["env"]) + (k - (len(models) - 1) / 2) * 0.6 / len(models)
        axes.errorbar(at, own["r"], own["se"], fmt="o", ms=4, lw=1, color=COLOURS[k], label=model)
    axes.set_xticks(range(len(envs)), envs, rotation=90, fontsize=8)
    axes.set(ylabel="Accuracy (r)")


def _pattern(cells: pd.DataFrame) -> Section:
    def draw(figure: "Figure") -> None:
        from matplotlib.colors import ListedColormap

        parts, colours = each_analysis(cells), ListedColormap(["#eef1f4", COLOURS[0]])
        height = 1.2 + 0.14 * min(parts[0][1]["env"].nunique(), 40)
        for axes, rows in panels(figure, parts, height, across=1):
            envs = rows["env"].unique()
            seen = rows["observed"].notna().to_numpy().reshape(-1, len(envs)).T
            order = np.lexsort((*~seen[::-1], -seen.sum(axis=0)))
            axes.imshow(
                seen[:, order], colours, vmin=0, vmax=1, aspect="auto", interpolation="nearest"
            )
            axes.set_yticks(range(len(envs)), envs, fontsize=8 if len(envs) <= 40 else 5)
            axes.set(xlabel="Genotypes, the most widely tested first")

    text = (
        f"Blue cells have a record: {cells['observed'].notna().mean():.0%} of them. The others "
        "are predicted from relatives and from other environments."
    )
    return Section("What was grown where", text, draw)
