"""Feature columns stored at their own level, and rows assembled from them on request."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class FeatureBlock:
    """Columns that vary at one level: a protein's mean is stored once, not once a mutation."""

    group: str  # the feature group that the columns count towards
    names: Sequence[str]
    values: np.ndarray  # items of that level by names; float32 or float16, never NaN
    index: np.ndarray | None = None  # each row's item; None if there is one item a row

    def __len__(self) -> int:
        return len(self.values if self.index is None else self.index)

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self.values[rows if self.index is None else self.index[rows]]
