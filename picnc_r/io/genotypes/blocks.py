"""What every genotype reader gives: individuals' names, then markers a block at a time."""

import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from picnc_r.core.cache import cache_folder
from picnc_r.core.errors import require_distinct
from picnc_r.core.memory import machine_bytes, slices

_CELLS_A_BLOCK = 8_000_000
_SHARE_OF_MEMORY = 1 / 32


@dataclass(frozen=True, eq=False)
class Block:
    markers: pd.DataFrame  # marker, chrom, pos, ref, alt, failed; '' or 0 where unknown
    dosages: np.ndarray  # markers by individuals: float32 copies of `alt` in two, NaN if missing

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
    assumes_alt: bool = False  # it names REF and ALT, but not which of them it counts
    coding: str = "dosage"  # of the numbers in the file
    bed: Path | None = None  # where the stream is all of one PLINK 1 file, as it stands
    ploidy: int = 2  # a polyploid's dosages are scaled to run from 0 to 2 as well

    def __post_init__(self) -> None:
        if not self.ids.is_unique:
            require_distinct(self.ids, self.name, "individuals")


def block_length(individuals: int) -> int:
    """Markers in a block. It depends on the data alone, so rounding does too."""
    return int(np.clip(_CELLS_A_BLOCK // individuals // 256 * 256, 256, 16_384))


def marker_table(
    marker: Sequence[str] | np.ndarray | pd.Index | pd.Series, **known: object
) -> pd.DataFrame:
    """`failed` marks a record that failed the FILTER of its file."""
    unknown = {"chrom": "", "pos": 0, "ref": "", "alt": "", "failed": False}
    return pd.DataFrame({"marker": marker, **unknown, **known})


class RowStore:
    """Rows kept on disk as they arrive, so that memory does not grow with them."""

    def __init__(self, width: int, dtype: type = np.float32) -> None:
        # Nameless, so the system reclaims it however the run ends.
        self._file = tempfile.TemporaryFile(dir=cache_folder("work"))  # noqa: SIM115
        self.width, self.length, self.dtype = width, 0, dtype

    def append(self, rows: np.ndarray) -> None:
        self._file.write(np.ascontiguousarray(rows, self.dtype).data)
        self._file.flush()
        self.length += len(rows)

    def array(self) -> np.ndarray:
        if not self.length:
            return np.empty((0, self.width), self.dtype)
        return np.asarray(np.memmap(self._file, self.dtype, "r", shape=(self.length, self.width)))


def stacked(blocks: Iterable[np.ndarray], shape: tuple[int, int], dtype: type) -> np.ndarray:
    """Blocks of rows as one array: in memory, which is quicker, if it takes little of that."""
    if math.prod(shape) * np.dtype(dtype).itemsize > _SHARE_OF_MEMORY * machine_bytes():
        store = RowStore(shape[1], dtype)
        for rows in blocks:
            store.append(rows)
        return store.array()
    whole: np.ndarray = np.empty(shape, dtype)
    done = 0
    for rows in blocks:
        whole[done : done + len(rows)] = rows
        done += len(rows)
    whole.flags.writeable = False  # as the file is, so that Numba compiles each loop once
    return whole


def gathered(blocks: Iterable[Block], individuals: int) -> Block:
    """All the blocks as one, with its dosages on disk."""
    store, tables = RowStore(individuals), []
    for block in blocks:
        store.append(block.dosages)
        tables.append(block.markers)
    return Block(pd.concat(tables or [marker_table([])], ignore_index=True), store.array())


def in_blocks(whole: Block, order: np.ndarray | None = None) -> Iterator[Block]:
    """Gathered markers, a block at a time in memory; `order` picks and arranges them."""
    count = len(whole if order is None else order)
    for part in slices(count, block_length(whole.dosages.shape[1])):
        rows = part if order is None else order[part]
        markers = whole.markers.iloc[rows].reset_index(drop=True)
        yield Block(markers, np.array(whole.dosages[rows], order="C"))
