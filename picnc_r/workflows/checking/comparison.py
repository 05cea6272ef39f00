"""Set each column of a run's tables beside the witness's, or name it as unchecked."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

AGREE, DIFFER, UNCHECKED = "agree", "DIFFER", "unchecked"
COLUMNS = ("quantity", "verdict", "rows", "of", "stored", "refit", "difference", "tolerance", "by")
_WITHIN = "within."  # and a column's name: how far the run may be from each of its values
ROUGHLY = "roughly."  # likewise: the most that the root mean square of the differences may be
_DIGITS, _OF_THE_LARGEST = 1e-6, 1e-9


@dataclass(frozen=True, eq=False)
class Claim:
    """A table as the witness finds it; r/claims.R makes them."""

    rows: pd.DataFrame
    keys: Sequence[str]  # the columns that name a row; rows of one name go in their order
    by: str
    partial: bool = False  # the run's table may have further rows
    wide: bool = False  # its columns are all of one kind, and get one verdict

    @classmethod
    def of(cls, found: Mapping[str, Any]) -> "Claim":
        flags = (bool(found[name][0]) for name in ("partial", "wide"))
        keys = [] if found["keys"] is None else list(found["keys"])
        return cls(found["rows"], keys, found["by"][0], *flags)


def agreement(
    stored: Mapping[str, pd.DataFrame | None], claims: Sequence[tuple[str, Claim]]
) -> pd.DataFrame:
    """A row for each column of the `stored` tables, of which a lost or damaged one is None."""
    rows: list[dict[str, Any]] = []
    for name in dict.fromkeys([*stored, *dict(claims)]):
        if (table := stored.get(name)) is None:
            rows.append({"quantity": name, "verdict": DIFFER, "of": "the table is lost or damaged"})
            continue
        rest = table.columns if len(table) else table.columns[:0]
        for claim in (claim for about, claim in claims if about == name):
            rows += _compared(name, table, claim)
            rest = rest.difference(claim.rows.columns, sort=False)
        rows += _unchecked(name, rest)
    return pd.DataFrame(rows, columns=COLUMNS).astype({"rows": "Int64"})


def _unchecked(name: str, columns: Sequence[str] | pd.Index) -> list[dict[str, Any]]:
    if len(columns) > 60:
        columns = [f"all {len(columns):,} columns"]
    return [{"quantity": f"{name}: {column}", "verdict": UNCHECKED} for column in columns]


def _compared(name: str, table: pd.DataFrame, claim: Claim) -> Iterator[dict[str, Any]]:
    keys = [key for key in claim.keys if key in table]
    ours, theirs = row_labels(table, keys), row_labels(claim.rows, keys)
    lacking, extra = theirs.difference(ours), ours.difference(theirs)
    named = {"quantity": f"{name}: {', '.join(keys) or 'its rows'}", "by": claim.by}
    if len(lacking) or (len(extra) and not claim.partial):
        fault = f"the run lacks {lacking[0]}" if len(lacking) else f"R lacks {extra[0]}"
        yield named | {"verdict": DIFFER, "rows": len(lacking) + len(extra), "of": fault}
    else:
        yield named | {"verdict": AGREE, "rows": len(theirs)}
    if len(extra) and claim.partial:
        yield from _unchecked(name, [f"{len(extra):,} of its {len(ours):,} rows"])
    shared = theirs.intersection(ours)
    run, witness = table.iloc[ours.get_indexer(shared)], claim.rows.iloc[theirs.get_indexer(shared)]
    columns = table.columns.drop(keys)
    checked = columns[columns.isin(witness.columns)] if len(shared) else columns[:0]
    found = [
        {"quantity": f"{name}: {column}", "rows": len(shared), "by": claim.by}
        | _judged(run[column], witness, shared)
        for column in checked
    ]
    if claim.wide and found:
        worst = max(found, key=lambda row: (row["verdict"] == DIFFER, row.get("difference", 0)))
        where = f"{worst.get('of')}, {str(worst['quantity']).removeprefix(f'{name}: ')}"
        found = [worst | {"quantity": f"{name}: all {len(found):,} columns", "of": where}]
    yield from found
    for column in checked:
        is_free = np.asarray(witness.get(f"{_WITHIN}{column}", 0)) == np.inf
        if count := (is_free & run[column].notna().to_numpy()).sum():
            yield from _unchecked(name, [f"{column}, in {count:,} rows"])


def row_labels(table: pd.DataFrame, keys: Sequence[str]) -> pd.Index:
    """What each row is about."""
    labels = pd.Series("row", table.index, "str")
    for place, key in enumerate(keys):
        text = _as_text(table[key])
        labels = labels + ", " + text if place else text
    repeat = labels.groupby(labels).cumcount()
    return pd.Index(labels.where(repeat == 0, labels + " #" + (repeat + 1).astype(str)))


def _as_text(column: pd.Series) -> pd.Series:
    if column.dtype.kind in "iuf":
        column = column.map("{:.10g}".format, na_action="ignore")
    return column.astype("str").fillna("NA").replace("", "NA")


def _judged(run: pd.Series, rows: pd.DataFrame, labels: pd.Index) -> dict[str, Any]:
    """The verdict on a column, with the row that comes nearest to its tolerance or passes it."""
    witness, within = rows[run.name], rows.get(f"{_WITHIN}{run.name}")
    if not (_holds_numbers(run) and _holds_numbers(witness)):
        ours, theirs = _as_text(run).to_numpy(), _as_text(witness).to_numpy()
        if (ours == theirs).all():
            return {"verdict": AGREE}
        row = (ours != theirs).argmax()
        return {"verdict": DIFFER, "of": f"{labels[row]}: {ours[row]!r} for R's {theirs[row]!r}"}
    stored, refit = (column.to_numpy(float, na_value=np.nan) for column in (run, witness))
    size = np.abs(np.where(np.isfinite(refit), refit, 0))
    tolerance = _DIGITS * size + _OF_THE_LARGEST * size.max()
    if within is not None:
        given = within.to_numpy(float, na_value=np.nan)
        tolerance = np.where(np.isnan(given), tolerance, given + 1e-300)
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        # Missing on both sides is agreement; on one side, it is infinitely far.
        same = (stored == refit) | (np.isnan(stored) & np.isnan(refit))
        difference = np.where(
            same, 0, np.nan_to_num(abs(stored - refit), nan=np.inf, posinf=np.inf)
        )
        row = np.nan_to_num(difference / tolerance).argmax()
    numbers = stored[row], refit[row], difference[row], tolerance[row]
    where = labels[row]
    if (most := rows.get(f"{ROUGHLY}{run.name}")) is not None:
        numbers = run.mean(), witness.mean(), np.sqrt(np.mean(difference**2)), most.iloc[0]
        where = "the means, and the root mean square"
    verdict = AGREE if numbers[2] <= numbers[3] else DIFFER
    return {"verdict": verdict, "of": where, **dict(zip(COLUMNS[4:8], numbers, strict=True))}


def _holds_numbers(column: pd.Series) -> bool:
    is_text = pd.api.types.infer_dtype(column) in ("string", "categorical")
    return not (is_text and column.notna().any())
