"""The R engine for kinships: AGHmatrix, a block of markers at a time."""

import numpy as np

from picnc_r.engines.kinship.subjects import Subjects
from picnc_r.running import journal
from picnc_r.running.tasks import slices
from r_bridge import aghmatrix

_R_SECONDS_A_CALL = 2.5e-7


class AghmatrixSums:
    def __init__(self, subjects: Subjects, dominance: bool) -> None:
        self._subjects = subjects
        methods = ("VanRaden", "Vitezica")[: 1 + dominance]
        self._sums = {method: np.zeros((len(subjects), len(subjects))) for method in methods}
        self._markers = self._whole_markers = 0

    def seconds_a_marker(self) -> float:
        return _R_SECONDS_A_CALL * len(self._subjects) * len(self._sums)

    def add(self, dosages: np.ndarray, p: np.ndarray, unknown: np.ndarray | None) -> None:
        step = max(256, 8_000_000 // len(self._subjects))
        for rows in slices(len(p), step):
            calls = self._subjects.dosages(dosages[rows].astype(np.float64))
            heterozygosity = None
            if "Vitezica" in self._sums:
                gaps, shift = None if unknown is None else unknown[rows], p[rows, None]
                codes = self._subjects.dominance_codes(dosages[rows], p[rows], gaps)
                heterozygosity = (codes - calls * (2 * shift - 1) + 2 * shift**2).T
            for method, total in self._sums.items():
                products, whole = aghmatrix.cross_products(calls.T, method, heterozygosity)
                total += products
            self._markers += len(calls)
            self._whole_markers += whole

    def totals(self) -> tuple[np.ndarray, np.ndarray | None]:
        journal.count("markers through AGHmatrix", self._whole_markers)
        if others := self._markers - self._whole_markers:
            journal.note(
                f"  {others:,} markers have expected rather than whole calls, which AGHmatrix "
                "refuses or miscounts; base R added them by the same formula"
            )
        return self._sums["VanRaden"], self._sums.get("Vitezica")
