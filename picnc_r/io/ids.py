"""Names that differ only in letter case, or as R's `make.names` rewrites them."""

import re
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd

from picnc_r.errors import PicncError, first_few
from picnc_r.io.table import Table
from picnc_r.running import journal

_RARE = 0.2  # of a name's rows: a spelling this rare is a slip


def make_name(name: str) -> str:
    """What `read.csv` makes of a heading: `X18001` of `18001`, and `TX.0` of `TX-0`."""
    prefix = "" if re.match(r"[^\W\d_]|\.(?!\d)", name) else "X"
    return prefix + re.sub(r"[^\w.]", ".", name) + "." * (name == "NA")


def aliases(names: Iterable[str], reference: Iterable[str]) -> dict[str, str]:
    """For each name that the reference lacks, its one other spelling there, if it has one."""
    known, given = set(reference), set(names) - {""}
    if given <= known:
        return {}
    candidates = defaultdict(list)
    for name in known:
        candidates[make_name(name).casefold()].append(name)
    found = {name: name for name in given & known}
    for name in given - known:
        alike = [c for c in candidates[make_name(name).casefold()] if _is_respelling(name, c)]
        if len(alike) == 1:
            found[name] = alike[0]
    claims = defaultdict(set)  # both TX-0 and TX/0 would become TX.0
    for name, match in found.items():
        claims[match].add(name.casefold())
    return {
        n: match for n, match in sorted(found.items()) if n != match and len(claims[match]) == 1
    }


def _is_respelling(a: str, b: str) -> bool:
    first, second = a.casefold(), b.casefold()
    return first in (second, make_name(b).casefold()) or second == make_name(a).casefold()


def respelled(names: np.ndarray, reference: Iterable[str], source: str, target: str) -> np.ndarray:
    """The names of `source`, spelt as in the reference, which comes from `target`."""
    found = aliases(names.ravel(), reference)
    if not found:
        return names
    journal.count(f"names respelled as in {target}", len(found))
    journal.note(
        f"{source}: {len(found):,} names differ from those in {target} only in letter case or as R "
        f"rewrites them, and are matched: {first_few(map(' as '.join, found.items()), 3)}"
    )
    return np.array([found.get(name, name) for name in names.ravel()], object).reshape(names.shape)


def in_one_case(
    names: np.ndarray, table: Table, column: str, within: np.ndarray | str = ""
) -> np.ndarray:
    """Each name in its commonest spelling. `within` says which environment each row is of."""
    choice = table.options.letter_case if table.options else "auto"
    distinct = pd.unique(names)
    if choice == "keep" or len({name.casefold() for name in distinct}) == len(distinct):
        return names
    rows = pd.DataFrame({"name": names, "key": [n.casefold() for n in names], "within": within})
    if choice == "auto" and len(doubtful := _look_distinct(rows)):
        raise PicncError(
            f"{table.name}: in the column {column!r}, {first_few(doubtful, 6)} differ only in "
            "letter case, and each has the rows of a name of its own. Give --letter-case ignore "
            "if they are the same, or --letter-case keep if not."
        )
    counts = rows.groupby(["key", "name"]).size().sort_values(ascending=False, kind="stable")
    commonest = counts.reset_index().groupby("key")["name"].first()
    joined = rows["key"].map(commonest).to_numpy(object)
    changes = sorted({f"{a} as {b}" for a, b in zip(names, joined, strict=True) if a != b})
    journal.count(f"spellings of {column} joined by letter case", len(changes))
    journal.warn(f"{table.name}: read {first_few(changes)}. --letter-case keep tells them apart.")
    return joined


def _look_distinct(rows: pd.DataFrame) -> np.ndarray:
    """A slip of the shift key is rare, or leaves each spelling short of the usual replication."""
    counts = rows.groupby(["within", "key", "name"]).size()
    keys = counts.groupby(["within", "key"]).agg(["size", "sum", "max"]).reset_index()
    usual = keys[keys["size"] == 1].groupby("within")["sum"].median()
    fills_a_gap = keys["sum"] <= np.ceil(keys["within"].map(usual))
    doubtful = keys["key"][~fills_a_gap & (keys["max"] < (1 - _RARE) * keys["sum"])]
    return rows[rows["key"].isin(doubtful)].sort_values(["key", "name"])["name"].unique()
