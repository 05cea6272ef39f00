"""Values to R and back, with missing values kept and one copy of each array.

| Python                     | R                                        |
|----------------------------|------------------------------------------|
| None                       | NULL                                     |
| float array (NaN)          | double vector or matrix (NA)             |
| int, bool array            | integer, logical; back as float if NA    |
| str, or an array of them   | character (None is NA)                   |
| Categorical                | factor with the same levels, in order    |
| DataFrame, dict, list      | data.frame, named list, list             |
| RObject                    | anything else, such as a fitted model    |

R has no scalars, so a number comes back as an array of one.
"""

import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from r_bridge.embedded import r_lock, start_r

_INTEGER_NA = np.iinfo(np.int32).min
_REAL_NA = np.array(0x7FF00000000007A2, dtype=np.uint64).view(np.float64)
_ROWS_A_BLOCK = 16_384
_ROWS_A_COPY = 512  # a transposing copy runs in cache at this size


@dataclass(frozen=True)
class RObject:
    """An R value that stays in R. `sexp` is rpy2's handle on it."""

    sexp: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return _revived, (pickle.dumps(self.sexp),)


def _revived(pickled: bytes) -> RObject:
    """rpy2 crashes if it unpickles before R has started."""
    with r_lock:
        start_r()
    return RObject(pickle.loads(pickled))


@dataclass(frozen=True)
class RowBlocks:
    """A matrix made in R a block at a time and never whole in Python."""

    take: Callable[[slice], np.ndarray]
    shape: tuple[int, int]
    column_names: list[str]


def to_r(value: Any) -> Any:
    from rpy2 import rinterface

    if value is None:
        return rinterface.NULL
    if isinstance(value, RObject):
        return value.sexp
    if isinstance(value, RowBlocks):
        return _matrix_from_blocks(value)
    if isinstance(value, pd.DataFrame):
        columns = to_r({str(name): column for name, column in value.items()})
        return rinterface.baseenv["list2DF"](columns, nrow=to_r(len(value)))
    if isinstance(value, Mapping):
        items = rinterface.ListSexpVector([to_r(item) for item in value.values()])
        items.names = rinterface.StrSexpVector(list(value))
        return items
    if isinstance(value, list | tuple) and not all(map(np.isscalar, value)):
        return rinterface.ListSexpVector([to_r(item) for item in value])
    if isinstance(getattr(value, "dtype", None), pd.CategoricalDtype):
        return _factor(pd.Categorical(value))
    if isinstance(value, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        if value.dtype.kind in "iub" and pd.isna(value).any():
            mode = "logical" if value.dtype.kind == "b" else "integer"
            return _filled(mode, np.asarray(pd.Series(value).astype("Int32").fillna(_INTEGER_NA)))
        value = value.to_numpy()
    return _vector(np.atleast_1d(np.asarray(value, dtype=object if _is_text(value) else None)))


def _is_text(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, list | tuple) and str in map(type, value))


def _factor(values: pd.Categorical) -> Any:
    codes = values.codes.astype(np.int32)
    factor = _filled("integer", np.where(codes < 0, _INTEGER_NA, codes + 1))
    factor.do_slot_assign("levels", _vector(np.array(list(map(str, values.categories)), object)))
    factor.rclass = "factor"
    return factor


def _vector(array: np.ndarray) -> Any:
    from rpy2 import rinterface

    if array.dtype.kind in "OUT":
        text = [rinterface.NA_Character if pd.isna(item) else str(item) for item in array]
        return rinterface.StrSexpVector(text)
    if array.dtype.kind == "b":
        return _filled("logical", array)
    fits = array.dtype.kind in "iu" and (
        not array.size or (array.min() > _INTEGER_NA and array.max() < -_INTEGER_NA)
    )
    return _filled("integer" if fits else "double", array)


def _filled(mode: str, array: np.ndarray) -> Any:
    """Allocate in R and fill in place: rpy2's own converters copy twice, slowly."""
    from rpy2 import rinterface

    vector = rinterface.baseenv["vector"](mode, float(array.size))
    if array.size:
        _copy(array, _view(vector).reshape(array.shape, order="F"))
    if array.ndim > 1:
        vector.do_slot_assign("dim", rinterface.IntSexpVector(array.shape))
    return vector


def _matrix_from_blocks(blocks: RowBlocks) -> Any:
    from rpy2 import rinterface

    rows, columns = blocks.shape
    matrix = rinterface.baseenv["vector"]("double", float(rows * columns))
    target = _view(matrix).reshape(blocks.shape, order="F")
    for start in range(0, rows, _ROWS_A_BLOCK):
        block = slice(start, start + _ROWS_A_BLOCK)
        _copy(blocks.take(block), target[block])
    matrix.do_slot_assign("dim", rinterface.IntSexpVector(blocks.shape))
    matrix.do_slot_assign("dimnames", to_r([None, blocks.column_names]))
    return matrix


def _copy(array: np.ndarray, target: np.ndarray) -> None:
    step = _ROWS_A_COPY if array.ndim > 1 and not array.flags.f_contiguous else len(array)
    for start in range(0, len(array), step):
        rows = slice(start, start + step)
        target[rows] = array[rows]
        if array.dtype.kind == "f" and (missing := np.isnan(array[rows])).any():
            target[rows][missing] = _REAL_NA


def _view(vector: Any) -> np.ndarray:
    """R's own memory, flat. It dies with `vector`, so it never leaves this module."""
    return np.asarray(vector.memoryview()).ravel(order="K")


def from_r(value: Any) -> Any:
    from rpy2 import rinterface

    kind = value.typeof.name
    if kind == "NILSXP":
        return None
    attributes = set(value.list_attrs())
    classes = set(value.do_slot("class")) if "class" in attributes else set()
    if "factor" in classes:
        codes = _view(value) if len(value) else np.empty(0, np.int32)
        levels = pd.Index(list(value.do_slot("levels")))
        return pd.Categorical.from_codes(np.where(codes == _INTEGER_NA, 0, codes) - 1, levels)
    if kind == "VECSXP" and classes <= {"data.frame"}:
        items = [from_r(item) for item in value]
        if "names" not in attributes:
            return items
        named = dict(zip(value.do_slot("names"), items, strict=True))
        return pd.DataFrame(named) if classes else named
    if kind == "STRSXP":
        missing = from_r(rinterface.baseenv["is.na"](value)).ravel(order="F")
        text = [None if gone else item for item, gone in zip(value, missing, strict=True)]
        return np.array(text, dtype=object)
    if kind in ("REALSXP", "INTSXP", "LGLSXP"):
        flat = _numbers(value, kind)
        return flat.reshape(tuple(value.do_slot("dim")), order="F") if "dim" in attributes else flat
    return RObject(value)


def _numbers(vector: Any, kind: str) -> np.ndarray:
    dtype = {"REALSXP": np.float64, "INTSXP": np.int32, "LGLSXP": np.bool_}[kind]
    if not len(vector):
        return np.empty(0, dtype)
    view = _view(vector)
    if kind == "REALSXP":
        return np.where(np.isnan(view), np.nan, view)  # R's NA is a signalling NaN
    missing = view == _INTEGER_NA
    return np.where(missing, np.nan, view) if missing.any() else view.astype(dtype)
