"""Find the scored genes that another table's names stand for."""

import numpy as np
import pandas as pd

from picnc_r.errors import PicncError, first_few
from picnc_r.io.gene_models import plain_ids
from picnc_r.io.table import MISSING
from picnc_r.running import journal


def _plain(names: pd.Series) -> pd.Series:
    return plain_ids(names.str.strip().str.lower()).str.upper()


class GeneNames:
    """IDs, then names (several may be joined by `/`), then transcripts, in any letter case."""

    def __init__(self, genes: pd.DataFrame) -> None:
        table = genes.reset_index()
        spellings = [table["gene"]]
        if "gene_name" in table:
            names = table["gene_name"][~table["gene_name"].isin(MISSING)]
            spellings.append(pd.concat([names, names.str.split("/").explode().astype("str")]))
        if "transcript" in table:
            spellings.append(table["transcript"])
        keys = pd.concat(spellings, keys=range(len(spellings)), names=["choice", "gene"])
        self._keys = _best(_plain(keys).reset_index(name="key"), "key").drop(columns="choice")
        self._keys = self._keys[self._keys["key"] != ""].drop_duplicates()
        self._examples = [*table["gene"][:2], *(spellings[1][:2] if len(spellings) > 1 else [])]

    def known(self, names: np.ndarray) -> int:
        return len(
            _plain(pd.Series(pd.unique(names), dtype="str")).to_frame("key").merge(self._keys)
        )

    def match(self, names: pd.Series, file: str) -> pd.DataFrame:
        """Positions of `row` and `gene`. A row's first known name counts; `|` joins them."""
        row, distinct = pd.factorize(names)
        each = pd.Series(distinct).str.split("|").explode().astype("str")
        tried = _plain(each).rename_axis("item").reset_index(name="key")
        found = _best(tried.rename_axis("choice").reset_index().merge(self._keys), "item")
        if found.empty:
            raise PicncError(
                f"{file} names none of the scored genes: it has {first_few(distinct, 3)}, and they "
                f"are called {first_few(self._examples)}. Use the same annotation for both."
            )
        journal.count(f"scored genes found in {file}", found["gene"].nunique())
        journal.count(
            f"names in {file} without a scored gene", len(distinct) - found["item"].nunique()
        )
        rows = pd.DataFrame({"row": np.arange(len(row)), "item": row})
        return rows.merge(found[["item", "gene"]])[["row", "gene"]]


def _best(table: pd.DataFrame, by: str) -> pd.DataFrame:
    return table[table["choice"] == table.groupby(by)["choice"].transform("min")]
