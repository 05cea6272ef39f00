"""One field trial, fitted with its genotypes random and with them fixed."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from picnc_r.core import log
from picnc_r.core.errors import PicncError, first_few
from picnc_r.methods.mixed.engines import FastReml, RemlEngine
from picnc_r.methods.mixed.equations import (
    inseparable_terms,
    is_constant,
    least_squares_residuals,
)
from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.mixed.frame import Written
from picnc_r.methods.mixed.model import Model, Term
from picnc_r.methods.mixed.reml import RESIDUAL_FLOOR, NoConvergenceError, fit_at, least_squares
from picnc_r.methods.mixed.structures import Grid, Identity
from picnc_r.methods.trials.field_fit import FIELD, GENOTYPE, FieldFit, unlinked_effects
from picnc_r.methods.trials.plots import FixedEffects, Plots

Spatial = Literal["auto", "ar1", "ar1-nugget", "none"]
# Chi-square at p = 0.01, by the parameters that a field adds. One that wins by chance understates
# the errors, whereas one too weak to show gains little.
_CLEAR_RISE = {2: 9.2103, 3: 11.3449}


def fit_field(
    plots: Plots, spatial: Spatial = "auto", engine: RemlEngine | None = None
) -> FieldFit:
    """Fit y = genotype + design + slopes + blocks + field + error by REML.

    Args:
        plots: One trait in one environment. If its design raises `DesignError`, its `relaxed()`
            can be fitted.
        spatial: The field is AR1 x AR1 (Gilmour, Cullis and Verbyla 1997), as the whole residual
            or beside an independent nugget. `auto` takes the latter where a likelihood-ratio test,
            with genotypes random, gives p < 0.01.
        engine: Our own solver, unless another is given.
    """
    engine, (genotype, names) = engine or FastReml(), plots.genotypes
    both = plots.genotypes_fixed, FixedEffects.of(plots, with_genotypes=False)
    with_genotypes, plain = (effects.model for effects in both)
    if is_constant(plain):
        fits = {"none": least_squares(plain)}
        return FieldFit(plots, "none", fits, least_squares(with_genotypes), False, *both)
    levels = {str(name): pd.factorize(values)[0] for name, values in plots.blocks.items()}
    terms = [Term(plots.id_column, Identity(len(names)), source=GENOTYPE)]
    for name, codes in levels.items():
        written = Written([()], plots.named[1][name])
        terms.append(Term(name, Identity(codes.max() + 1), design=name, written=written))
    fits = _spatial_fits(plots, replace(plain, terms=terms, design=levels), spatial, engine)
    chosen = _choice(fits)
    random = fits[chosen]
    # Beside fixed genotypes nothing tells unlinked levels apart, so their BLUPs are taken off.
    with_genotypes = replace(with_genotypes, y=plain.y - unlinked_effects(plots, random).values)
    others = random.with_terms(
        [t for t in random.model.terms if t.source != GENOTYPE and t.design not in plots.unlinked]
    )
    model = replace(
        others.model, y=with_genotypes.y, fixed=with_genotypes.fixed, frame=with_genotypes.frame
    )
    # With genotypes fixed, only replicated plots say anything about the variances.
    borrows = bool(
        np.median(np.bincount(genotype)) < 2 or (model.terms and inseparable_terms(model))
    )
    if not model.terms or (len(plots) > model.fixed.size and is_constant(with_genotypes)):
        fixed, borrows = least_squares(with_genotypes), False
    elif borrows:
        fixed = replace(fit_at(model, others.theta), covariance=others.covariance)
    else:
        fixed = engine.fit(model, reported=True, start=others.theta)
    return FieldFit(plots, chosen, fits, fixed, borrows, *both)


def _spatial_fits(
    plots: Plots, model: Model, spatial: Spatial, engine: RemlEngine
) -> dict[str, Fit]:
    names = ["none"]
    if plots.places.size and len(plots) > 1:
        names = ["none", "ar1-nugget"] if spatial == "auto" else [spatial]
    fits = {}
    for name in names:
        try:
            candidate = _separable(plots, _with_field(plots, model, name))
            fits[name] = engine.fit(candidate, reported=True)
        except NoConvergenceError as error:
            if not fits:
                raise PicncError(f"{plots.where}: {error}") from None
            log.warn(f"{plots.where}, ``spatial={name}`` did not converge, and is left out")
    return fits


def _choice(fits: dict[str, Fit]) -> str:
    first, *others = fits
    for name in others:
        added = 1 + len(fits[name].model.terms[-1].structure.correlations)
        if 2 * (fits[name].loglik - fits[first].loglik) > _CLEAR_RISE[added]:
            return name
    return first


def _with_field(plots: Plots, model: Model, spatial: str) -> Model:
    if spatial == "none":
        return model
    grid = Grid(*plots.places.to_numpy(int).T)
    term = Term("residual", grid, source=FIELD, design=":field")
    model = replace(
        model, terms=[*model.terms, term], design={**model.design, ":field": grid.level_of_plot}
    )
    if spatial == "ar1-nugget":
        return model
    # The equations need some independent error, and this much changes no digit that is shown.
    trace = RESIDUAL_FLOOR * least_squares_residuals(model, model.y[:, None]).var()
    return replace(model, residual_scale=trace * model.residual_scale, residual="known")


def _separable(plots: Plots, model: Model) -> Model:
    repeats = [term for term in inseparable_terms(model) if term.source != FIELD]
    if blocks := [term.name for term in repeats if term.source != GENOTYPE]:
        log.warn(
            f"{plots.where}, the blocks {first_few(blocks)} are left out: they have one level, or "
            "only repeat the plots, the genotypes or another factor"
        )
    return model.without(repeats)
