"""The accuracy of hidden records' predictions within environments, with its standard error."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from picnc_r.core import log
from picnc_r.core.errors import PicncError

FEWEST_CONTRASTS = 4  # hidden records beyond one a fold, for a correlation
_MEAN = "mean"

# From some rows of the hidden records: their values and predictions, as rows by columns.
Values = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def accuracy_tables(
    hidden: pd.DataFrame,
    models: Sequence[str],
    *,
    within_folds: bool = True,
    simulated: Callable[[str], Values] | None = None,
) -> dict[str, pd.DataFrame]:
    """The tables `accuracy`, `mean_accuracy` and, for several models, `differences`.

    Accuracy is Pearson's r over a repeat's hidden records in one environment, averaged over the
    repeats. Repeats reuse the same genotypes, so its error comes from each genotype's influence.
    That takes the genotypes as independent, which relatives that predict each other are not. So it
    is multiplied by the factor by which it falls short of the true spread in simulated trials, and
    is at least that spread.

    Args:
        hidden: A row for each hidden record, with the columns `scheme repeat fold id env
            observed`, and one of predictions for each model. Rows of one genotype share an `id`.
        models: Those columns.
        within_folds: Whether to take differences from each fold's mean. An environment's fitted
            mean falls when high records are hidden, which otherwise biases r downwards.
        simulated: For a scheme, the same rows in many trials like this one, a column for each.
    """
    observed, predicted = hidden[["observed"]].to_numpy(), hidden[list(models)].to_numpy()
    pairs, each = list(itertools.combinations(range(len(models)), 2)), np.eye(len(models))
    contrasts = np.array([*each, *(each[a] - each[b] for a, b in pairs)]).T
    by_env, means, differences = [], [], []
    numbered = hidden.reset_index(drop=True).assign(id=pd.factorize(hidden["id"], sort=True)[0])
    for scheme, rows in numbered.groupby("scheme", sort=False):
        scores = list(_scores(rows, lambda at: (observed[at], predicted[at]), within_folds))
        if not scores:
            raise PicncError(
                f"{scheme} hides too few records together in any environment to measure accuracy. "
                "Give fewer ``folds``, or use cv1."
            )
        counts = rows.groupby("env").size() / rows["repeat"].nunique()
        if small := len(counts) - len(scores):
            log.note(f"{scheme}: {small} environments are too small to score")
        envs = [env for env, *_ in scores]
        r, variances = _with_mean((e, r @ contrasts, moved @ contrasts) for e, r, moved in scores)
        if simulated:
            again = _scores(rows[rows["env"].isin(envs)], simulated(str(scheme)), within_folds)
            variances = _widened(variances, len(models), *_with_mean(again))
        se = np.sqrt(variances)
        for k, model in enumerate(models):
            by_env += [
                (scheme, model, e, r[j, k], se[j, k], counts[e]) for j, e in enumerate(envs, 1)
            ]
            means.append((scheme, model, r[0, k], se[0, k], len(envs)))
        for j, env in enumerate([_MEAN, *envs]):
            for k, (a, b) in enumerate(pairs, len(models)):
                interval = r[j, k] - 1.96 * se[j, k], r[j, k] + 1.96 * se[j, k]
                differences.append(
                    (scheme, models[a], models[b], env, r[j, k], se[j, k], *interval)
                )
    tables = {
        "accuracy": pd.DataFrame(by_env, columns=["scheme", "model", "env", "r", "se", "n"]),
        "mean_accuracy": pd.DataFrame(
            means, columns=["scheme", "model", "r", "se", "environments"]
        ),
    }
    if differences:
        compared = ["scheme", "model", "versus", "env", "difference", "se", "low", "high"]
        tables["differences"] = pd.DataFrame(differences, columns=compared)
    return tables


_Score = tuple[Any, np.ndarray, np.ndarray]  # an environment, its r, and genotypes by those


def _scores(rows: pd.DataFrame, values: Values, within_folds: bool) -> Iterator[_Score]:
    """For each environment that can be scored: r, and each genotype's influence on it."""
    from scipy.sparse import csr_array

    genotype, repeat, at = (np.asarray(each) for each in (rows["id"], rows["repeat"], rows.index))
    fold = rows["fold"].to_numpy() if within_folds else np.zeros(len(rows), int)
    for env, own in sorted(rows.groupby("env").indices.items()):
        found, own = [], np.asarray(own)
        for part in (own[repeat[own] == number] for number in np.unique(repeat[own])):
            part = part[np.bincount(fold[part])[fold[part]] > 1]
            if len(part) - len(set(fold[part])) < FEWEST_CONTRASTS:
                continue
            a, b = (_standardised(side, fold[part]) for side in values(at[part]))
            if a.any():
                r = (a * b).sum(axis=0)
                found.append((r, part, a * b - r * (a * a + b * b) / 2))
        if found:
            correlations, parts, influences = zip(*found, strict=True)
            who = genotype[np.concatenate(parts)]
            entries = np.full(len(who), 1 / len(found)), (who, np.arange(len(who)))
            totals = csr_array(entries, (genotype.max() + 1, len(who))) @ np.vstack(influences)
            yield env, np.mean(correlations, axis=0), totals


def _standardised(columns: np.ndarray, fold: np.ndarray) -> np.ndarray:
    """Centred in each fold, and of length 1 unless they are then all zero."""
    _, first, fold = np.unique(fold, return_index=True, return_inverse=True)
    shifted = columns - columns[first[fold]]  # keeps exact ties
    members = fold == np.arange(len(first))[:, None]
    centred = shifted - (members / members.sum(axis=1, keepdims=True) @ shifted)[fold]
    lengths = np.linalg.norm(centred, axis=0)
    return np.asarray(centred / np.where(lengths > 0, lengths, 1))


def _with_mean(scores: Iterator[_Score]) -> tuple[np.ndarray, np.ndarray]:
    """Rows of r and of its variance: first of the mean over environments, and then of each."""
    correlations, variances, total = [], [], np.zeros(())
    for _, r, influences in scores:
        correlations.append(r)
        variances.append((influences**2).sum(axis=0))
        total = total + influences
    of_mean = ((total / len(variances)) ** 2).sum(axis=0)
    return np.array([np.mean(correlations, axis=0), *correlations]), np.array([of_mean, *variances])


def _widened(variances: np.ndarray, models: int, r: np.ndarray, claimed: np.ndarray) -> np.ndarray:
    """The variances of so many models' accuracies and then of their differences, given r and its
    claimed variance in simulated trials."""
    spread, usual = r.var(axis=1, ddof=1)[:, None], claimed.mean(axis=1)[:, None]
    found = variances * np.divide(spread, usual, out=np.ones_like(spread), where=usual > 0)
    found[:, :models] = np.maximum(found[:, :models], spread)
    # The errors of the models' own parameters move r in the second order, by about its variance.
    # That is all that parts two models which are nearly the same.
    found[:, models:] += spread[0] ** 2
    return np.asarray(found)
