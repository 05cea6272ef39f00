"""What every genotype reader gives: individuals' names, then markers a block at a time."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from picnc_r.errors import require_distinct
from picnc_r.running.cache import cache_folder

_CELLS_A_BLOCK = 8_000_000


@dataclass(frozen=True, eq=False)
class Block:
    markers: pd.DataFrame  # marker, chrom, pos, ref, alt; '' or 0 where a file does not say
    dosages: np.ndarray  # markers by individuals: float32 copies of `alt`, NaN where missing

    def __len__(self) -> int:
        return len(self.dosages)

    def take(self, rows: np.ndarray) -> "Block":
        return Block(self.markers.iloc[rows].reset_index(drop=True), self.dosages[rows])


@dataclass(frozen=True, eq=False)
class Genotypes:
    name: str  # for messages
    ids: pd.Index
    blocks: Iterable[Block]  # can be read once
    marker_count: int | None = None  # where it is known before reading
    has_alleles: bool = True

    def __post_init__(self) -> None:
        require_distinct(self.ids, self.name, "individuals")


def block_length(individuals: int) -> int:
    """Markers in a block. It depends on the data alone, so rounding does too."""
    return int(np.clip(_CELLS_A_BLOCK // individuals // 256 * 256, 256, 16_384))


def marker_table(marker: Sequence[str] | np.ndarray, **known: object) -> pd.DataFrame:
    return pd.DataFrame({"marker": marker, "chrom": "", "pos": 0, "ref": "", "alt": "", **known})


class RowStore:
    """Rows of float32 kept on disk as they arrive, so that memory does not grow with them."""

    def __init__(self, width: int) -> None:
        # Nameless, so the system reclaims it however the run ends.
        self._file = tempfile.TemporaryFile(dir=cache_folder("work"))  # noqa: SIM115
        self.width, self.length = width, 0

    def append(self, rows: np.ndarray) -> None:
        self._file.write(np.ascontiguousarray(rows, np.float32).data)
        self._file.flush()
        self.length += len(rows)

    def array(self) -> np.ndarray:
        if not self.length:
            return np.empty((0, self.width), np.float32)
        return np.asarray(np.memmap(self._file, np.float32, "r", shape=(self.length, self.width)))
