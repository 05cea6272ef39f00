"""Held-out accuracy under real and shuffled marker weights, at each percentile."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from picnc_r.breeding.analyses import Analysis
from picnc_r.breeding.fitting import checkpoint_name, run_fits
from picnc_r.breeding.folds import Fold, accuracies
from picnc_r.breeding.marker_weights import WeightedMarkers
from picnc_r.breeding.weighted_kernels import prioritised, scaled_dosages, weighted_kernels
from picnc_r.engines.kinship.subjects import Subjects
from picnc_r.engines.reml.choice import announce
from picnc_r.engines.reml.model import Refitter, RemlEngine, Term, WarmStart
from picnc_r.running.options import Common
from picnc_r.running.seeds import generator
from picnc_r.running.tasks import slices

GENOME_ONLY, EQUAL = "none", "equal"


@dataclass(frozen=True, eq=False)
class Weighting:
    name: str
    permutation: int  # 0 for the weights as given
    weights: np.ndarray
    percentiles: Sequence[float]  # falling


def weightings(
    markers: WeightedMarkers, percentiles: Sequence[float], permutations: int, seed: int
) -> list[Weighting]:
    """Equal weights, then each score as given and shuffled among the markers that have it."""
    found = [Weighting(EQUAL, 0, np.ones(len(markers.weights)), [0])]
    falling = sorted(set(percentiles), reverse=True)
    for name, column in markers.weights.items():
        scored = column.notna().to_numpy()
        for permutation in range(permutations + 1):
            weights = column.to_numpy(copy=True)
            if permutation:
                weights[scored] = generator(seed, "weights", permutation).permutation(
                    weights[scored]
                )
            found.append(Weighting(name, permutation, weights, falling))
    return found


def held_out_accuracy(
    engine: RemlEngine,
    analysis: Analysis,
    folds: list[Fold],
    subjects: Subjects,
    dosages: np.ndarray,
    candidates: Sequence[Weighting],
    common: Common,
) -> pd.DataFrame:
    """A row for each validation, weighting, permutation and percentile."""
    kernels = sum(len(weighting.percentiles) for weighting in candidates)
    models = [fold.split.training for fold in folds]
    seconds = announce(engine, analysis.name, models, 1 + kernels / (1 if engine.in_r else 4))
    base: list[np.ndarray] = []
    predicted: list[list[list[np.ndarray]]] = [[[] for _ in w.percentiles] for w in candidates]
    # A fold's factorisations serve every kernel, so as many folds as fit are kept at once.
    for batch in slices(
        len(folds), max(1, int(common.memory * 1e9 / 2 / (16 * len(subjects) ** 2)))
    ):
        refitters = run_fits(
            engine.in_r, engine.refitter, models[batch], "Folds", seconds / (1 + kernels)
        )
        ready = list(zip(folds[batch], refitters, strict=True))
        base += [fold.split.predict(r.base, analysis.model.terms) for fold, r in ready]
        task, resume = (
            partial(_predict, ready, subjects, dosages),
            checkpoint_name(analysis, batch.start),
        )
        results = run_fits(engine.in_r, task, candidates, "Weights", seconds, resume)
        for so_far, by_percentile in zip(predicted, results, strict=True):
            for by_fold, values in zip(so_far, by_percentile, strict=True):
                by_fold += values
    score = partial(accuracies, analysis.model.y, folds)
    tables = [score(base).assign(weights=GENOME_ONLY, permutation=0, percentile=np.nan, markers=0)]
    for weighting, by_percentile in zip(candidates, predicted, strict=True):
        for percentile, values in reversed(
            list(zip(weighting.percentiles, by_percentile, strict=True))
        ):
            about = {
                "weights": weighting.name,
                "permutation": weighting.permutation,
                "percentile": np.nan if weighting.name == EQUAL else float(percentile),
                "markers": int(prioritised(weighting.weights, percentile).sum()),
            }
            tables.append(score(values).assign(**about))
    return pd.concat(tables, ignore_index=True)


def _predict(
    folds: Sequence[tuple[Fold, Refitter]],
    subjects: Subjects,
    dosages: np.ndarray,
    weighting: Weighting,
) -> list[list[np.ndarray]]:
    """Predictions by percentile and fold."""
    predicted: list[list[np.ndarray]] = []
    low_rank = min(len(fold.split.training) for fold, _ in folds) // 2
    for term in _terms(subjects, dosages, weighting, low_rank):
        if term is None:
            predicted.append(predicted[-1])
            continue
        warm = WarmStart()
        predicted.append(
            [
                fold.split.predict(
                    refitter.fit_with(term, warm), [*fold.split.training.terms, term]
                )
                for fold, refitter in folds
            ]
        )
    return predicted


def _terms(
    subjects: Subjects, dosages: np.ndarray, weighting: Weighting, low_rank: int
) -> Iterator[Term | None]:
    """The weighted term at each percentile; None where ties leave it as it was."""
    weights, count = weighting.weights, 0
    for kernel, rows in weighted_kernels(dosages, weights, weighting.percentiles):
        if len(rows) == count:
            yield None
            continue
        count, factor = len(rows), None
        if count <= min(low_rank, subjects.genotyped):
            factor = subjects.dosages(
                scaled_dosages(dosages, weights / weights[rows].sum(), rows)
            ).T
        elif subjects.genotyped <= low_rank:  # many hybrids of few parents
            values, vectors = np.linalg.eigh(kernel)
            factor = subjects.dosages((vectors * np.sqrt(values.clip(0))).T).T
        yield Term("weighted", subjects.expand(kernel), factor=factor)
