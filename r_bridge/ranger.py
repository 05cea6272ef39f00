"""ranger, through R/forest.R."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from r_bridge import session
from r_bridge.convert import RowBlocks


def forest(
    take: Callable[[slice], np.ndarray],
    shape: tuple[int, int],
    y: np.ndarray | pd.Categorical,
    *,
    draws: np.ndarray,
    always_split: int,
    **settings: int,
) -> dict[str, Any]:
    """A tree for each row of `draws` (0-based); the first `always_split` columns always split."""
    return session.call(
        "picnc_forest",
        x=RowBlocks(take, shape, [f"x{column + 1}" for column in range(shape[1])]),
        y=y,
        draws=draws.T + 1,
        always_split=np.arange(1, always_split + 1),
        **settings,
    ).value


def saved_forest(path: str) -> dict[str, Any]:
    return session.call("saved_forest", file=path).value
