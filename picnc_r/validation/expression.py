"""Each gene's level and breadth of expression."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pandas as pd

from picnc_r.errors import PicncError, first_few
from picnc_r.io.sources import file_labels
from picnc_r.io.table import Table
from picnc_r.io.tables import read_table
from picnc_r.io.value_columns import holds_row_numbers, holds_words, numeric_columns
from picnc_r.running import journal
from picnc_r.validation.gene_names import GeneNames
from picnc_r.validation.options import GeneEvidence

_NOT_TISSUES = (
    *("chr", "chrom", "chromosome", "start", "end", "strand", "row", "id"),
    *("length", "width", "gene_length", "effective_length", "entrez", "entrezid", "entrez_id"),
)
_ABUNDANCES = ("TPM", "FPKM", "RPKM")  # beside lengths and reads, in a quantifier's own table
_MOST_CODES = 30


def read_expression(evidence: GeneEvidence, names: GeneNames, genes: pd.Index) -> pd.DataFrame:
    """Each file's level (median of log(x + 1) over tissues) and breadth (tissues above zero)."""
    tables = [read_table(source) for source in evidence.expression]
    tissues = reduce(lambda names, table: table.rejoined(names), tables, list(evidence.tissues))
    if unknown := [name for name in tissues if not any(t.find(name) for t in tables)]:
        raise PicncError(f"--tissues: no --expression table has the columns {first_few(unknown)}.")
    properties = {}
    for label, table in zip(file_labels(evidence.expression, "expression"), tables, strict=True):
        first = int(holds_row_numbers(table, 0))
        worded = [c for c in range(len(table.columns)) if c <= first or holds_words(table, c)]
        key = max(worded, key=lambda c: names.known(table.text(c)))
        rows = pd.Series(table.text(key), dtype="str")
        pairs = names.match(rows, table.name)
        used = rows[pairs["row"].unique()]
        if (twice := used[used.str.upper().duplicated()]).size:
            raise PicncError(
                f"{table.name} lists {first_few(twice.unique())} twice. Give one row a gene, with "
                "a column for each tissue."
            )
        abundance = _abundance(table, key, tissues)
        # A few negatives among large values come from subtracting a background.
        negative = (abundance < 0).to_numpy().mean()
        are_logs = negative > 0.1 or (negative > 0 and abundance.max(axis=None) <= 50)
        if are_logs:
            journal.note(f"{table.name} has negative values, so they are taken as logarithms.")
        logs = abundance if are_logs else np.log1p(abundance.clip(lower=0))
        by_row = {f"{label} level": logs.median(axis=1)}
        if abundance.shape[1] > 1 and not are_logs:
            by_row[f"{label} breadth"] = (abundance > 0).sum(axis=1).where(logs.count(axis=1) > 0)
        for name, values in by_row.items():
            by_gene = values[pairs["row"]].groupby(pairs["gene"].to_numpy()).mean()
            if by_gene.nunique() > 1:
                properties[name] = by_gene.reindex(range(len(genes))).to_numpy(float)
            else:
                journal.note(f"{name} is the same in every gene, so it is not tested.")
    return pd.DataFrame(properties, genes)


def _abundance(table: Table, key: int, tissues: Sequence[str]) -> pd.DataFrame:
    if chosen := [column for column in map(table.find, tissues) if column]:
        return pd.DataFrame(table.matrix(chosen))
    if abundance := table.find(*_ABUNDANCES):
        journal.note(f"{table.name}: abundance from {abundance!r}")
        return pd.DataFrame(table.matrix([abundance]))
    columns = numeric_columns(table, [table.columns[key], *_NOT_TISSUES])
    values = pd.DataFrame(table.matrix(columns), columns=columns).dropna(axis=1, how="all")
    # Beside measurements, a column of a few whole numbers is a class, such as the gene's age.
    is_whole = ~(values % 1 > 0).any()
    is_code = is_whole & (values.nunique() <= _MOST_CODES) & (not is_whole.all())
    if is_code.any():
        journal.warn(
            f"{table.name}: left out {first_few(values.columns[is_code])}, which holds a few whole "
            "numbers and no abundances. --tissues names the columns to use."
        )
    journal.note(f"{table.name}: abundance from {first_few(values.columns[~is_code], 8)}")
    return values.loc[:, ~is_code]
