"""A result table that may be too long to hold, kept in scratch files until it is asked for."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd


class StoredTable:
    def __init__(self, stem: Path) -> None:
        self._stem = stem
        self._parts: list[Path] = []
        self._rows = 0

    def __len__(self) -> int:
        return self._rows

    def append(self, block: pd.DataFrame) -> None:
        self._parts.append(self._stem.with_suffix(f".{len(self._parts)}.arrow"))
        block.reset_index(drop=True).to_feather(self._parts[-1])
        self._rows += len(block)

    def blocks(self) -> Iterator[pd.DataFrame]:
        return map(pd.read_feather, self._parts)

    def load(self) -> pd.DataFrame:
        return pd.concat(self.blocks(), ignore_index=True)


def blocks_of(table: pd.DataFrame | StoredTable) -> Iterator[pd.DataFrame]:
    return table.blocks() if isinstance(table, StoredTable) else iter([table])
