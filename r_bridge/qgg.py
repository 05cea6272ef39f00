"""REML through qgg."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from r_bridge import session


def greml(
    y: np.ndarray,
    x: np.ndarray,
    kernels: Mapping[str, np.ndarray],
    start: np.ndarray | None,
    uncorrected: bool,
) -> dict[str, Any]:
    """What picnc_greml returns. With `uncorrected`, plain qgg's answer comes too."""
    arguments = {"y": y, "x": x, "kernels": kernels, "start": start, "uncorrected": uncorrected}
    return session.call("picnc_greml", **arguments).value
