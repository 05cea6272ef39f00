"""Figures and report sections that the breeding commands share."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from picnc_r.runtime.report import COLOURS, GREY, Section, panel_grid
from picnc_r.workflows.breeding.crosses import CLOSE_RELATIVES, CrossOptions
from picnc_r.workflows.breeding.goals import Goal, Signs, best_ends

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Tables = Mapping[str, pd.DataFrame]
MOST_PANELS = 12
_MOST_POINTS = 5000  # of one kind in a panel


def labels_of(table: pd.DataFrame) -> list[str]:
    return [column for column in ("trait", "group") if column in table]


def each_analysis(table: pd.DataFrame, *also: str) -> list[tuple[str, pd.DataFrame]]:
    groups = table.groupby([*labels_of(table), *also], sort=False)
    return [(", ".join(map(str, key)), rows) for key, rows in groups]


def shown(table: pd.DataFrame) -> pd.DataFrame:
    """With its trait and group first, or without them where there is only one."""
    labels = labels_of(table)
    rest = [column for column in table if column not in labels]
    return table[[column for column in labels if table[column].nunique() > 1] + rest]


def panels(
    figure: "Figure", parts: list[tuple[str, pd.DataFrame]], height: float = 2.8, across: int = 3
) -> Iterator[tuple["Axes", pd.DataFrame]]:
    parts = parts[:MOST_PANELS]
    grid = panel_grid(figure, len(parts), height, across)
    for axes, (name, table) in zip(grid, parts, strict=True):
        axes.set_title(name, fontsize=10)
        yield axes, table


def listed(table: pd.DataFrame, column: str) -> str:
    parts = [f"{rows[column].iloc[0]:.3f} for {name}" for name, rows in each_analysis(table)]
    return "; ".join(parts[:6]) + "; and others" * (len(parts) > 6)


def heritabilities(tables: Tables) -> str:
    ratios = tables["heritability"]
    name = "H2" if (ratios["parameter"] == "H2").any() else "h2"
    found = listed(ratios[ratios["parameter"] == name], "scaled")
    return f"Heritability ({name}, scaled to these individuals) is {found}."


def variances(tables: Tables) -> list[Section]:
    def draw(figure: "Figure") -> None:
        parts = [(name, rows[:40]) for name, rows in each_analysis(tables["variances"])]
        for axes, rows in panels(figure, parts, 0.9 + 0.25 * len(parts[0][1])):
            colours = np.where(rows["component"].str.startswith("residual"), GREY, COLOURS[0])
            axes.barh(rows["component"], rows["variance"], xerr=rows["se"].fillna(0), color=colours)
            axes.set(xlabel="Variance", xlim=(0, None))
            axes.invert_yaxis()

    return [
        Section(
            "Variance components",
            "REML estimates with one standard error. A component at its boundary is estimated as "
            "zero, and the others are the best fit without it.",
            draw,
            shown(tables["variances"]),
        ),
        Section(
            "Heritability",
            "h2 is the additive share of a record's variance, d2 the dominance share and H2 all of "
            "the genetic share. 'value' is the plain ratio of the components. 'scaled' allows for "
            "the size of each kernel, and so describes these individuals.",
            table=shown(tables["heritability"]),
        ),
        Section(
            "Is each term needed?",
            "Likelihood-ratio tests against the model without the term. A p below 0.05 says that "
            "it is needed; p_chisq1 is the plain chi-square figure, on one degree of freedom.",
            table=shown(tables["tests"]),
        ),
    ]


def fold_accuracy(tables: Tables) -> list[Section]:
    if "accuracy" not in tables:
        return []

    def draw(figure: "Figure") -> None:
        for axes, rows in panels(figure, each_analysis(tables["predictions"])):
            axes.scatter(rows["held_out"], rows["observed"], s=8, alpha=0.5, rasterized=True)
            axes.set(xlabel="Predicted while held out", ylabel="Observed")

    text = (
        "Each fold was predicted by a model fitted without it. r is over all held-out "
        "individuals, and r_within is the mean within folds."
    )
    return [Section("Accuracy", text, draw, shown(tables["accuracy"]))]


def _best_rows(
    table: pd.DataFrame, column: str | None = None, signs: Signs | None = None
) -> pd.DataFrame:
    """The first few of each ranking: by `column`, or else as the table is already sorted."""
    keys = [*labels_of(table), *(["pool"] if "pool" in table else [])]
    parts = [rows for _, rows in table.groupby(keys, sort=False)] if keys else [table]
    count = max(3, 20 // len(parts)) if len(parts) > 1 else 15
    if column and signs:
        merit = (rows[column] * signs[rows["trait"].iloc[0]] for rows in parts)
        return shown(table.loc[np.concatenate([each.nlargest(count).index for each in merit])])
    return shown(pd.concat(rows.head(count) for rows in parts))


def best(table: pd.DataFrame, what: str, signs: Signs, column: str = "predicted") -> Section:
    text = best_ends(signs)
    if "reliability" in table:
        text += " Reliability runs from 0, where the data say nothing about an individual, to 1."
    return Section(f"Best predicted {what}", text, table=_best_rows(table, column, signs), rows=40)


def candidates(predictions: pd.DataFrame, signs: Signs) -> list[Section]:
    def draw(figure: "Figure") -> None:
        for axes, rows in panels(figure, each_analysis(predictions)):
            rows = rows.iloc[:: len(rows) // _MOST_POINTS + 1]
            axes.scatter(rows["predicted"], rows["reliability"], s=8, alpha=0.6, rasterized=True)
            end = "higher" if signs[rows["trait"].iloc[0]] > 0 else "lower"
            axes.set(xlabel=f"Predicted ({end} is better)", ylabel="Reliability", ylim=(0, 1))

    found = [best(predictions, "candidates", signs)]
    if "reliability" in predictions:
        found[0] = replace(found[0], figure=draw)
    if "breeding_value" in predictions:
        found.append(best(predictions, "parents, by breeding value", signs, "breeding_value"))
    return found


def index(tables: Tables, goal: Goal) -> list[Section]:
    if "index" not in tables:
        return []
    table, traits = tables["index"], list(goal.weights)

    def draw(figure: "Figure") -> None:
        rows = table[table["group"] == table["group"].iloc[0]] if "group" in table else table
        top = max(1, len(rows) // 10)
        others = traits[1 : MOST_PANELS + 1]
        for axes, other in zip(panel_grid(figure, len(others), 3.2), others, strict=True):
            for part, colour, label in (
                (rows.iloc[top:], GREY, "The others"),
                (rows.iloc[:top], COLOURS[1], "The best tenth by the index"),
            ):
                part = part.iloc[:: len(part) // _MOST_POINTS + 1]
                x, y = (part[f"predicted_{trait}"] for trait in (traits[0], other))
                axes.scatter(x, y, s=12, color=colour, label=label, rasterized=len(rows) > 1000)
            axes.set(xlabel=_directed(traits[0], goal), ylabel=_directed(other, goal))
        figure.legend(
            *figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2
        )

    figure = draw if len(traits) > 1 else None
    return [Section("Best by the index", goal.index_text, figure, _best_rows(table), rows=40)]


def _directed(trait: str, goal: Goal) -> str:
    return f"{trait} ({'lower' if goal.signed_weights[trait] < 0 else 'higher'} is better)"


def crosses(tables: Tables, goal: Goal, options: CrossOptions) -> list[Section]:
    if "crosses" not in tables:
        return []
    if "shortlist" in tables:
        return [_shortlist(tables, goal, options)]
    text = (
        "Crosses without a record. sca is what the pair adds beyond its two general combining "
        "abilities. Trust a cross less when fewer of its parents were tested. "
    )
    rankings = {
        "Best untested crosses by the index": (tables.get("cross_index"), goal.index_text),
        "Best untested crosses": (tables["crosses"], text + best_ends(goal.signs)),
    }
    found = []
    for title, (table, said) in rankings.items():
        if table is not None and len(new := table[~table["tested"] & ~table["same_side"]]):
            said += " Pairs from one pool are left out here." * bool(table["same_side"].any())
            rows = _best_rows(new.drop(columns=["tested", "same_side"]))
            found.append(Section(title, said, table=rows, rows=40))
    abilities = tables["combining_abilities"].drop(columns="column")
    text = (
        "A parent's general combining ability (gca) is what it adds to each of its crosses, beyond "
        f"an average parent{' of its pool' * ('pool' in abilities)}. {best_ends(goal.signs)}"
    )
    return [*found, Section("Best general combiners", text, table=_best_rows(abilities), rows=40)]


def _shortlist(tables: Tables, goal: Goal, options: CrossOptions) -> Section:
    by_index, shortlist = "cross_index" in tables, tables["shortlist"]
    everything = tables["cross_index" if by_index else "crosses"]
    merit = next(name for name in ("usefulness", "index", "predicted") if name in shortlist)

    def draw(figure: "Figure") -> None:
        parts = [
            each_analysis(table) if labels_of(table) else [("", table)]
            for table in (everything, shortlist)
        ]
        for (axes, rows), (_, kept) in zip(panels(figure, parts[0], 3.2), parts[1], strict=False):
            rows = rows.iloc[:: len(rows) // _MOST_POINTS + 1]
            axes.scatter(rows["relationship"], rows[merit], s=6, color=GREY, rasterized=True)
            axes.scatter(kept["relationship"], kept[merit], s=20, color=COLOURS[1])
            axes.set(xlabel="Relationship of the parents", ylabel=merit.capitalize())

    text = (
        "The orange points are the shortlist. The relationship of two parents is 1 if they are "
        "identical, and about 0 for a random pair of the fitted population. Lines related by over "
        f"{CLOSE_RELATIVES} count as one family. As far as the parents allow, the shortlist has no "
        f"cross within a family, and no family in more than {options.max_uses} crosses. "
    )
    if merit == "usefulness":
        lines = "doubled haploids" if options.progeny == "dh" else "recombinant inbred lines"
        text += (
            f"Usefulness is the predicted mean of the best {100 * options.selected:g}% of a "
            f"cross's {lines}. "
        )
    else:
        text += "With --map, the ranking would also allow for the variance of their progeny. "
    text += goal.index_text if by_index else best_ends(goal.signs)
    first = ["rank", "parent1", "parent2", merit, "relationship"]
    table = shortlist[[*first, *shortlist.columns.drop([*first, "progeny_mean"], errors="ignore")]]
    return Section("Shortlist of crosses", text, draw, shown(table), rows=60)
