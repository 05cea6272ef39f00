"""mgcv: a generalised additive model of a score."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from r_bridge import session


def gam(
    data: pd.DataFrame, response: str, splines: Sequence[str], factors: Sequence[str]
) -> dict[str, Any]:
    """The list that `picnc_gam` returns."""
    names = {"splines": np.array(splines, object), "factors": np.array(factors, object)}
    return session.call("picnc_gam", data=data, response=response, **names).value
