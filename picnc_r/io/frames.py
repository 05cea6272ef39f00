"""Tables that come as data frames: from pandas, R or Parquet."""

import warnings
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from picnc_r.errors import PicncError
from picnc_r.io.sources import chosen_member
from picnc_r.io.table import Table
from picnc_r.io.text import composed


def frame_table(frame: pd.DataFrame, name: str) -> Table:
    if frame.columns.empty:
        raise PicncError(f"{name} has no columns.")
    columns = [composed(str(column).strip()) for column in frame.columns]
    series = [column for _, column in frame.items()]
    if frame.index.name is not None or frame.index.dtype.kind not in "iu":
        columns.insert(0, str(frame.index.name or ""))
        series.insert(0, frame.index.to_series())
    return Table(name, columns, [arrow_column(column) for column in series])


def arrow_column(column: pd.Series) -> pa.ChunkedArray:
    is_number = column.dtype.kind in "iuf"
    values = pa.chunked_array(pa.array(column if is_number else column.astype("str")))
    return values if is_number else values.cast(pa.string())


def r_object(path: Path, member: str | None) -> pd.DataFrame:
    import pyreadr

    try:
        with warnings.catch_warnings(action="ignore"):  # of skipped lists, which we name below
            objects = pyreadr.read_r(str(path), use_objects=[member] if member else None)
    except (pyreadr.PyreadrError, pyreadr.LibrdataError, ValueError) as error:
        raise PicncError(
            f"Cannot read {path} ({error}). Save one data frame or matrix with saveRDS()."
        ) from None
    if not objects:
        what = f"no data frame or matrix named {member!r}" if member else "a list or the like"
        raise PicncError(f"{path} holds {what}. Save one data frame or matrix with saveRDS().")
    frame = chosen_member(objects, member, path, "object")
    return frame.rename_axis(index=None) if frame.index.name == "rownames" else frame


def parquet_frame(path: Path) -> pd.DataFrame:
    try:
        return pd.read_parquet(path)
    except (pa.ArrowException, OSError) as error:
        raise PicncError(f"Cannot read {path} as Parquet: {error}") from None
