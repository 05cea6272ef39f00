"""Tables in the workbooks of Excel and LibreOffice."""

from pathlib import Path

import pandas as pd
from python_calamine import CalamineError

from picnc_r.errors import PicncError
from picnc_r.io.frames import arrow_column
from picnc_r.io.sources import chosen_member, suffix
from picnc_r.io.table import Table
from picnc_r.io.table_layout import HEAD_LINES, column_names, header_row
from picnc_r.io.text import open_bytes

_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # zip and OLE


def is_workbook(path: Path) -> bool:
    """Many programs, SIFT 4G among them, give plain text the ending .xls."""
    if suffix(path) != ".xls":
        return suffix(path) in (".xlsx", ".xlsm", ".xlsb", ".ods")
    with open_bytes(path) as handle:
        return handle.read(4) in _WORKBOOK_STARTS


def workbook_table(path: Path, member: str | None, header: bool) -> Table:
    try:
        with open_bytes(path) as handle:
            sheets = pd.read_excel(
                handle, None, header=None, dtype=str, na_filter=False, engine="calamine"
            )
    except CalamineError:
        raise PicncError(f"{path} is not a readable workbook. Save it again, as xlsx.") from None
    filled = {name: sheet for name, sheet in sheets.items() if not sheet.empty}
    if not filled:
        raise PicncError(f"{path} has no data rows.")
    sheet = chosen_member(filled, member, path, "sheet").fillna("")
    sheet = sheet.loc[:, (sheet != "").any()]
    rows = [[cell.strip() for cell in row] for row in sheet.head(HEAD_LINES).to_numpy()]
    start = header_row(rows, path)
    cells = [arrow_column(column) for _, column in sheet.iloc[start + header :].items()]
    return Table(str(path), column_names(rows[start:], sheet.shape[1], header, path), cells)
