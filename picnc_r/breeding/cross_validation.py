"""Cross-validation of a trial: every model predicts the same hidden records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

import numpy as np
import pandas as pd

from picnc_r.breeding.analyses import Analysis
from picnc_r.breeding.fitting import checkpoint_name, run_fits
from picnc_r.breeding.prediction import Split, held_out
from picnc_r.breeding.schemes import turns
from picnc_r.breeding.tree_models import TreeInputs
from picnc_r.engines.forest.trials import TreeModel
from picnc_r.engines.reml.choice import announce
from picnc_r.engines.reml.model import RemlEngine, Term
from picnc_r.errors import PicncError
from picnc_r.running.options import AtLeast, Common
from picnc_r.running.seeds import generator

ModelName = Literal["gblup", "additive", "gaussian", "bagging", "random-forest", "boosting"]


@dataclass(frozen=True, kw_only=True)
class ValidationOptions:
    cv: Annotated[
        Sequence[Literal["cv1", "cv2-50", "cv2-25"]],
        "validate by hiding hybrids everywhere, or in half or a quarter of their environments",
    ] = ()
    models: Annotated[
        Sequence[ModelName], "models to compare (default: gblup and, with --dominance, additive)"
    ] = ()
    folds: Annotated[int, "folds of hybrids", AtLeast(2)] = 5
    repeats: Annotated[int, "times the folds are drawn", AtLeast(1)] = 5
    cross_type: Annotated[str | None, "column whose levels every fold shares evenly"] = None
    location: Annotated[str | None, "column of locations, for the trees"] = None
    year: Annotated[str | None, "column of years, for the trees"] = None
    trees: Annotated[int | None, "trees a model (default: 500; boosting 250)", AtLeast(1)] = None


@dataclass(frozen=True, eq=False)
class Contenders:
    engine: RemlEngine
    models: Mapping[str, Sequence[Term] | TreeModel]
    inputs: TreeInputs | None  # for the trees


def cross_validate(
    analysis: Analysis,
    contenders: Contenders,
    ids: pd.Index,
    strata: np.ndarray,
    options: ValidationOptions,
    common: Common,
) -> pd.DataFrame:
    """A row for each hidden record of each scheme and repeat, with a column for each model."""
    model, schemes = analysis.model, list(dict.fromkeys(options.cv))
    plan = options.folds, options.repeats, common.seed
    every = list(turns(model.individual, strata[analysis.rows], schemes, *plan))
    if idle := set(schemes) - {turn.scheme for turn in every}:
        raise PicncError(
            f"{min(idle)} needs hybrids with records in several environments. Use cv1."
        )
    splits, tables = [], []
    for turn in every:
        train, test = np.flatnonzero(~turn.hidden), np.flatnonzero(turn.hidden)
        splits.append(Split(model, train, test, f"{analysis.name}: a fold of {turn.scheme}"))
        about = {"scheme": turn.scheme, "repeat": turn.repeat, "fold": turn.fold}
        records = {"id": ids[model.individual[test]], "env": analysis.envs[model.env[test]]}
        tables.append(pd.DataFrame({**about, **records, "observed": model.y[test]}))
    streams = (generator(common.tree_seed, t.scheme, t.repeat, t.fold) for t in every)
    seeds = [stream.integers(2**31 - 1) for stream in streams]
    hidden = pd.concat(tables, ignore_index=True)
    for name, contender in contenders.models.items():
        resume = checkpoint_name(analysis, name)
        if isinstance(contender, TreeModel):
            assert contenders.inputs
            seconds = len(splits) * contender.seconds(len(model), contenders.inputs.halves.shape[1])
            task = partial(_by_trees, contender, contenders.inputs)
            pairs = list(zip(splits, seeds, strict=True))
            predicted = run_fits(contender.in_r, task, pairs, name, seconds, resume)
        else:
            variants = [split.with_terms(contender) for split in splits]
            engine = contenders.engine
            seconds = announce(engine, name, [split.training for split in variants])
            fit = partial(held_out, engine)
            predicted = run_fits(engine.in_r, fit, variants, name, seconds, resume)
        hidden[name] = np.concatenate(predicted)
    # An environment without training records has no mean, so no model is judged in it.
    return hidden[np.concatenate([split.estimable for split in splits])].reset_index(drop=True)


def _by_trees(trees: TreeModel, inputs: TreeInputs, task: tuple[Split, int]) -> np.ndarray:
    split, seed = task
    return inputs.predict(trees, split.training, split.individual, split.env, int(seed))
