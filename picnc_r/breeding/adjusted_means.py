"""One environment's eBLUEs: y = genotype + design factors, all fixed and summing to zero."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from picnc_r.errors import PicncError, first_few


@dataclass(frozen=True, eq=False)
class AdjustedMeans:
    table: pd.DataFrame  # id, blue, se, n_plots
    freedom: int
    residual_variance: float


def adjusted_means(
    ids: np.ndarray, design: pd.DataFrame, y: np.ndarray, where: str
) -> AdjustedMeans:
    """Genotypes are absorbed, so the system is only as large as the design."""
    genotype, names = pd.factorize(ids, sort=True)
    plots, contrasts = np.bincount(genotype), [np.empty((len(y), 0))]
    for name, levels in _finest(design).items():
        level, labels = pd.factorize(levels, sort=True)
        _require_connected(genotype, level, labels, f"{where}, the levels of {name!r}")
        contrasts.append(np.r_[np.eye(len(labels) - 1), -np.ones((1, len(labels) - 1))][level])
    columns = np.column_stack([y, *contrasts])
    means = (coo_array((np.ones(len(y)), (genotype, np.arange(len(y))))) @ columns) / plots[:, None]
    within = columns - means[genotype]
    values, vectors = np.linalg.eigh(within[:, 1:].T @ within[:, 1:])
    informed = values > 1e-10 * values.max(initial=1)
    if np.abs(means[:, 1:] @ vectors[:, ~informed]).max(initial=0) > 1e-7:
        raise PicncError(
            f"{where}, the factors {first_few(design.columns)} are confounded with one another or "
            "with the genotypes. Drop one from --design, or nest it, as in rep:block."
        )
    root = vectors[:, informed] / np.sqrt(values[informed])
    effects = root @ (root.T @ (within[:, 1:].T @ within[:, 0]))
    errors, freedom = within[:, 0] - within[:, 1:] @ effects, len(y) - len(names) - informed.sum()
    variance = errors @ errors / freedom if freedom else np.nan
    table = {
        "id": names,
        "blue": means[:, 0] - means[:, 1:] @ effects,
        "se": np.sqrt(variance * (1 / plots + ((means[:, 1:] @ root) ** 2).sum(axis=1))),
        "n_plots": plots,
    }
    return AdjustedMeans(pd.DataFrame(table), int(freedom), float(variance))


def _finest(design: pd.DataFrame) -> pd.DataFrame:
    """Blocks within replicates already hold the replicates' effects."""
    for name in list(design):
        others = (design[[other, name]] for other in design if other != name)
        if any(pair.drop_duplicates().iloc[:, 0].is_unique for pair in others):
            design = design.drop(columns=name)
    return design


def _require_connected(
    genotype: np.ndarray, level: np.ndarray, labels: pd.Index, what: str
) -> None:
    size = len(labels) + genotype.max() + 1
    links = coo_array((np.ones(len(level)), (level, genotype + len(labels))), (size, size))
    count, group = connected_components(links, directed=False)
    if count > 1:
        groups = (first_few(labels[group[: len(labels)] == k], 4) for k in range(min(count, 5)))
        raise PicncError(
            f"{what} fall into {count} groups with no genotype in common: "
            f"{' | '.join(groups)}{' | ...' * (count > 5)}. Their genotypes cannot be compared. "
            "Include the checks that link them, or drop that factor from --design."
        )


def fences(values: np.ndarray) -> tuple[float, float]:
    """Tukey's: 1.5 interquartile ranges beyond the quartiles."""
    lower, upper = np.quantile(values, [0.25, 0.75])
    return lower - 1.5 * (upper - lower), upper + 1.5 * (upper - lower)
