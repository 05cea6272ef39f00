"""The `prioritize` command."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import pandas as pd

from picnc_r.breeding.fitting import steady_rounding
from picnc_r.breeding.folds import FoldColumns
from picnc_r.breeding.layout import lay_out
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
from picnc_r.breeding.reports import sections
from picnc_r.breeding.reports.weights import weights_sections, weights_summary
from picnc_r.breeding.study import set_up
from picnc_r.engines.reml.choice import reml_engine
from picnc_r.errors import PicncError
from picnc_r.io.table import TableOptions
from picnc_r.running import journal
from picnc_r.running.command import command
from picnc_r.running.options import AtLeast, Common
from picnc_r.running.result import Result
from picnc_r.stats.prediction import permutation_p

if TYPE_CHECKING:
    pass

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
    reading: TableOptions,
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
    records = read_records(phenotypes, columns.id, columns.parents, columns.trait, reading)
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
    return Result(weights_summary(accuracy), tables, weights_sections(accuracy, shuffled))


def _tested(results: pd.DataFrame) -> pd.DataFrame:
    """The real weights' rows, each with its p against the shuffles."""
    parts, labels = [], sections.labels_of(results)
    for _, analysis in sections.each_analysis(results, "validation"):
        for _, rows in analysis.groupby("weights", sort=False):
            real, null = rows[rows["permutation"] == 0], rows[rows["permutation"] > 0]
            if len(null):
                r, within = (
                    null[name].to_numpy().reshape(-1, len(real)) for name in ("r", "r_within")
                )
                real = real.assign(
                    p=permutation_p(real["r"].to_numpy(), r, _TIE),
                    p_adjusted=permutation_p(real["r"].to_numpy(), r.max(axis=1)[:, None], _TIE),
                    r_shuffled=r.mean(axis=0),
                    p_within=permutation_p(real["r_within"].to_numpy(), within, _TIE),
                )
            parts.append(real)
    order = ["validation", "weights", "percentile", "markers", "r", "p", "p_adjusted", "r_shuffled"]
    order += ["r_within", "p_within", "n", *labels]
    return pd.concat(parts, ignore_index=True).reindex(columns=order)
