"""limma: moderated t tests of hybrids against their parents."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from r_bridge import session


def inheritance(
    profiles: np.ndarray, samples: pd.DataFrame, alpha: float, covariates: Sequence[str]
) -> dict[str, Any]:
    """The list that `picnc_inheritance` returns. Rows of the two tables must correspond."""
    factors = {"covariates": list(covariates)} if covariates else {}
    arguments = {"profiles": profiles, "samples": samples, "alpha": alpha, **factors}
    return session.call("picnc_inheritance", **arguments).value
