"""The REML engines: our own solvers or R's packages, what each costs, and the choice of one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np
import pandas as pd

from picnc_r.core import log
from picnc_r.core.costs import RATES, announce
from picnc_r.core.engines import too_slow, uses_r
from picnc_r.core.memory import machine_bytes, require_memory
from picnc_r.core.options import Engine
from picnc_r.core.workers import RunsIn
from picnc_r.methods.mixed.equations import least_squares_equations
from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.mixed.forms import (
    Correlated,
    Diagonal,
    Factors,
    Independent,
    Same,
    Symmetric,
    Unstructured,
)
from picnc_r.methods.mixed.model import Model, Term
from picnc_r.methods.mixed.reml import REFIT, REPORTED, Bounds, fit_at, least_squares, reml
from picnc_r.methods.mixed.solvers import related_effects, split_symmetry, suits_dense
from picnc_r.methods.mixed.structures import Grid, Identity
from r_bridge.errors import RCallError
from r_bridge.mixed import lme4_reml
from r_bridge.packages import dense_reml, qgg_greml

if TYPE_CHECKING:
    from picnc_r.methods.mixed.refits import Refitter


class RemlEngine(Protocol):
    runs_in: RunsIn
    refit_share: float  # of a fit's time, for a refit with one more term

    def fit(self, model: Model, *, reported: bool = False, start: np.ndarray | None = None) -> Fit:
        """A fit whose variances are `reported` converges further and keeps what R said."""

    def refitter(self, model: Model) -> "Refitter": ...

    def seconds(self, model: Model) -> float: ...

    def bytes(self, model: Model) -> float: ...


def _has_closed_form(model: Model) -> bool:
    return not model.terms and model.residual == "one"


# --- The fast engine.

_USUAL_STEPS = 8


def sparse_fits_run_in(engine: RemlEngine) -> RunsIn:
    """CHOLMOD's wrapper holds the GIL, so our sparse fits need processes as Python code does."""
    return "python" if engine.runs_in == "compiled" else engine.runs_in


def fits_run_in(engine: RemlEngine, model: Model) -> RunsIn:
    return sparse_fits_run_in(engine) if model.is_sparse else engine.runs_in


class FastReml:
    runs_in: RunsIn = "compiled"
    refit_share = 0.25

    def fit(self, model: Model, *, reported: bool = False, start: np.ndarray | None = None) -> Fit:
        if _has_closed_form(model):
            return least_squares(model)
        return reml(model, REPORTED if reported else REFIT, start)

    def refitter(self, model: Model) -> "Refitter":
        from picnc_r.methods.mixed.refits import FastRefitter

        return FastRefitter(model)

    def seconds(self, model: Model) -> float:
        steps = _USUAL_STEPS * (1 + 2 * any(term.factors for term in model.terms))
        a_step = RATES["REML record"] * len(model) * (len(model.parameters) + 4)
        blocks, gaps = _blocks(model), _gaps(model)
        if gaps is None:
            return steps * (a_step + _inverting(blocks)) / (8 if model.envs == 1 else 1)
        # The kinship's eigenvectors serve every step, and the blocks only the errors.
        return steps * (a_step + _inverting([gaps]) / 2) + _inverting(blocks) / 2

    def bytes(self, model: Model) -> float:
        columns = len(model) * (len(model.parameters) + 4) * (model.fixed.columns.shape[1] + 3)
        return 8.0 * ((len(model.terms) / 2 + 2) * sum(n**2 for n in _blocks(model)) + columns)


def _inverting(sizes: Sequence[int]) -> float:
    return sum(4 * RATES["inversion"] * n**3 + RATES["REML block"] for n in sizes)


def _gaps(model: Model) -> int | None:
    """The empty cells, where a table is full enough for a step to invert only those."""
    if model.is_sparse or not model.is_table or model.envs == 1:
        return None
    from picnc_r.methods.mixed.rotated import Rotated

    tested = len(np.unique(model.individual))
    most = tested * max(1, sum(term.factors for term in model.terms))
    return tested * model.envs - len(model) if Rotated.table_of(model, most) else None


def _blocks(model: Model) -> list[int]:
    """The sizes of the dense matrices that a step inverts."""
    if model.is_sparse:
        return []
    from picnc_r.methods.mixed.blocks import Blocks, alike_environments

    if not Blocks.suits(split_symmetry(model)[0]):
        if suits_dense(model):
            return [len(model)]
        return [sum(related_effects(model, shared=True)), *related_effects(model, shared=False)]
    shared = len(np.unique(model.individual)) * (1 + sum(term.factors for term in model.terms))
    return [shared] * (model.envs > 1) + [len(rows) for rows in alike_environments(model)]


# --- The R engine: qgg with kinships, lme4 without, and base R for what neither can fit.

Package = Literal["qgg", "lme4", "base"]
_USUAL_R_STEPS = 15


def _r_seconds(package: Package, records: int, parameters: int, fixed: int) -> float:
    if package == "lme4":
        return RATES["lme4 record"] * records * (parameters + fixed**2 / 100) + RATES["R call"]
    a_cell = RATES["inversion"] * records + RATES["qgg cell"] * min(parameters, 8)
    return _USUAL_R_STEPS * a_cell * records**2 + RATES["R call"]


def _r_bytes(package: Package, records: int, terms: int, fixed: int) -> float:
    return 8.0 * records * (6 * fixed if package == "lme4" else (3 * terms + 8) * records)


@dataclass
class RReml:
    """A model that its package cannot fit goes to base R."""

    package: Package
    runs_in: RunsIn = "r"
    refit_share: float = 1.0
    held: Sequence[Term] = ()  # base R leaves these at a fit's `start`

    def fit(self, model: Model, *, reported: bool = False, start: np.ndarray | None = None) -> Fit:
        if _has_closed_form(model):
            return least_squares(model)
        if self.package == "qgg" and _suits_qgg(model):
            return _by_qgg(model, reported, start)
        bounds = Bounds.of(model)
        if self.package == "lme4" and suits_lme4(model):
            try:
                value = _by_lme4(model, bounds)
            except RCallError as error:
                if reported:
                    log.warn(f"lme4 failed ({error}), so picnc's own solver fits this model")
                return FastReml().fit(model, reported=reported, start=start)
        else:
            if start is None or not self.held:
                start = FastReml().fit(model, reported=reported, start=start).theta
            value = _by_base_r(model, start, self.held)
        # Neither gives standard errors, so those are ours, at R's estimates.
        fit = fit_at(model, value["parameters"].clip(bounds.lowest, bounds.highest))
        said = {"loglik": float(value["loglik"][0]), "effects": value["effects"], "py": value["py"]}
        return replace(fit, **said, from_r={"fit": value["fit"]} if reported else {})

    def refitter(self, model: Model) -> "Refitter":
        from picnc_r.methods.mixed.refits import PlainRefitter

        return PlainRefitter(self, model)

    def seconds(self, model: Model) -> float:
        return _r_seconds(self.package, len(model), len(model.parameters), model.fixed.size)

    def bytes(self, model: Model) -> float:
        return _r_bytes(self.package, len(model), len(model.terms), model.fixed.size)


def _suits_qgg(model: Model) -> bool:
    return model.residual == "one" and all(
        term.form in (Same(), Independent()) and not term.structure.correlations
        for term in model.terms
    )


def suits_lme4(model: Model) -> bool:
    def suits(term: Term) -> bool:
        is_grouped = term.form == Independent() and list(model.written(term).effects) == [()]
        has_form = is_grouped or isinstance(term.form, Same | Unstructured)
        return has_form and isinstance(term.structure, Identity)

    return model.residual == "one" and all(map(suits, model.terms))


def _by_lme4(model: Model, bounds: Bounds) -> dict[str, Any]:
    """lme4 codes the named variables itself, so its answer is carried over to our columns."""
    frame, bars = model.named, [model.written(term) for term in model.terms]
    codes = {frame.individual: model.individual, frame.env: model.env, **model.design}
    used = {name for bar in bars for name in bar.group}
    data = {name: pd.Categorical(codes[name] + 1) for name in used - frame.variables.keys()}
    variables = {**frame.variables, **data, frame.response: model.y}
    value = lme4_reml(variables, frame.response, frame.fixed, bars, 1 / model.residual_scale)
    own = [
        term.form.of_loadings(root) if isinstance(term.form, Unstructured) else root[0] ** 2
        for term, root in zip(model.terms, value["loadings"], strict=True)
    ]
    if bounds.are_undercut(theta := np.concatenate([*own, value["residual"]])):
        raise RCallError("the records have next to no error, where its search stops anywhere")
    plain = least_squares_equations(replace(model, y=value["fixed_part"]))
    loglik = value["loglik"] - plain.log_determinant / 2
    has_slopes = any((model.inner(term).values != 1).any() for term in model.terms)
    if has_slopes and reml(model, REFIT).loglik > loglik[0] + 1e-3:
        raise RCallError("it stopped short of the peak, as it may with a covariate far from zero")
    return value | {"parameters": theta, "loglik": loglik, "effects": plain.solution}


def _by_qgg(model: Model, reported: bool, start: np.ndarray | None) -> Fit:
    # qgg has one residual variance; dividing each record by its scale makes that true.
    root = model.residual_scale**-0.5
    both = 1.0 if np.all(root == 1) else np.outer(root, root)
    tested = model.among_tested()
    kernels = {term.name: _record_kernel(tested, term) * both for term in tested.terms}
    x = model.fixed.dense() * root[:, None]
    value = qgg_greml(model.y * root, x, kernels, start, reported)
    from_r: dict[str, object] = {}
    if reported:
        plain, names = value["uncorrected"], [*kernels, "residual"]
        from_r = {"fit": value["fit"], "own_steps": int(value["own_steps"][0])}
        from_r["uncorrected"] = plain and {
            "variances": dict(zip(names, plain["variances"].tolist(), strict=True)),
            "llik": float(plain["llik"][0]),
        }
    loglik = float(value["loglik"][0] + np.log(root).sum())
    estimates = value["variances"], value["covariance"], value["at_boundary"]
    return Fit(model, *estimates, loglik, value["effects"], value["py"] * root, from_r)


def _record_kernel(model: Model, term: Term) -> np.ndarray:
    from picnc_r.methods.mixed.dense import submatrix

    kernel = submatrix(term.structure.matrix, model.levels(term))
    if term.over is None:
        return kernel * (model.env[:, None] == model.env) if term.within_env else kernel
    inner = model.inner(term).dense()
    return kernel * (inner @ term.covariance(np.ones(1), inner.shape[1]) @ inner.T)


# Base R's own statement of each form.
_ACROSS = {
    Same: "same",
    Independent: "independent",
    Diagonal: "diagonal",
    Factors: "factors",
    Unstructured: "unstructured",
    Symmetric: "symmetric",
    Correlated: "correlated",
}


def _by_base_r(model: Model, start: np.ndarray, held: Sequence[Term]) -> dict[str, Any]:
    terms: dict[str, dict[str, Any]] = {}
    for term in model.terms:
        structure, (present, levels) = (
            term.structure,
            np.unique(model.levels(term), return_inverse=True),
        )
        inner = model.inner(term).dense()
        terms[f"{len(terms) + 1} {term.name}"] = described = {
            "across": _ACROSS[type(term.form)],
            "factors": term.factors,
            "held": term in held,
            "levels": levels + 1,
            "x": inner @ term.form.basis if isinstance(term.form, Unstructured) else inner,
        }
        if isinstance(structure, Grid):
            described["places"] = structure.places
        elif not isinstance(structure, Identity):
            described["kernel"] = structure.among(present).matrix
    residual = model.residual, model.residual_scale
    return dense_reml(model.y, model.fixed.dense(), terms, model.env + 1, *residual, start)


# --- Choose the REML engine, and say what its work will cost.


def reml_engine(
    engine: Engine,
    package: Package,
    records: int,
    fixed: int = 1,
    fits: float | None = None,
    reason: str | None = None,
) -> RemlEngine:
    """`package` is the one that can fit the model, whose largest has so many `records` and `fixed`
    effects. `auto` keeps to the fast engine for a `reason`, or if so many `fits` take R long."""
    if engine == "fast":
        uses_r("REML", package, engine)
        return FastReml()
    needed, obstacle = _r_bytes(package, records, 4, fixed), None
    seconds = (fits or 0) * _r_seconds(package, records, 4, fixed)
    name = "base R" if package == "base" else package
    if needed > machine_bytes():
        obstacle = f"{name} would need about {needed / 1e9:,.0f} GB for {records:,} records"
    elif engine == "auto" and package == "base":
        obstacle = "no R package fits this model; `picnc crosscheck` confirms it in base R"
    elif engine == "auto":
        obstacle = too_slow(name, engine, seconds) or reason
    return RReml(package) if uses_r("REML", package, engine, obstacle) else FastReml()


def announce_reml(
    engine: RemlEngine, what: str, models: Sequence[Model], times: float = 1
) -> float:
    """Estimate `times` fits of each model, refuse what cannot fit, and give the seconds."""
    needed = max(map(engine.bytes, models))
    require_memory(needed, f"A model of {max(map(len, models)):,} records")
    seconds = times * sum(map(engine.seconds, models))
    fast = None if isinstance(engine, FastReml) else times * sum(map(FastReml().seconds, models))
    announce(what, seconds, memory=needed, fast=fast)
    return seconds
