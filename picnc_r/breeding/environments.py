"""Each environment on its own, and how the environments agree."""

from dataclasses import replace

import numpy as np
import pandas as pd

from picnc_r.breeding.analyses import Analysis, is_constant
from picnc_r.breeding.fitting import fit_all
from picnc_r.breeding.parameters import likelihood_ratios, ratio_table, reduced_fits, variance_table
from picnc_r.engines.reml.blocks import inseparable_terms
from picnc_r.engines.reml.model import Model, RemlEngine
from picnc_r.running import journal

_FEWEST_SPARE_RECORDS = 10


def each_alone(analysis: Analysis, engine: RemlEngine) -> pd.DataFrame:
    """A row an environment: variances, heritabilities and tests from its records only."""
    model = analysis.model
    main = replace(model, terms=[t for t in model.terms if not t.within_env], residual_by_env=False)
    alone = {e: main.subset(np.flatnonzero(model.env == e))[0] for e in range(len(analysis.envs))}
    usable = {env: one for env, one in alone.items() if _can_stand_alone(one)}
    if skipped := len(alone) - len(usable):
        journal.note(f"{analysis.name}: {skipped} environments have too few records to fit alone")
    models = list(usable.values())
    fitted = list(zip(models, fit_all(engine, models, "Each environment"), strict=True))
    reduced, rows = reduced_fits(engine, fitted, "Tests in each environment"), {}
    for env, (one, fit), others in zip(usable, fitted, reduced, strict=True):
        ratios = ratio_table(one, fit).set_index("parameter")
        rows[env] = pd.concat(
            [
                variance_table(one, fit).set_index("component")["variance"],
                ratios["value"],
                ratios["scaled"].add_suffix("_scaled"),
                likelihood_ratios(one, fit, others).set_index("term")["p"].add_prefix("p_"),
            ]
        )
    counts = np.bincount(model.env)
    table = {"env": analysis.envs, "n": counts, "mean": np.bincount(model.env, model.y) / counts}
    return pd.DataFrame(table).join(pd.DataFrame(rows).T)


def _can_stand_alone(model: Model) -> bool:
    enough = len(model) >= model.fixed.shape[1] + _FEWEST_SPARE_RECORDS
    return enough and not is_constant(model) and not inseparable_terms(model)


def observed_correlations(analysis: Analysis) -> pd.DataFrame:
    """Compound symmetry expects these to be alike; one that stands out may belong in --by."""
    seen = ~np.isnan(analysis.observed) * 1.0
    r = pd.DataFrame(analysis.observed).corr(min_periods=5).to_numpy()
    a, b = np.triu_indices(len(analysis.envs), 1)
    shared = (seen.T @ seen)[a, b].astype(int)
    pairs = {"env1": analysis.envs[a], "env2": analysis.envs[b]}
    return pd.DataFrame({**pairs, "shared": shared, "r": r[a, b]})
