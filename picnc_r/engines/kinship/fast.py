"""The fast kinship engine: cross-products by counting bits, or by BLAS."""

import numpy as np
from scipy.linalg.blas import dsyrk

from picnc_r.engines.kinship.bit_products import add_call_products
from picnc_r.engines.kinship.subjects import Subjects, weighted_means
from picnc_r.running.tasks import slices


class CentredProducts:
    """Cross-products of the genotyped individuals' dosages, less twice the frequencies."""

    def __init__(self, subjects: Subjects) -> None:
        self._shares = subjects.shares
        self._lower = np.zeros((subjects.genotyped, subjects.genotyped))

    def add(self, dosages: np.ndarray) -> None:
        if not add_call_products(dosages, self._lower):
            add_products(dosages.astype(np.float64) - 1, self._lower)

    def total(self) -> np.ndarray:
        # Centring each marker on a weighted mean is the same as centring the matrix twice.
        products = symmetric(self._lower)
        means = weighted_means(products, self._shares)
        products -= means[:, None] + means - means @ self._shares
        return products


def add_products(codes: np.ndarray, lower: np.ndarray) -> None:
    """Add codes' codes to the lower triangle of a C-ordered matrix, in place."""
    if len(codes):
        dsyrk(1.0, np.ascontiguousarray(codes).T, 1.0, lower.T, overwrite_c=True)


def symmetric(lower: np.ndarray) -> np.ndarray:
    whole = lower + lower.T
    np.fill_diagonal(whole, lower.diagonal())
    return whole


class FastSums:
    def __init__(self, subjects: Subjects, dominance: bool) -> None:
        self._subjects, self._additive = subjects, CentredProducts(subjects)
        self._dominance = np.zeros((len(subjects), len(subjects))) if dominance else None

    def seconds_a_marker(self) -> float:
        size = self._subjects.genotyped
        dominance = 0 if self._dominance is None else 2.5e-11 * self._dominance.size
        return 4e-9 * size + 2e-12 * size**2 + dominance

    def add(self, dosages: np.ndarray, p: np.ndarray, unknown: np.ndarray | None) -> None:
        self._additive.add(dosages)
        if self._dominance is not None:
            step = max(256, 2_000_000 // len(self._subjects))
            for rows in slices(len(p), step):
                gaps = None if unknown is None else unknown[rows]
                codes = self._subjects.dominance_codes(dosages[rows], p[rows], gaps)
                add_products(codes, self._dominance)

    def totals(self) -> tuple[np.ndarray, np.ndarray | None]:
        dominance = None if self._dominance is None else symmetric(self._dominance)
        return self._subjects.expand(self._additive.total()), dominance
