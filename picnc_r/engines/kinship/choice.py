"""What a kinship engine offers, and the choice of one."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from picnc_r.engines.choice import uses_r
from picnc_r.engines.kinship.aghmatrix import AghmatrixSums
from picnc_r.engines.kinship.fast import FastSums
from picnc_r.engines.kinship.subjects import Subjects
from picnc_r.running.options import Engine


class KinshipSums(Protocol):
    """The numerators of the two matrices, with the subjects' own allele frequencies."""

    def seconds_a_marker(self) -> float: ...

    def add(self, dosages: np.ndarray, p: np.ndarray, unknown: np.ndarray | None) -> None:
        """Take in complete dosages, markers by genotyped individuals."""

    def totals(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Additive and dominance cross-products of the subjects."""


KinshipEngine = Callable[[Subjects, bool], KinshipSums]  # the flag asks for dominance too


def kinship_engine(engine: Engine) -> KinshipEngine:
    return AghmatrixSums if uses_r("kinship", "AGHmatrix", engine) else FastSums
