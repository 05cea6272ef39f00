"""Genetic values over environments with their reliabilities, for subjects and for new crosses."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from picnc_r.breeding.analyses import Analysis
from picnc_r.breeding.structure import Components
from picnc_r.engines.reml.blocks import Blocks
from picnc_r.engines.reml.model import Fit
from picnc_r.engines.reml.optimiser import Projection

KernelRows = Mapping[str, tuple[np.ndarray, np.ndarray]]  # by term: against the subjects, and own


class Merit:
    """Predicts the main genetic effects, as differences from the subjects' mean."""

    def __init__(self, analysis: Analysis, fit: Fit, components: Components) -> None:
        model, blocks = analysis.model, Blocks(analysis.model)
        self._analysis, self._effects, self._components = analysis, fit.effects, components
        self._tested = np.unique(model.individual)
        self._py = blocks.sums(fit.py[:, None])[:, 0]
        projection = Projection(blocks, fit.variances)
        self._precision = blocks.sums(
            projection.times(np.eye(len(self._tested))[blocks.individual])
        )
        terms = zip(model.terms, fit.variances, strict=False)
        self._terms = [(t, v, t.kernel.mean(axis=0)) for t, v in terms if not t.within_env]
        self._mean = analysis.env_means(fit.effects).mean()
        self._mean += sum(v * means[self._tested] @ self._py for _, v, means in self._terms)

    def of_subjects(self) -> pd.DataFrame:
        rows = {term.name: (term.kernel, term.kernel.diagonal()) for term, *_ in self._terms}
        return self.of(rows, self._components.scores)

    def of(self, kernels: KernelRows, components: np.ndarray) -> pd.DataFrame:
        """Reliability is the squared correlation expected between the prediction and the truth."""
        shared, variance = np.zeros((len(components), len(self._tested))), np.zeros(len(components))
        for term, size, means in self._terms:
            if size and term.name in kernels:
                rows, own = kernels[term.name]
                shared += size * (rows.take(self._tested, axis=1) - means[self._tested])
                variance += size * (own - 2 * rows.mean(axis=1) + means.mean())
        value = shared @ self._py
        explained = np.einsum("ij,ij->i", shared @ self._precision, shared)
        reliability = np.divide(explained, variance, out=0 * variance, where=variance > 0).clip(
            0, 1
        )
        structure = self._analysis.structure_part(self._effects, components)
        return pd.DataFrame(
            {
                "predicted": self._mean + structure + value,
                "genetic_value": value,
                "se": np.sqrt((variance - explained).clip(0)),
                "reliability": reliability,
            }
        )
