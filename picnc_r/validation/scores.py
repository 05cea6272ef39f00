"""The scores to validate, with what their run folder knows about genes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from picnc_r.errors import PicncError
from picnc_r.io.run_folder import RECORD
from picnc_r.io.tables import read_table, table_blocks
from picnc_r.running import journal
from picnc_r.running.options import Source

_NUMBERS = ("picnc", "maf", "sift", "tree_size", "conserved")
_TEXT = ("gene", "gene_name", "transcript", "chrom")


@dataclass(frozen=True, eq=False)
class Scores:
    name: str  # for messages
    sites: pd.DataFrame  # one row an allele in a gene; text columns are categorical
    genes: pd.DataFrame  # by gene, in the order of that column's categories
    folder: Path | None

    @property
    def gene_of_site(self) -> np.ndarray:
        return self.sites["gene"].cat.codes.to_numpy()

    def beside(self, name: str) -> Path | None:
        """A further file of the run, if it is there."""
        if self.folder is None or not (path := self.folder / name).is_file():
            return None
        journal.checksum(path)
        return path


def read_scores(source: Source, further: Sequence[str], with_places: bool) -> Scores:
    """Only the columns in use are kept, since there may be tens of millions of rows."""
    source, folder = _located(source)
    text = (*_TEXT, *(("ref", "alt", "alt_aa") if with_places else ()))
    numbers = (*_NUMBERS, *further, *(("pos", "aa_pos") if with_places else ()))
    blocks = []
    for block in table_blocks(source):
        block.require("picnc")
        if pc.any(pc.equal(block.strings("gene"), "")).as_py():
            block.labels("gene")
        columns = {
            name: block.strings(name).dictionary_encode() for name in text if block.find(name)
        }
        columns |= {name: block.numbers(name) for name in numbers if block.find(name)}
        blocks.append(pa.table(columns))
    sites = pa.concat_tables(blocks).to_pandas()
    for column in sites.select_dtypes("category"):
        sites[column] = sites[column].cat.reorder_categories(
            sites[column].cat.categories.sort_values()
        )
    if not sites["picnc"].max() > sites["picnc"].min():
        raise PicncError(f"{block.name}: the column 'picnc' does not vary, so it ranks nothing.")
    if "maf" in sites:
        sites["maf"] = minor_frequencies(sites["maf"].to_numpy(), block.name)
    first = sites.drop_duplicates("gene").sort_values("gene")
    genes = first[[name for name in _TEXT if name in sites]].astype("str").set_index("gene")
    scores = Scores(block.name, sites, genes, folder)
    if path := scores.beside("genes.tsv"):
        table = read_table(path)
        genes["cds_length"] = pd.Series(table.numbers("cds_length"), table.labels("gene"))
    journal.count("variants", len(sites))
    journal.count("genes", len(genes))
    return scores


def _located(source: Source) -> tuple[Source, Path | None]:
    if isinstance(source, pd.DataFrame):
        return source, None
    path = Path(source)
    if not path.is_dir():
        in_run = path.name == "scores.tsv" and path.with_name(RECORD).is_file()
        return source, path.parent if in_run else None
    if not (path / "scores.tsv").is_file():
        raise PicncError(
            f"{path} has no scores.tsv. Give the folder of `picnc run` or `picnc score`."
        )
    return path / "scores.tsv", path


def minor_frequencies(frequencies: np.ndarray, name: str) -> np.ndarray:
    outside = frequencies[(frequencies < 0) | (frequencies > 1)]
    if outside.size:
        raise PicncError(f"{name} has a frequency of {outside[0]:g}. Give shares from 0 to 1.")
    return np.where(frequencies > 0.5, (1 - frequencies).round(12), frequencies)
