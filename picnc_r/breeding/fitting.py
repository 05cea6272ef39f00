"""Run many fits."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

from picnc_r.breeding.analyses import Analysis
from picnc_r.engines.reml.choice import announce
from picnc_r.engines.reml.least_squares import least_squares
from picnc_r.engines.reml.model import Fit, Model, RemlEngine
from picnc_r.running.tasks import is_long, run_tasks
from picnc_r.running.workers import Item, Value

_WORTH_ALL_CORES = 4000  # individuals


def steady_rounding(individuals: int) -> AbstractContextManager[Any]:
    """One BLAS thread gives the same last digits on any machine; only large matrices need more."""
    return threadpool_limits(1) if individuals < _WORTH_ALL_CORES else nullcontext()


def run_fits(
    in_r: bool,
    function: Callable[[Item], Value],
    items: Sequence[Item],
    description: str,
    seconds: float,
    resume: str | None = None,
) -> list[Value]:
    """R fits one model at a time, so it gets processes where they repay their start."""
    long = is_long(seconds)
    processes, in_turn = in_r and long, in_r and not long
    resume = resume if long else None
    return run_tasks(
        function, items, description, processes=processes, threaded=in_turn, resume=resume
    )


def checkpoint_name(analysis: Analysis, part: object) -> str:
    """Safe as a file name, whatever the trait is called."""
    return hashlib.sha256(repr((analysis.labels, part)).encode()).hexdigest()[:16]


def fit_all(
    engine: RemlEngine, models: Sequence[Model], description: str, reported: bool = False
) -> list[Fit]:
    if not models:
        return []
    seconds, fit = announce(engine, description, models), partial(_fit, engine, reported)
    if len(models[0].terms[0].kernel if models[0].terms else ()) >= _WORTH_ALL_CORES:
        return list(map(fit, models))
    # A reported fit stays in this process, so that its R object is within reach.
    return run_fits(engine.in_r, fit, models, description, 0 if reported else seconds)


def _fit(engine: RemlEngine, reported: bool, model: Model) -> Fit:
    if model.terms or model.residual_by_env:
        return engine.fit(model, reported=reported)
    return least_squares(model)
