"""Variance components, and the heritabilities and genetic correlations that are made of them."""

import math
from collections.abc import Sequence
from itertools import permutations

import numpy as np
import pandas as pd

from picnc_r.methods.genomic.kernels import Kernel
from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.mixed.intervals import LIMITS, Intervals
from picnc_r.methods.mixed.model import Term

_VARIANCE, _COVARIANCE = 0, 1


def variance_limits(fit: Fit) -> Intervals:
    """Where markers and `line` both have common factors, either might hold the other's. The slopes
    at the estimate hardly show that, so these limits allow for it."""
    return Intervals(fit, _exchanges(fit))


def _exchanges(fit: Fit) -> list[tuple[Term, np.ndarray]]:
    """Each term that has common factors, with each principal axis of another term's."""
    axes = {
        term: np.linalg.svd(term.loadings(own, fit.model.envs).T, full_matrices=False).Vh
        for term, own in fit.each_term()
        if term.factors
    }
    return [(term, each) for term, other in permutations(axes, 2) for each in axes[other]]


def variance_table(
    fit: Fit, envs: Sequence[str] | pd.Index = (), limits: Intervals | None = None
) -> pd.DataFrame:
    """`component variance se at_boundary`, with a row for each variance.

    Common factors have one row, their mean variance. Known errors have their mean too.

    Args:
        fit: Of individuals by environments.
        envs: Their names, if any has a variance of its own.
        limits: The fit's, to add them as `lower upper`.
    """
    model = fit.model
    common = {t.name: variance for t, (variance, _) in _moments(fit).items() if t and t.factors}
    rows = [(name, own[0], _error(fit, own[1:]), False) for name, own in common.items()]
    rows += fit.components(envs)
    if model.residual == "known":
        rows.append(("residual", model.residual_scale.mean(), np.nan, False))
    table = pd.DataFrame(rows, columns=["component", "variance", "se", "at_boundary"])
    if not limits:
        return table
    ends = np.c_[limits.of_variances(_in_whole(fit, list(common.values()))), limits.of_parameters()]
    ends[:, np.flatnonzero(table["component"].isin(_chosen(fit)))] = np.nan
    return table.join(pd.DataFrame(ends.T, columns=LIMITS))


def _chosen(fit: Fit) -> list[str]:
    """The terms that these very records picked, so that no limits of theirs are valid."""
    return [t.name for t in fit.model.terms if Kernel.kinds.get(t.source, Kernel).is_chosen]


def heritability_table(fit: Fit, limits: Intervals | None = None) -> pd.DataFrame:
    """`parameter value se scaled scaled_se`: shares of one record's variance (Falconer and Mackay
    1996) and correlations between environments, with errors by the delta method. With the fit's
    `limits`, `lower upper` are those of `scaled`.

    `h2`, `d2` and `H2` are the additive, dominance and whole genetic shares within an environment.
    `H2_main` is the share that holds across environments. `value` is the plain ratio of the
    components. `scaled` first multiplies each by the size of its kernel, which makes it a share of
    the variance among these individuals.
    """
    terms, moments = fit.model.terms, np.array(list(_moments(fit).values()))
    kinds = [Kernel.kinds.get(term.source, Kernel) for term in terms]
    sizes = [kind.size(term.structure) for kind, term in zip(kinds, terms, strict=True)]
    source = np.array([*(term.source for term in terms), ""])
    share = np.array([*(kind.share or "" for kind in kinds), ""])
    everything, genetic = np.ones(len(source), bool), source != ""
    # Each ratio: the terms on top, which of their moments it takes, and the terms below.
    ratios = {name: (share == name, _VARIANCE, everything) for name in ("h2", "d2")}
    if (genetic & (share != "h2")).any():
        ratios["H2"] = (genetic, _VARIANCE, everything)
    if interacting := dict.fromkeys(term.source for term in terms if term.within_env):
        for name in interacting:
            ratios[f"correlation:{name}"] = (source == name, _COVARIANCE, source == name)
        ratios["correlation:genetic"] = (genetic, _COVARIANCE, genetic)
    if interacting or any(term.factors for term in terms):
        ratios["H2_main"] = (genetic, _COVARIANCE, everything)
    scaled = moments * np.array([*sizes, 1])[:, None, None]
    rows, tops, bottoms, lowest = [], [], [], []
    for name, (top, kind, bottom) in ratios.items():
        if top.any():
            tops.append(top @ scaled[:, kind])
            bottoms.append(bottom @ scaled[:, _VARIANCE])
            plain = _ratio(fit, top @ moments[:, kind], bottom @ moments[:, _VARIANCE])
            rows.append((name, *plain, *_ratio(fit, tops[-1], bottoms[-1])))
            is_signed = kind == _COVARIANCE and any(term.factors for term in terms)
            lowest.append(-1.0 if is_signed or tops[-1][0] < 0 else 0.0)
    table = pd.DataFrame(rows, columns=["parameter", "value", "se", "scaled", "scaled_se"])
    if limits:
        ends = limits.of_ratios(_in_whole(fit, tops), _in_whole(fit, bottoms), np.array(lowest))
        table[LIMITS] = ends.T
    return table


def _in_whole(fit: Fit, sums: Sequence[np.ndarray]) -> np.ndarray:
    size = 1 + len(fit.theta)
    rows = np.array(sums) if sums else np.empty((0, size))
    return np.c_[rows[:, 0], rows[:, 1:size] @ fit.in_whole, rows[:, size:]]


def _moments(fit: Fit) -> dict[Term | None, np.ndarray]:
    """For each term, and the residual: the mean variance in an environment and the mean covariance
    between two. Each is a value, its gradient, and then that against the `_exchanges`."""
    model, envs, found, exchanges = fit.model, fit.model.envs, {}, _exchanges(fit)
    for term, span in zip([*model.terms, None], model.spans, strict=True):
        found[term] = moments = np.zeros((2, 1 + len(fit.theta) + len(exchanges)))
        own, gradients = fit.theta[span], moments[:, 1:][:, span]
        if term is not None and term.factors:
            loadings = term.loadings(own, envs)
            others = (loadings.sum(axis=0) - loadings) / (envs - 1)
            gradients[:] = 2 * loadings.T.ravel() / envs, 2 * others.T.ravel() / envs
            moments[:, 0] = gradients @ own / 2
        elif len(own):
            gradients[: 1 if term is None or term.within_env else 2] = 1 / len(own)
            moments[:, 0] = gradients @ own
        else:
            moments[0, 0] = model.residual_scale.mean()
    for k, (term, each) in enumerate(exchanges, 1 + len(fit.theta)):
        found[term][:, k] = np.array([each, (each.sum() - each) / (envs - 1)]) @ each / envs
    return found


def _error(fit: Fit, gradient: np.ndarray) -> float:
    gradient = gradient[: len(fit.theta)]
    return math.sqrt(max(gradient @ np.nan_to_num(fit.covariance) @ gradient, 0))


def _ratio(fit: Fit, top: np.ndarray, bottom: np.ndarray) -> tuple[float, float]:
    if not bottom[0]:
        return np.nan, np.nan
    ratio = float(top[0] / bottom[0])
    error = _error(fit, (top - ratio * bottom)[1:] / bottom[0])
    return ratio, error if error > 1e-6 else np.nan
