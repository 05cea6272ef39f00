"""The one table reader: delimited text, workbooks, rds, RData, Parquet or a DataFrame."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from picnc_r.errors import PicncError
from picnc_r.io.delimited import text_blocks
from picnc_r.io.frames import frame_table, parquet_frame, r_object
from picnc_r.io.sources import split_member, suffix
from picnc_r.io.table import Table, TableOptions
from picnc_r.io.workbook import is_workbook, workbook_table
from picnc_r.running.options import Source


def read_table(
    source: Source, *, header: bool = True, options: TableOptions | None = None
) -> Table:
    """A whole table. Without a header, columns are named '1', '2' and so on."""
    first, *others = table_blocks(source, header=header)
    parts = zip(first.cells, *(block.cells for block in others), strict=True)
    cells = [pa.chunked_array([c for part in same for c in part.chunks]) for same in parts]
    missing = (*first.missing, *(options.missing if options else ()))
    return replace(first, cells=cells, missing=missing, options=options)


def has_header(source: Source) -> bool:
    """For formats such as BED, whose header is optional: a header holds no number."""
    first = next(table_blocks(source, header=False))
    cells = (first.strings(column)[0].as_py() for column in range(len(first.columns)))
    return first.columns[0] != "1" or not any(cell.lstrip("-")[:1].isdigit() for cell in cells)


def table_blocks(
    source: Source, *, header: bool = True, may_be_empty: bool = False
) -> Iterator[Table]:
    """A table as blocks of rows, so that a text file is never held whole."""
    blocks: Iterator[Table]
    if isinstance(source, pd.DataFrame):
        blocks = iter([frame_table(source, "the DataFrame")])
    else:
        path, member = split_member(source)
        if is_workbook(path):
            blocks = iter([workbook_table(path, member, header)])
        elif suffix(path) in (".rds", ".rdata", ".rda"):
            blocks = iter([frame_table(r_object(path, member), str(source))])
        elif suffix(path) == ".parquet":
            blocks = iter([frame_table(parquet_frame(path), str(source))])
        else:
            blocks = text_blocks(path, header)
    rows = 0
    for block in map(_without_blank_rows, blocks):
        if len(block):
            yield replace(_with_conventions(block), first_row=rows)
            rows += len(block)
    if not rows and not may_be_empty:
        name = "The DataFrame" if isinstance(source, pd.DataFrame) else source
        raise PicncError(f"{name} has no data rows.")


def _with_conventions(table: Table) -> Table:
    """What the first headings show of the program that wrote the table."""
    first, *others = table.columns
    if first == "<Trait>":  # TASSEL
        return replace(table, missing=(*table.missing, "-999"))
    if [name.upper() for name in table.columns[:2]] == ["FID", "IID"] or first == "IID":  # PLINK
        return replace(table, missing=(*table.missing, "-9"))
    if not first:  # R or pandas
        heading = "row" if "id" in map(str.casefold, others) else "id"
        return replace(table, columns=[heading, *others], row_names=heading)
    return table


def _without_blank_rows(table: Table) -> Table:
    blank = np.ones(len(table), dtype=bool)
    for position in range(len(table.columns)):
        blank &= pc.equal(table.strings(position), "").to_numpy()
        if not blank.any():
            return table
    return replace(table, cells=[cells.filter(pa.array(~blank)) for cells in table.cells])
