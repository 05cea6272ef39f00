"""One environment's eBLUEs: y = genotype + design factors, all fixed and summing to zero."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from picnc_r.errors import PicncError, first_few
from picnc_r.stats.two_way import ROUNDING, GroupMeans


class DesignError(PicncError):
    """In one environment, the design's effects cannot be told from the genotypes'."""


@dataclass(frozen=True, eq=False)
class AdjustedMeans:
    table: pd.DataFrame  # id, blue, se, n_plots
    freedom: int
    residual_variance: float


def adjusted_means(
    ids: np.ndarray, design: pd.DataFrame, y: np.ndarray, where: str
) -> AdjustedMeans:
    genotype, names = pd.factorize(ids, sort=True)
    contrasts = [np.empty((len(y), 0))]
    for name, levels in _finest(design).items():
        level, labels = pd.factorize(levels, sort=True)
        _require_connected(genotype, level, labels, f"{where}, the levels of {name!r}")
        contrasts.append(np.r_[np.eye(len(labels) - 1), -np.ones((1, len(labels) - 1))][level])
    fit = GroupMeans(y, genotype, np.hstack(contrasts))
    if not np.allclose(fit.unknown_shifts, 0, atol=ROUNDING):
        raise DesignError(
            f"{where}, the factors {first_few(design.columns)} are confounded with one another or "
            "with the genotypes. Drop one from --design, or nest it, as in rep:block."
        )
    se = np.sqrt(fit.variance * fit.unscaled_variances(fit.picker(slice(None))))
    table = pd.DataFrame({"id": names, "blue": fit.means, "se": se, "n_plots": fit.counts})
    return AdjustedMeans(table, fit.df, float(fit.variance))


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
        raise DesignError(
            f"{what} fall into {count} groups with no genotype in common: "
            f"{' | '.join(groups)}{' | ...' * (count > 5)}. Their genotypes cannot be compared. "
            "Include the checks that link them, or drop that factor from --design."
        )
