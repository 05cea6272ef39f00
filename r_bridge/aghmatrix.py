"""Genomic relationship matrices from AGHmatrix."""

import numpy as np

from r_bridge import session


def cross_products(
    dosages: np.ndarray, method: str, heterozygosity: np.ndarray | None
) -> tuple[np.ndarray, int]:
    """The numerator of a matrix for individuals by markers, and the markers AGHmatrix took."""
    arguments = {"heterozygosity": heterozygosity if method == "Vitezica" else None}
    value = session.call("kinship_sums", dosages=dosages, method=method, **arguments).value
    return value["products"], int(value["whole_markers"][0])
