"""Principal components of a kinship matrix."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh
from scipy.sparse.linalg import eigsh

from picnc_r.errors import PicncError

_LARGEST_DENSE = 500


@dataclass(frozen=True, eq=False)
class Components:
    scores: np.ndarray  # individuals by components: eigenvectors times the roots of their values
    shares: np.ndarray  # of the total variance
    _loadings: np.ndarray
    _centre: np.ndarray

    def of(self, kernel_rows: np.ndarray) -> np.ndarray:
        """The scores of further individuals, from their kinship with these."""
        return (kernel_rows - self._centre) @ self._loadings


def principal_components(kinship: np.ndarray, count: int) -> Components:
    size, means = len(kinship), kinship.mean(axis=0)
    if not count:
        return Components(np.empty((size, 0)), np.empty(0), np.empty((size, 0)), means)
    centred = kinship - means - means[:, None] + means.mean()
    if size <= _LARGEST_DENSE or count > size / 20:
        values, vectors = eigh(centred, subset_by_index=(max(size - count, 0), size - 1))
    else:
        values, vectors = eigsh(centred, count, which="LA", v0=np.sin(np.arange(size)))
    values, vectors = values[::-1], vectors[:, ::-1]
    if (usable := int((values > 1e-10 * values[0]).sum())) < count:
        raise PicncError(f"--pcs is {count}, but the kinship has only {usable} components.")
    vectors = vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), np.arange(count)])
    roots = np.sqrt(values)
    return Components(vectors * roots, values / centred.trace(), vectors / roots, means)
