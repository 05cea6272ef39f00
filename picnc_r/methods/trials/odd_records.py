"""Records that would mislead a fit: slips, a site that hardly varies, or a trial given twice."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from picnc_r.core import log
from picnc_r.core.errors import PicncError, first_few
from picnc_r.methods.genomic.study import Analysis
from picnc_r.methods.mixed.equations import least_squares_residuals
from picnc_r.methods.mixed.model import Model
from picnc_r.methods.trials.outliers import most_slips

_FEWEST_COPIED = 10  # different values; fewer may agree by chance, as scores do
_FLAT_BY_CHANCE = 1e-3
_FAR, _APART = 6, 1.8  # robust SDs from the median; and times the distance of the next record
_FEWEST_TO_JUDGE = 10  # records of an environment


def warn_of_slips(analysis: Analysis) -> None:
    """One misplaced decimal point can take all the variance, and win. But it may be a true winner,
    so it is named and kept. A skewed trait's tail has no gap, and is not named."""
    model = analysis.model
    y = pd.Series(model.y).groupby(model.env)
    distances = np.abs(model.y - y.transform("median"))
    spreads = 1.4826 * distances.groupby(model.env).transform("median").to_numpy()
    is_judged = (spreads > 0) & (y.transform("size").to_numpy() >= _FEWEST_TO_JUDGE)
    sizes = np.zeros(len(model))
    np.divide(distances.to_numpy(), spreads.clip(np.median(spreads)), out=sizes, where=is_judged)
    worst = np.argsort(-sizes, kind="stable")[: int(most_slips(len(model))) + 1]
    gaps = np.flatnonzero(sizes[worst[:-1]] > np.maximum(_FAR, _APART * sizes[worst[1:]]))
    if not len(gaps):
        return
    slips, frame = worst[: gaps[-1] + 1], model.named
    ids, envs = np.asarray(frame.variables[frame.individual]), analysis.envs[model.env[slips]]
    names = [f"{who} in {env}" if env else who for who, env in zip(ids[slips], envs, strict=True)]
    log.warn(
        f"{analysis.name}: the records of {first_few(names)} stand far apart from the rest, by up "
        f"to {sizes.max():,.0f} standard deviations, and sway every prediction. Check them for "
        "slips. If the trait is skewed, give ``transform``."
    )


def shared_variance(model: Model) -> float:
    """The mean product of one genotype's records in two environments, beyond the fixed effects. It
    estimates the main effect's variance with no weights, and is 0 if no genotype recurs."""
    y = least_squares_residuals(model, model.y[:, None])[:, 0]
    counts = np.bincount(model.individual)
    products = (np.bincount(model.individual, y) ** 2).sum() - y @ y
    return float(products / max(counts @ (counts - 1), 1))


def levelled(analysis: Analysis) -> Analysis:
    """A site with little disease has a small spread, and errors as small. Where environments share
    their variances, its weight would hold them all down, and shrink every prediction to nothing.
    So its errors are raised to those of the median environment."""
    from scipy.special import chdtr

    model = analysis.model
    records = pd.DataFrame({"y": model.y, "error": model.residual_scale}).groupby(model.env)
    spread, df = records["y"].var().to_numpy(), records.size().to_numpy() - 1
    shared, errors = shared_variance(model), records["error"].mean().to_numpy()
    usual = np.sort(errors)[len(errors) // 2]
    is_flat = (spread < shared / 2) & (errors < usual / 2)
    is_flat[is_flat] = chdtr(df[is_flat], (df * spread)[is_flat] / shared) < _FLAT_BY_CHANCE
    if not is_flat.any():
        return analysis
    log.warn(
        f"{analysis.name} varies far less in {first_few(analysis.envs[is_flat])} than the other "
        "environments imply, so those records have the median environment's errors in place of "
        "their own. ``gxe=fa1`` gives each environment its own scale."
    )
    scale = model.residual_scale + np.where(is_flat, usual - errors, 0)[model.env]
    return replace(analysis, model=replace(model, residual_scale=scale))


def require_distinct_environments(analysis: Analysis) -> None:
    """One trial under two names would pass for two that have no error."""
    model = analysis.model
    cell = np.unique(model.individual + 1j * model.y, return_inverse=True)[1]
    if cell.max() + 1 in (len(model), len(np.unique(model.individual))):
        return  # no value recurs, or the trait has no error anywhere
    ones = np.ones(len(model))
    by_value, by_genotype = (
        sparse.csr_array((ones, (row, model.env))) for row in (cell, model.individual)
    )
    same, both = (by_value.T @ by_value).tocoo(), (by_genotype.T @ by_genotype).tocsr()
    is_copy = (
        (same.row < same.col)
        & (same.data >= _FEWEST_COPIED)
        & (same.data == both[same.row, same.col])
    )
    for pair in np.c_[same.row, same.col][is_copy]:
        if len(np.unique(pd.DataFrame(analysis.observed[:, pair]).dropna())) >= _FEWEST_COPIED:
            raise PicncError(
                f"{analysis.name}: {first_few(analysis.envs[pair])} have the same value for every "
                "genotype that they share, so one trial seems to be there twice. Keep one copy."
            )
