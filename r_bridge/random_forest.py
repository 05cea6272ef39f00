"""Bagging and random forests from randomForest."""

import numpy as np
import pandas as pd

from r_bridge import session


def predict(
    markers: np.ndarray, y: np.ndarray, factors: pd.DataFrame, bagging: bool, trees: int, seed: int
) -> np.ndarray:
    """Predictions for every row, from the rows where `y` is not NaN."""
    data = {"markers": markers, "y": y, "factors": factors}
    reply = session.call("picnc_random_forest", **data, bagging=bagging, trees=trees, seed=seed)
    return reply.value["predicted"]
