"""The report sections on new candidates, an index and crosses."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from picnc_r.methods.genomic.crosses import CLOSE_RELATIVES, CrossPlan
from picnc_r.methods.genomic.index import Goal, Signs
from picnc_r.runtime.report import COLOURS, GREY, Section, panel_grid
from picnc_r.runtime.sketch import Sketch, shares_against, sketched
from picnc_r.workflows.breeding.figures import (
    MOST_PANELS,
    Tables,
    best,
    best_rows,
    each_analysis,
    labels_of,
    panels,
    shown,
)
from picnc_r.workflows.breeding.goals import best_ends, index_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_POINTS = 5000  # of one kind in a panel
_PROGENY = {"dh": "doubled haploids", "ril": "recombinant inbred lines", "f1": "F1 seedlings"}


def candidates(predictions: pd.DataFrame, signs: Signs) -> list[Section]:
    def sketch() -> Sketch:
        each = []
        for name, rows in each_analysis(predictions)[:MOST_PANELS]:
            end = "higher" if signs[rows["trait"].iloc[0]] > 0 else "lower"
            label = f"Predicted ({end} is better)"
            each.append((name, label, rows["predicted"], rows["reliability"]))
        return shares_against(each, "Reliability")

    found = [top := best(predictions, "candidates", signs)]
    if "reliability" in predictions:
        found = [sketched(top.title, top.text, sketch, top.table, top.rows)]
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
    return [Section("Best by the index", index_text(goal), figure, best_rows(table), rows=40)]


def _directed(trait: str, goal: Goal) -> str:
    return f"{trait} ({'lower' if goal.signed_weights[trait] < 0 else 'higher'} is better)"


def crosses(tables: Tables, goal: Goal, options: CrossPlan) -> list[Section]:
    if "crosses" not in tables:
        return []
    if "shortlist" in tables:
        return [_shortlist(tables, goal, options), *_contributions(tables)]
    text = (
        "Crosses without a record. sca is what the pair adds beyond its two general combining "
        "abilities. Trust a cross less when fewer of its parents were tested. "
    )
    rankings = {
        "Best untested crosses by the index": (tables.get("cross_index"), index_text(goal)),
        "Best untested crosses": (tables["crosses"], text + best_ends(goal.signs)),
    }
    found = []
    for title, (table, said) in rankings.items():
        if table is not None and len(new := table[~table["tested"] & ~table["same_side"]]):
            if table["same_side"].any():
                said += " Pairs from one pool are left out here."
            rows = best_rows(new.drop(columns=["tested", "same_side"]))
            found.append(Section(title, said, table=rows, rows=40))
    abilities = tables["combining_abilities"].drop(columns="column")
    text = (
        "A parent's general combining ability (gca) is what it adds to each of its crosses, beyond "
        f"an average parent{' of its pool' if 'pool' in abilities else ''}. {best_ends(goal.signs)}"
    )
    return [*found, Section("Best general combiners", text, table=best_rows(abilities), rows=40)]


def _shortlist(tables: Tables, goal: Goal, options: CrossPlan) -> Section:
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
        "identical, and about 0 if they are unrelated. "
    )
    if options.coancestry:
        text += "The shortlist follows the contributions below. Give each cross its share of seed. "
    else:
        text += (
            f"Parents related by over {CLOSE_RELATIVES} count as one family. As far as they allow, "
            f"no cross is within a family, and no family is in over {options.max_uses} crosses. "
        )
    if merit == "usefulness":
        text += (
            f"Usefulness is the predicted mean of the best {100 * options.selected:g}% of a "
            f"cross's {_PROGENY[options.progeny]}. "
        )
    else:
        text += "With markers and ``map``, the ranking would allow for the spread of the progeny. "
    text += index_text(goal) if by_index else best_ends(goal.signs)
    first = ["rank", "parent1", "parent2", merit, "relationship"]
    table = shortlist[[*first, *shortlist.columns.drop([*first, "progeny_mean"], errors="ignore")]]
    return Section("Shortlist of crosses", text, draw, shown(table), rows=60)


def _contributions(tables: Tables) -> list[Section]:
    if "contributions" not in tables:
        return []
    text = (
        "These shares of the next generation's genes give the most gain within the limit of "
        "coancestry. A parent's coancestry is with the whole mix, and crosses counts its uses in "
        "the shortlist."
    )
    return [Section("Contributions", text, table=shown(tables["contributions"]), rows=40)]


def decisions(tables: Mapping[str, Any], checks: Collection[str] = (), by_trait: str = "") -> str:
    """What to advance by the index and `by_trait`, and then what to cross."""
    said = {"index": "", "by trait": by_trait, "shortlist": ""}
    for key in said.keys() & tables.keys():
        table = tables[key]
        for name, rows in each_analysis(table)[:4] if labels_of(table) else [("", table)]:
            if key == "index":
                what, names = "to advance", rows["id"][~rows["id"].isin(checks)]
            else:
                what, names = "crosses to make", rows["parent1"] + " x " + rows["parent2"]
            where = name if "trait" in table else " in ".join(filter(None, ["the index", name]))
            if len(rows) == 1 or rows["index" if "index" in rows else "predicted"].nunique() > 1:
                said[key] += f"For {where}, the first {what} are {', '.join(names[:3])}. "
    return "".join(said.values())
