"""Large effects in `gblup` and `met`: the search that the options ask for, then its report."""

from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from picnc_r.core.errors import PicncError
from picnc_r.methods.genomic.large_effects import LargeEffects
from picnc_r.methods.genomic.learned import emphasis
from picnc_r.methods.genomic.population import Population
from picnc_r.methods.genomic.study import Study
from picnc_r.runtime.report import COLOURS, Section
from picnc_r.runtime.results import Result
from picnc_r.runtime.tasks import command_workers
from picnc_r.workflows.breeding import figures

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHOWN = 5  # markers of a locus


def search_for(
    population: Population, wanted: bool | None, percentile: float | None
) -> LargeEffects | None:
    scores = population.scores if percentile is None else None
    if not (scores is not None if wanted is None else wanted):
        return None
    if not population.panel or population.is_single_step:
        raise PicncError("``large_effects`` needs markers for everyone. Give ``genotypes`` alone.")
    return LargeEffects(
        population.panel, None if scores is None else emphasis(population, scores.columns[0])
    )


def with_loci(study: Study, search: LargeEffects | None) -> tuple[Study, Result]:
    """The study with each trait's large effects, and their table, figure and sentence."""
    if not search:
        return study, Result("", {}, [])
    population, models = study.population, [analysis.model for analysis in study.analyses]
    found = command_workers().run_tasks(search.search, models, "Large effects")
    tables = [loci.table() for loci in found]
    if population.scores is not None and population.annotations is not None:
        notes = population.annotations.drop(columns="side")
        taken = {name: f"{name} score" for name in (*tables[0], *notes, "trait", "group")}
        tables = [t.join(population.scores.rename(columns=taken)).join(notes) for t in tables]
    table = study.stacked(tables)
    labels = figures.labels_of(table)
    table = table[[*labels, *table.columns.drop(labels)]]
    count = len(table.drop_duplicates([*labels, "locus"]))
    said = f"Mapped {count or 'no'} {'locus' if count == 1 else 'loci'} of large effect."
    analyses = [
        loci.added_to(analysis) for loci, analysis in zip(found, study.analyses, strict=True)
    ]
    return replace(study, analyses=analyses), Result(
        said, {"loci": table}, [_section(table)] if count else []
    )


def _section(table: pd.DataFrame) -> Section:
    keys = [*figures.labels_of(table), "locus"]

    def draw(figure: "Figure") -> None:
        strongest = table.sort_values("locus", kind="stable")
        parts = [
            (f"{name.rpartition(', ')[0]}, locus {rows['locus'].iloc[0]}", rows)
            for name, rows in figures.each_analysis(strongest, "locus")
        ]
        for axes, rows in figures.panels(figure, parts, 2.2):
            is_placed, best = rows["pos"].all() and rows["chrom"].nunique() == 1, rows.iloc[0]
            x = rows["pos"] / 1000 if is_placed else pd.Series(range(1, len(rows) + 1))
            axes.vlines(x, 0, rows["probability"], color=COLOURS[0], lw=0.8)
            axes.scatter(x, rows["probability"], s=14, color=COLOURS[0])
            name = (
                best.filter(["gene", "hgvs_p"]).dropna().str.cat(sep=" ")
                if "gene" in best and pd.notna(best["gene"])
                else best["marker"]
            )
            axes.text(
                0.5,
                0.97,
                figures.shortened([name], 30)[0],
                transform=axes.transAxes,
                ha="center",
                va="top",
                size=8,
            )
            label = f"{best['chrom']} (kb)" if is_placed else "Markers of the set"
            axes.set(xlabel=label, ylabel="Probability", ylim=(0, 1.25 * best["probability"]))
            axes.ticklabel_format(axis="x", useOffset=False)
            axes.locator_params(axis="x", nbins=4, integer=not is_placed, min_n_ticks=1)

    text = (
        "Each locus has a credible set: the fewest markers that together hold its cause with 95% "
        "probability, if the cause was genotyped. Each panel names the likeliest. The table has up "
        f"to {_SHOWN} markers of each set, and loci.tsv has them all."
    )
    sized = table.assign(in_set=table.groupby(keys)["locus"].transform("size"))
    rows = (
        sized.groupby(keys)
        .head(_SHOWN)
        .drop(columns=["ref", "alt", "consequence", "harmful_allele"], errors="ignore")
    )
    return Section("Loci of large effect", text, draw, figures.shown(rows), rows=60)
