"""The `prioritize` command."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import numpy as np
import pandas as pd

from picnc_r.breeding import sections
from picnc_r.breeding.analyses import lay_out
from picnc_r.breeding.fitting import steady_rounding
from picnc_r.breeding.folds import FoldColumns
from picnc_r.breeding.options import (
    GenotypeFiles,
    KernelOptions,
    MarkerOptions,
    Phenotypes,
    RecordOptions,
)
from picnc_r.breeding.permutations import EQUAL, GENOME_ONLY, held_out_accuracy, weightings
from picnc_r.breeding.population import load_population
from picnc_r.breeding.records import read_records
from picnc_r.breeding.study import set_up
from picnc_r.engines.reml.choice import reml_engine
from picnc_r.errors import PicncError
from picnc_r.report.page import COLOURS, Section
from picnc_r.running import journal
from picnc_r.running.command import command
from picnc_r.running.options import AtLeast, Common
from picnc_r.running.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_TIE = 1e-6  # in r; kernels that get no variance give the same accuracy but for rounding


@command
def prioritize(
    phenotypes: Phenotypes,
    genotypes: GenotypeFiles = None,
    *,
    columns: RecordOptions,
    kernels: KernelOptions,
    fold: Annotated[str | None, "leave out each level of this column, such as family"] = None,
    across: Annotated[str | None, "predict each level of this column from each other"] = None,
    percentile: Annotated[
        Sequence[float], "marker weights below each percentile become 0", AtLeast(0, 100)
    ] = (0, 50, 90, 99, 99.9),
    permutations: Annotated[int, "shuffles of the weights, for the test", AtLeast(0)] = 20,
    markers: MarkerOptions,
    common: Common,
) -> Result:
    """Test whether marker weights predict better than the same weights shuffled."""
    if kernels.marker_weights is None:
        raise PicncError("Give --marker-weights. For accuracy without them, use `gblup --fold`.")
    if not (fold or across):
        raise PicncError("Say what to hold out: --fold with a column such as family, or --across.")
    if {EQUAL, GENOME_ONLY} & set(kernels.scores):
        raise PicncError(f"{EQUAL!r} and {GENOME_ONLY!r} name the baselines. Rename that score.")
    records = read_records(phenotypes, columns.id, columns.parents)
    layout, folds = lay_out(records, columns), FoldColumns.read(records.table, fold, across)
    engine = reml_engine(common.engine, layout.largest)
    population = load_population(genotypes, records, markers, kernels, common.engine)
    assert population.weighted
    if 0 < permutations < 20:
        journal.warn(f"With {permutations} permutations, p cannot fall below 0.05")
    with steady_rounding(len(population.ids)):
        study = set_up(layout, population, kernels, columns.pcs, percentile=None)
        candidates = weightings(population.weighted, percentile, permutations, common.seed)
        setting = population.subjects, population.weighted.dosages, candidates, common
        results = study.stacked(
            held_out_accuracy(engine, analysis, folds.folds(analysis), *setting)
            for analysis in study.analyses
        )
    accuracy, shuffled = _tested(results), results[results["permutation"] > 0]
    order = ["validation", "weights", "percentile", "permutation", "r", "r_within"]
    shuffled = shuffled[[*order, *sections.labels_of(results)]].reset_index(drop=True)
    tables = {"accuracy": accuracy, "permutations": shuffled}
    return Result(_summary(accuracy), tables, _sections(accuracy, shuffled))


def _tested(results: pd.DataFrame) -> pd.DataFrame:
    """p = (1 + permutations at least as accurate) / (1 + permutations)."""
    parts, labels = [], sections.labels_of(results)
    for _, analysis in sections.each_analysis(results, "validation"):
        for _, rows in analysis.groupby("weights", sort=False):
            real, null = rows[rows["permutation"] == 0], rows[rows["permutation"] > 0]
            if len(null):
                r, within = (
                    null[name].to_numpy().reshape(-1, len(real)) for name in ("r", "r_within")
                )
                real = real.assign(
                    p=_p(real["r"], r),
                    p_adjusted=_p(real["r"], r.max(axis=1, keepdims=True)),
                    r_shuffled=r.mean(axis=0),
                    p_within=_p(real["r_within"], within),
                )
            parts.append(real)
    order = ["validation", "weights", "percentile", "markers", "r", "p", "p_adjusted", "r_shuffled"]
    order += ["r_within", "p_within", "n", *labels]
    return pd.concat(parts, ignore_index=True).reindex(columns=order)


def _p(real: pd.Series, null: np.ndarray) -> pd.Series:
    beaten = (null < real.to_numpy() - _TIE).sum(axis=0)
    return pd.Series(1 - beaten / (1 + len(null)), real.index).where(real.notna())


def _summary(accuracy: pd.DataFrame) -> str:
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


def _sections(accuracy: pd.DataFrame, shuffled: pd.DataFrame) -> list[Section]:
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
