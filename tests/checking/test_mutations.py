"""`crosscheck` catches changed columns, lost tables and faults in our code, or says it cannot."""

import re
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest

import picnc_r
from picnc_r.core.options import Common
from picnc_r.workflows.checking.comparison import agreement
from picnc_r.workflows.checking.crosscheck import claims_on, compared, opened
from tests.checking.runs import RUNS, make
from tests.support import need_r

pytestmark = pytest.mark.filterwarnings("ignore::picnc_r.PicncWarning")

# The only numbers that may go unchecked. None is an estimate, error or p value of a mixed model.
MAY_BE_UNCHECKED = re.compile(
    r"outliers: (low|high|residual|dropped)|environments: adjusted|crosses: same_side"
    r"|variances: at_boundary|predictions: x|conservation: .*|loci: weight"
    r"|contributions: crosses|shortlist: share"
)
# Both sides simulate these, grow random trees or take a small difference: a gross change shows.
SIMULATED = re.compile(
    r"(mean_accuracy|accuracy|differences): (se|low|high)|symmetry: (expected|p)|held_out: picnc"
    r"|gains: .*"
)


def mutated(column, is_simulated):
    if column.dtype == bool:
        return ~column
    if column.dtype.kind == "i":
        return column + 1
    if re.match(r"(p|fdr)\b|(p|fdr)_", column.name):  # a tiny p is judged by its logarithm
        return 1.03 * column**0.95 + is_simulated * column.max()
    largest = column.abs().max()
    if is_simulated:
        return column + largest
    return column + 0.03 * (column.abs() if largest > 1e-3 else 1)  # some are zero throughout


@pytest.mark.parametrize("name", [*RUNS, "train"])
def test_each_changed_column_and_each_lost_table_is_caught(name, simulated):
    if name == "train":
        need_r("ranger")
        files = {key: simulated[key] for key in ("genome", "genes", "conservation")}
        sizes = {"sites": 2000, "trees": 20, "tree_sites": 500, "node_size": 20}
        result = picnc_r.train(**files, **sizes, embedder="none", engine="fast", quiet=True)
    else:
        result = make(name)
    run = opened(folder := Path(result.as_folder(model_alone=False)))
    claims = claims_on(run, Common(threads=1, quiet=True))
    verdicts = compared(run, claims).set_index("quantity")["verdict"]
    assert not list(verdicts.index[verdicts == "DIFFER"])
    for table, rows in run.tables.items():
        own = [pair for pair in claims if pair[0] == table]
        numbers = rows.select_dtypes(["number", "bool"]).dropna(axis=1, how="all")
        for column in numbers.columns[:: 1 if numbers.shape[1] < 40 else 20]:
            quantity = f"{table}: {column}"
            if verdicts.get(quantity) == "unchecked":
                assert MAY_BE_UNCHECKED.fullmatch(quantity)
                continue
            changed = rows.assign(
                **{column: mutated(rows[column], bool(SIMULATED.fullmatch(quantity)))}
            )
            assert "DIFFER" in agreement({table: changed}, own)["verdict"].array, quantity
    for table in run.tables:
        (folder / f"{table}.tsv").unlink()
    lost = compared(opened(folder), claims)
    assert list(lost.query("verdict == 'DIFFER'")["quantity"]) == list(run.tables)


def reversed_blues(blues):
    return property(lambda fit: replace(blues.func(fit), values=blues.func(fit).values[::-1]))


def changed(change):
    return lambda function: lambda *given, **named: change(function(*given, **named))


def with_errors_inflated(fit):
    return replace(fit, covariance=1.1 * fit.covariance)


MIXED, TRIALS = "picnc_r.methods.mixed", "picnc_r.methods.trials"
# The run, the code to spoil, the spoiling, and a quantity that must then differ.
FAULTS = [
    ("blues", f"{TRIALS}.field_fit.FieldFit.blues", reversed_blues, "blues: blue"),
    ("blues", f"{MIXED}.fit.Fit.blups", changed(np.negative), "blues: blup"),
    ("gblup", f"{MIXED}.reml.finished", changed(with_errors_inflated), "heritability: se"),
    ("met", f"{MIXED}.fit.Fit.cell_errors", changed(lambda v: 0.9 * v), "predictions: se"),
    ("lmm", f"{MIXED}.inference.Inference.freedom", changed(lambda df: df + 3), "anova: den_df"),
    (
        "lmm of relatives",
        f"{MIXED}.reml.maximise",
        lambda climb: (
            lambda likelihood, bounds, start, _: climb(likelihood, bounds, bounds.start, 1e3)
        ),
        "variances: variance",
    ),
    (
        "kinship",
        "picnc_r.methods.genomic.kernels.Dominance.codes",
        changed(lambda codes: codes + 0.01),
        "dominance: all 48 columns",
    ),
    (
        "prioritize",
        "picnc_r.methods.genomic.weights.permutation_p",
        changed(lambda p: p / 2),
        "accuracy: p",
    ),
    (
        "validate",
        "picnc_r.methods.validation.differences._pooled",
        changed(lambda found: (0.9 * found[0], 0.9 * found[1], found[2])),
        "frequency: p",
    ),
    (
        "classify",
        "picnc_r.methods.diallel.inheritance.limma_inheritance",
        changed(lambda found: found | {"p_bh": found["p"]}),
        "tests: p_bh",
    ),
]


@pytest.mark.parametrize(("name", "place", "spoil", "quantity"), FAULTS, ids=[f[1] for f in FAULTS])
def test_a_fault_in_our_own_code_is_caught(name, place, spoil, quantity, monkeypatch):
    monkeypatch.setattr(place, spoil(resolve_name(place)))
    checked = picnc_r.crosscheck(make(name), threads=1, quiet=True)
    assert not checked.passed
    assert quantity in checked.agreement.query("verdict == 'DIFFER'")["quantity"].array
