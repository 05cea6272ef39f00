"""Hybrids as rows of their parents' profiles: the mother's features, then the father's.

The matrix of those rows is never built. Its rows repeat a few profiles, so one decomposition
of those profiles gives exact coordinates for every model, whatever the number of features.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from picnc_r.diallel.data import Diallel
from picnc_r.errors import PicncError

SIDES = ("maternal", "paternal")


@dataclass(frozen=True, eq=False)
class Parents:
    names: pd.Index  # every genotype that is or could become a parent, and has a profile
    features: pd.Index
    profiles: np.ndarray  # scaled; each parent's replicates in turn, or its mean
    copies: np.ndarray  # rows of `profiles` that each parent has
    coordinates: tuple[np.ndarray, ...]  # by side: profiles @ axes.T
    axes: tuple[np.ndarray, ...]  # by side: orthonormal rows that span its parents' differences

    @property
    def width(self) -> int:
        return 2 * len(self.features)

    @property
    def columns(self) -> pd.DataFrame:
        sides = np.repeat(SIDES, len(self.features))
        return pd.DataFrame({"feature": np.tile(self.features, 2), "side": sides})

    def of(self, crosses: pd.DataFrame) -> np.ndarray:
        """Mothers and fathers as positions in `names`, 2 by crosses; -1 if without a profile."""
        return np.stack([self.names.get_indexer(crosses[side]) for side in ("mother", "father")])

    def paired(
        self, parents: np.ndarray, hybrids: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """A maternal and a paternal profile for each row, whose hybrids are in rising order.

        A hybrid's rows go through a parent's replicates in random order before any is reused.
        """
        copies = self.copies[parents]
        keys = rng.random((*parents.shape, self.copies.max()))
        keys[np.arange(keys.shape[2]) >= copies[:, :, None]] = np.inf
        turn = (np.arange(len(hybrids)) - np.searchsorted(hybrids, hybrids)) % copies[:, hybrids]
        first = (np.cumsum(self.copies) - self.copies)[parents[:, hybrids]]
        return first + keys.argsort(axis=2)[[[0], [1]], hybrids, turn]

    def matrix(self, pairs: np.ndarray) -> np.ndarray:
        return np.hstack(list(self.profiles[pairs]))

    def reduced(self, pairs: np.ndarray) -> np.ndarray:
        """Rows with the same distances between them as `matrix` has, in few columns."""
        return np.hstack([c[rows] for c, rows in zip(self.coordinates, pairs, strict=True)])

    def expanded(self, weights: np.ndarray) -> np.ndarray:
        """Weights on the columns of `reduced`, as weights on the features."""
        maternal, paternal = np.split(weights, [len(self.axes[0])], axis=1)
        return np.hstack([maternal @ self.axes[0], paternal @ self.axes[1]])


def parental_profiles(diallel: Diallel, replicates: bool) -> Parents:
    hybrids = diallel.samples[diallel.samples["is_hybrid"]]
    samples = diallel.profiled
    crossed = samples["genotype"].isin({*hybrids["mother"], *hybrids["father"]})
    samples = samples[crossed | ~samples["is_hybrid"]]
    levels, genotype = diallel.profiles.loc[samples.index], samples["genotype"]
    # Lines that are only candidates do not set the scale, so adding one changes no other result.
    basis = levels[crossed[samples.index]].to_numpy()
    varies = np.fmax.reduce(basis) - np.fmin.reduce(basis) > 1e-9
    if not varies.any():
        raise PicncError("No feature of --profiles varies among the parents of the hybrids.")
    scaled = (levels.loc[:, varies] - np.nanmean(basis[:, varies], axis=0)) / np.nanstd(
        basis[:, varies], axis=0, ddof=1
    )
    means = scaled.groupby(genotype, sort=False).mean()
    own_means = means.loc[genotype].to_numpy()
    filled = np.where(scaled.isna(), own_means, scaled) if replicates else means.to_numpy()
    profiles, owner = np.nan_to_num(filled), genotype if replicates else means.index
    axes = tuple(_span(profiles[owner.isin(set(hybrids[side]))]) for side in ("mother", "father"))
    copies = np.bincount(means.index.get_indexer(owner))
    coordinates = tuple(profiles @ side.T for side in axes)
    return Parents(means.index, means.columns, profiles, copies, coordinates, axes)


def _span(profiles: np.ndarray) -> np.ndarray:
    _, lengths, axes = np.linalg.svd(profiles - profiles.mean(axis=0), full_matrices=False)
    return axes[lengths > 1e-8]


@dataclass(frozen=True, eq=False)
class Labelled:
    """Hybrids whose inheritance classes are known, as rows to learn from."""

    parents: Parents
    names: pd.Index
    crosses: np.ndarray  # as `Parents.of` gives
    hybrid_of_row: np.ndarray
    labels: np.ndarray  # features by hybrids

    @property
    def has_replicates(self) -> bool:
        return len(self.hybrid_of_row) > len(self.names)

    def pairs(self, rng: np.random.Generator) -> np.ndarray:
        return self.parents.paired(self.crosses, self.hybrid_of_row, rng)


def labelled_hybrids(diallel: Diallel, labels: pd.DataFrame, replicates: bool) -> Labelled:
    """One row a hybrid, so that no split can part its replicates; or one a sample, as published."""
    parents = parental_profiles(diallel, replicates)
    samples = diallel.profiled[diallel.profiled["genotype"].isin(labels.columns)]
    crosses = samples.drop_duplicates("genotype")
    rows = labels.columns.get_indexer((samples if replicates else crosses)["genotype"])
    return Labelled(parents, labels.columns, parents.of(crosses), rows, labels.to_numpy())
