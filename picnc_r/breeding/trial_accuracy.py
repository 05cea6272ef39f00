"""Accuracy within environments, and paired differences between models, with bootstrap errors."""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from picnc_r.errors import PicncError
from picnc_r.running import journal
from picnc_r.running.seeds import generator

FEWEST_CONTRASTS = 4  # hidden records beyond one a fold, for a correlation
_RESAMPLES = 1000
_MEAN = "mean"


def accuracy_tables(
    hidden: pd.DataFrame, models: Sequence[str], seed: int
) -> dict[str, pd.DataFrame]:
    """Repeats reuse the same hybrids, so errors come from resampling hybrids, not from repeats."""
    hidden = _within_folds(hidden, ["observed", *models])
    hybrid, names = pd.factorize(hidden["id"], sort=True)
    weights = generator(seed, "bootstrap").exponential(size=(len(names), 1 + _RESAMPLES))
    weights[:, 0] = 1  # the data as they are
    by_env, means, differences = [], [], []
    for scheme, rows in hidden.assign(hybrid=hybrid).groupby("scheme", sort=False):
        found = {env: _correlations(part, models, weights) for env, part in rows.groupby("env")}
        usable = {env: r for env, r in found.items() if r is not None}
        if not usable:
            raise PicncError(
                f"{scheme} hides too few records together in any environment to measure accuracy. "
                "Give fewer --folds, or use cv1."
            )
        if len(usable) < len(found):
            journal.note(
                f"{scheme}: {len(found) - len(usable)} environments are too small to score"
            )
        counts = rows.groupby("env").size() / rows["repeat"].nunique()
        mean = np.mean(list(usable.values()), axis=0)
        for k, model in enumerate(models):
            by_env += [(scheme, model, e, *_estimate(r[k]), counts[e]) for e, r in usable.items()]
            means.append((scheme, model, *_estimate(mean[k]), len(usable)))
        for env, r in [(_MEAN, mean), *usable.items()]:
            for a, b in itertools.combinations(range(len(models)), 2):
                gain, se = _estimate(r[a] - r[b])
                interval = gain - 1.96 * se, gain + 1.96 * se
                differences.append((scheme, models[a], models[b], env, gain, se, *interval))
    compared = ["scheme", "model", "versus", "env", "difference", "se", "low", "high"]
    tables = {
        "accuracy": pd.DataFrame(by_env, columns=["scheme", "model", "env", "r", "se", "n"]),
        "mean_accuracy": pd.DataFrame(
            means, columns=["scheme", "model", "r", "se", "environments"]
        ),
    }
    return tables | (
        {"differences": pd.DataFrame(differences, columns=compared)} if differences else {}
    )


def _within_folds(hidden: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Values as differences from their fold's mean in their environment.

    An environment's fitted mean falls when high records are hidden, which would bias r downwards.
    """
    cell = hidden.groupby(["scheme", "repeat", "fold", "env"]).ngroup()
    shifted = hidden[columns] - hidden[columns].groupby(cell).transform("first")  # keeps exact ties
    return hidden.assign(**(shifted - shifted.groupby(cell).transform("mean")))


def _estimate(resampled: np.ndarray) -> tuple[float, float]:
    return resampled[0], resampled[1:].std(ddof=1)


def _correlations(
    rows: pd.DataFrame, models: Sequence[str], weights: np.ndarray
) -> np.ndarray | None:
    """Models by resamples: r over each repeat's hidden records, then the mean over repeats."""
    values, hybrid = rows[["observed", *models]].to_numpy(), rows["hybrid"].to_numpy()
    fold, found = rows["fold"].to_numpy(), []
    for repeat in rows.groupby("repeat").indices.values():
        repeat = repeat[np.bincount(fold[repeat])[fold[repeat]] > 1]
        if len(repeat) - len(set(fold[repeat])) < FEWEST_CONTRASTS or not values[repeat, 0].any():
            continue
        centred, shares = values[repeat].T, weights[hybrid[repeat]]
        shares = shares / shares.sum(axis=0)
        means = centred @ shares
        variances = centred**2 @ shares - means**2
        covariances = (centred * centred[0]) @ shares - means * means[0]
        spread = np.sqrt((variances * variances[0]).clip(0))
        found.append(np.divide(covariances, spread, out=0 * spread, where=spread > 0)[1:])
    return np.mean(found, axis=0) if found else None
