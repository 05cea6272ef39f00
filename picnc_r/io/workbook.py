"""Tables in xlsx workbooks."""

import zipfile
from pathlib import Path

import pandas as pd

from picnc_r.errors import PicncError
from picnc_r.io.frames import arrow_column
from picnc_r.io.sources import chosen_member
from picnc_r.io.table import Table
from picnc_r.io.table_layout import HEAD_LINES, column_names, header_row


def workbook_table(path: Path, member: str | None, header: bool) -> Table:
    try:
        sheets = pd.read_excel(path, None, header=None, dtype=str, na_filter=False)
    except (ValueError, KeyError, OSError, SyntaxError, zipfile.BadZipFile):
        raise PicncError(f"{path} is not a readable xlsx workbook. Save it again.") from None
    filled = {name: sheet for name, sheet in sheets.items() if not sheet.empty}
    if not filled:
        raise PicncError(f"{path} has no data rows.")
    sheet = chosen_member(filled, member, path, "sheet").fillna("")
    sheet = sheet.loc[:, (sheet != "").any()]
    rows = [[cell.strip() for cell in row] for row in sheet.head(HEAD_LINES).to_numpy()]
    start = header_row(rows, path)
    cells = [arrow_column(column) for _, column in sheet.iloc[start + header :].items()]
    return Table(str(path), column_names(rows[start:], sheet.shape[1], header, path), cells)
