"""The choices in which the best-supported analysis of trials and the published one differ."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from picnc_r.core import log
from picnc_r.methods.mixed.engines import RemlEngine
from picnc_r.methods.trials.field import Spatial
from picnc_r.methods.trials.field_fit import FieldFit
from picnc_r.methods.trials.outliers import screen_by_quartiles, screen_by_residuals
from picnc_r.methods.trials.plots import Plots

Screen = Callable[[Plots, Spatial, RemlEngine, bool], tuple[pd.DataFrame, FieldFit]]


@dataclass(frozen=True, kw_only=True)
class TrialProtocol:
    # One environment.
    screen: Screen = screen_by_residuals
    outlier_rule: str = (
        "Plots that the rest of the trial contradicts. The others lead one to expect a value "
        "between low and high, and 'residual' is the miss in standard deviations. "
        "``drop_outliers=True`` leaves them out, unless a plot is its genotype's only one: that "
        "may be a slip or a winner."
    )
    drop_outliers: bool = False
    whole_errors: bool = False  # repeatability counts the error that all BLUEs share
    design: tuple[str, ...] = ()  # the fixed factors that it expects to be named
    # Several environments.
    complete: bool = False  # only genotypes with a record in every environment are kept
    qc: Literal["missing", "inbred"] = "missing"
    dominance: bool = False
    line: bool = True  # a genotype has an effect of its own, beside its relatives'
    seasons: bool = True  # locations and years are terms of the mixed model
    known_errors: bool = True  # standard errors give the error variances, not just weights
    levels_errors: bool = True  # an environment that hardly varies has the others' errors
    negative_covariance: bool = False  # between environments
    by_pool: bool = True  # parents are crossed between their pools, and measured within them
    insists_on_r: bool = False  # however long its packages take
    # Validation.
    stratified: bool = False  # folds share the types of cross evenly
    within_folds: bool = True  # accuracy is of differences from each fold's mean
    models: tuple[str, ...] = ()  # that it compares


# Barreto and others (2024), doi:10.1038/s41598-024-51792-3.
PAPER = TrialProtocol(
    screen=screen_by_quartiles,
    outlier_rule="Plots beyond 1.5 interquartile ranges of their environment, which is the trial "
    "paper's rule. An outstanding genotype can land here too.",
    drop_outliers=True,
    whole_errors=True,
    design=("replicates", "sets"),
    complete=True,
    qc="inbred",
    dominance=True,
    line=False,
    seasons=False,
    known_errors=False,
    levels_errors=False,
    negative_covariance=True,
    by_pool=False,
    insists_on_r=True,
    stratified=True,
    within_folds=False,
    models=("gblup", "additive", "bagging", "random-forest", "boosting"),
)
PROTOCOLS = {"default": TrialProtocol(), "paper": PAPER}
_FEWEST_COMPLETE = 10


def complete_genotypes(
    ids: np.ndarray, envs: np.ndarray, traits: Mapping[str, np.ndarray]
) -> np.ndarray:
    """Which rows to keep, so that each tested genotype has every trait in every environment that
    measured it. If hardly any has, all are kept, with a warning.

    Args:
        ids: Each row's genotype.
        envs: Each row's environment.
        traits: The values of each, with NaN where a row has none.
    """
    measured = [np.isfinite(y) for y in traits.values()]
    tested = complete = set(ids[np.any(measured, axis=0)])
    for rows in measured:
        counts = pd.Series(envs[rows]).groupby(ids[rows]).nunique()
        complete = complete & set(counts.index[counts == len(set(envs[rows]))])
    if complete != tested and len(complete) < _FEWEST_COMPLETE:
        log.warn(
            f"Only {len(complete)} genotypes are in every environment, so all are kept, whereas "
            "the paper keeps only those"
        )
        complete = tested
    elif lost := len(tested - complete):
        log.note(
            f"Left out {lost:,} genotypes that lack an environment; ``complete=False`` keeps them"
        )
    return ~pd.Index(ids).isin(tested - complete)
