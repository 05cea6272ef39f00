"""What `kinship` shows of a population."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from picnc_r.breeding.population import Population
from picnc_r.breeding.structure import principal_components
from picnc_r.errors import PicncError
from picnc_r.report.page import Section

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def kinship_sections(population: Population, spectrum: pd.DataFrame) -> list[Section]:
    matrix = population.additive.matrix

    def overview(figure: "Figure") -> None:
        structure, frequencies = figure.subplots(1, 2)
        frequencies.bar(spectrum["maf"], spectrum["markers"], width=0.023)
        frequencies.set(xlabel="Minor allele frequency", ylabel="Markers kept")
        try:
            with threadpool_limits(1):
                components = principal_components(matrix, 2)
        except PicncError:
            structure.remove()  # everyone lies on one line
            return
        first, second = components.shares
        structure.scatter(*components.scores.T, s=9, alpha=0.6, rasterized=len(matrix) > 2000)
        structure.set(xlabel=f"PC1 ({first:.1%})", ylabel=f"PC2 ({second:.1%})")

    return [
        Section(
            "Structure and markers",
            "Each point is an individual; clusters are families or subpopulations.",
            overview,
        ),
        Section(
            "Closest pairs",
            "Distance is 0 for identical genotypes and about 1 for a typical pair. A value near 0 "
            "may be a duplicated sample.",
            table=_closest_pairs(matrix, population.ids),
        ),
    ]


def _closest_pairs(matrix: np.ndarray, ids: pd.Index) -> pd.DataFrame:
    own = matrix.diagonal()
    distances = own[:, None] / 2 + own / 2 - matrix
    typical = distances.mean()
    distances[np.tri(len(own), dtype=bool)] = np.inf
    first = np.argsort(distances.min(axis=1), kind="stable")[: min(10, len(own) - 1)]
    second = distances[first].argmin(axis=1)
    apart = (distances[first, second] / typical).clip(0).round(4)
    return pd.DataFrame({"individual": ids[first], "closest": ids[second], "distance": apart})
