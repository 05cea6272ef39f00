"""What the witness needs of `lmm`: the formula's variables and groups, and none of its algebra."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from picnc_r.io.table import TableOptions
from picnc_r.methods.formula.random import Component
from picnc_r.methods.formula.records import Grouping, Records
from picnc_r.methods.formula.specification import Parsed, Specification, specify
from picnc_r.workflows.checking.comparison import Claim
from picnc_r.workflows.checking.witness import Run
from picnc_r.workflows.lmm import read_data, whole_table

_FORMS = {"": "same", "homdiag": "independent", "diag": "diagonal", "rr": "factors"}
_FORMS |= {"us": "unstructured", "homcs": "symmetric", "cs": "correlated"}
_MOST_PAIRED = 30  # effects whose covariances are listed


def of_lmm(run: Run) -> dict[str, Claim]:
    given, reading = run.arguments, run.read(TableOptions)
    written = given["formula"], given["residual"], given["weights"]
    table = read_data(given["data"], *written, reading)
    coded = None if given["design"] is None else whole_table(given["design"])
    found = specify(written[0], table, given["matrices"] or {}, *written[1:], coded)
    fixed, data = found.fixed, found.data
    names, components = list(fixed.variables), {f"c{k}": c for k, c in enumerate(found.components)}
    if coded is None:
        coding = pd.DataFrame(fixed.evaluated.design().dense(), columns=fixed.evaluated.names)
    else:
        coding = coded.iloc[data.rows].rename(columns=str)
    residual = Parsed(*written, list(data.columns)).formula.residual
    scale = 1 / data[given["weights"]] if given["weights"] else np.ones(len(data))
    if is_absorbed := found.has_trace and not any(c.is_residual for c in found.components):
        scale = found.model.residual_scale
    asked = {name: _grid(found, given[name]) for name in ("means", "contrasts") if given[name]}
    new = None if given["new"] is None else whole_table(given["new"], data.frame, reading)
    return run.testimony(
        "witness_lmm",
        y=found.model.y,
        data_row=data.rows + 1,
        variables=fixed.variables,
        terms=[np.array([names.index(name) + 1 for name in term], int) for term in fixed.terms],
        coding={"x": coding[fixed.names].to_numpy(float), "names": fixed.names},
        components={key: _described(component) for key, component in components.items()},
        residual={
            "group": _groups(data, residual.column) if residual.kind == "by" else None,
            "known": residual.kind == "known" or is_absorbed,
            "has_trace": found.has_trace,
            "scale": data[residual.column] ** 2.0 if residual.kind == "known" else scale,
        },
        reml=given["reml"],
        asked=asked,
        new=None if new is None else _new_rows(found, components, new),
    )


def _groups(data: Records, column: str) -> Any:
    grouping = Grouping.of(data, [column])
    return pd.Categorical.from_codes(grouping.codes, pd.Index(grouping.names))


def _described(component: Component) -> dict[str, Any]:
    written, forms = component.written, [_FORMS[form.keyword] for form in component.forms]
    return {
        "name": component.name,
        "level": component.group.codes + 1,
        "levels": component.group.names,
        "x": component.inner.dense(),
        "effects": component.effect_names,
        "forms": forms,
        "factors": written.factors,
        "kinship": component.structure.matrix if written.matrix else None,
        "places": pd.DataFrame(dict(component.group.values)) if written.axes else None,
        "is_residual": component.is_residual,
        "within": component.within is not None,
        "pooled": component.within is not None and forms == ["independent"],
        "paired": component.inner.size <= _MOST_PAIRED
        and forms[0] not in ("independent", "diagonal"),
    }


def _grid(found: Specification, named: Sequence[str]) -> dict[str, Any]:
    """The named factors, and the numbers at their means or, if named, at their only two values."""
    variables, data = found.fixed.variables, found.data.frame
    sources = found.fixed.evaluated.side.columns_of(list(data.columns))
    placeholders = {name: f"v{k}" for k, name in enumerate(variables, 1)}
    is_factor = {name: isinstance(values, pd.Categorical) for name, values in variables.items()}
    discrete = {column: name for name in variables if is_factor[name] for column in sources[name]}
    columns = [min(sources.get(name) or [name]) for name in named]
    numbers = data.select_dtypes("number").drop(columns=list(discrete), errors="ignore")
    values = {str(n): x.unique() if x.nunique() == 2 else [x.mean()] for n, x in numbers.items()}
    means, slopes = {n: np.mean(x) for n, x in values.items()}, [c for c in columns if c in values]
    at = {}
    for combination in product(*(values[column] for column in slopes)):
        given = dict(zip(slopes, combination, strict=True))
        row = found.data.alike(data.iloc[:1].assign(**means | given), list(data.columns))
        usual = found.fixed.evaluated.again(row).variables
        at[str(combination)] = {
            "numbers": {column: float(value) for column, value in given.items()},
            "usual": {placeholders[n]: np.ravel(usual[n]) for n in variables if not is_factor[n]},
        }
    factors = {column: placeholders[discrete[column]] for column in columns if column in discrete}
    texts = {c: pd.DataFrame({"value": values[c], "text": map(str, values[c])}) for c in slopes}
    return {"named": columns, "factors": factors, "at": at, "texts": texts}


def _new_rows(
    found: Specification, components: dict[str, Component], new: pd.DataFrame
) -> dict[str, Any]:
    sides = [
        found.fixed.evaluated.side,
        *(c.effects.side for c in components.values() if c.effects),
    ]
    sources = (own for side in sides for own in side.columns_of(list(found.data.columns)).values())
    used = {key: c for key, c in components.items() if not c.is_residual}
    columns = list(set().union(*sources, *(c.columns for c in used.values())) & set(new))
    rows = found.data.alike(new, columns)
    variables = found.fixed.evaluated.again(rows).variables
    return {
        "count": len(new),
        "known": rows.rows + 1,
        "variables": {name: variables[name] for name in found.fixed.variables},
        "levels": {key: c.group.places(rows.columns) + 1 for key, c in used.items()},
        "inner": {key: c.inner_of(rows) for key, c in used.items()},
    }
