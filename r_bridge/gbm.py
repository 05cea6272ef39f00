"""Boosted trees from gbm."""

import numpy as np
import pandas as pd

from r_bridge import session


def predict(
    markers: np.ndarray, y: np.ndarray, factors: pd.DataFrame, trees: int, seed: int
) -> np.ndarray:
    """Predictions for every row, from the rows where `y` is not NaN."""
    data = {"markers": markers, "y": y, "factors": factors}
    return session.call("picnc_boosting", **data, trees=trees, seed=seed).value["predicted"]
