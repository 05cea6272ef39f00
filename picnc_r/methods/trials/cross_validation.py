"""Cross-validation of a trial: which records are hidden, and every model's predictions of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from picnc_r.core.errors import PicncError
from picnc_r.core.workers import ALL_CORES, Workers
from picnc_r.methods.forest.ensembles import TreeModel
from picnc_r.methods.genomic.large_effects import LargeEffects
from picnc_r.methods.genomic.study import Analysis, with_separable_lines
from picnc_r.methods.genomic.validation import Split, held_out
from picnc_r.methods.mixed.design import sums
from picnc_r.methods.mixed.engines import FastReml, RemlEngine, announce_reml, fits_run_in
from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.mixed.model import Model, Term
from picnc_r.methods.mixed.solvers import solver_of
from picnc_r.methods.resampling import generator, stratified_folds
from picnc_r.methods.trials.accuracy import Values, accuracy_tables
from picnc_r.methods.trials.environments import simulated_records
from picnc_r.methods.trials.gxe import Gxe
from picnc_r.methods.trials.seasons import GroupedSplit
from picnc_r.methods.trials.trees import TreeInputs

# The share of a hybrid's environments that is hidden when its fold is held out.
HIDDEN_SHARES = {"cv1": 1.0, "cv2-50": 0.5, "cv2-25": 0.25}
NEW_ENVIRONMENTS, NEW_GENOTYPES = {"cv0", "cv00"}, {"cv1", "cv00"}
_MOST_ENV_GROUPS = 20  # up to so many environments are left out one at a time
_SIMULATIONS, _SIMULATED_RECORDS = (100, 500), 500_000  # the fewest and the most; in all


@dataclass(frozen=True, eq=False)
class ValidationFold:
    scheme: str
    repeat: int
    fold: int
    hidden: np.ndarray  # a mask of the records
    predicted: np.ndarray  # the same, or a part of it


@dataclass(frozen=True)
class Plan:
    """Which records to hide (Burgueño and others 2012). Nothing here sees a trait's values.

    Args:
        schemes: `cv1` hides a fold's genotypes everywhere, and `cv2-50` and `cv2-25` in that share
            of their environments. `cv0` hides an environment, and `cv00` both at once.
        folds: Of genotypes. Schemes share a repeat's folds.
        repeats: How often they are drawn.
        seed: Of the draws.
    """

    schemes: Sequence[str]
    folds: int = 5
    repeats: int = 5
    seed: int = 1

    def fits(self, envs: int) -> int:
        """Of each model, in a trial of so many environments."""
        groups, folds = min(envs, _MOST_ENV_GROUPS), self.folds * self.repeats
        counts = {"cv0": groups, "cv00": groups * folds}
        return sum(counts.get(name, folds) for name in set(self.schemes))

    def draw(
        self, genotype: np.ndarray, env: np.ndarray, strata: np.ndarray
    ) -> Iterator[ValidationFold]:
        """The arrays have an item for each record. Every fold gets its share of each stratum, and
        the records of a genotype in one environment are hidden together."""
        _, first, hybrid = np.unique(genotype, return_index=True, return_inverse=True)
        stratum, seed, envs = (
            np.unique(strata[first], return_inverse=True)[1],
            self.seed,
            env.max() + 1,
        )
        cell, cells = pd.factorize(hybrid * envs + env)
        group = stratified_folds(np.zeros(envs), _MOST_ENV_GROUPS, generator(seed, "envs"))[env]
        new_envs = [group == number for number in pd.unique(group)]
        for scheme in dict.fromkeys(self.schemes):
            if scheme == "cv0":  # it draws no genotypes, so a repeat would be the same
                yield from (
                    ValidationFold(scheme, 1, k, new, new) for k, new in enumerate(new_envs, 1)
                )
                continue
            for repeat in range(1, self.repeats + 1):
                fold = stratified_folds(stratum, self.folds, generator(seed, "folds", repeat))[
                    hybrid
                ]
                share, rng = HIDDEN_SHARES.get(scheme, 1), generator(seed, scheme, repeat)
                chosen = _chosen(cells // envs, share, rng)[cell]
                for number in np.unique(fold[chosen]):
                    hidden, name = chosen & (fold == number), (scheme, repeat, int(number) + 1)
                    if scheme != "cv00":
                        yield ValidationFold(*name, hidden, hidden)
                        continue
                    met = (new for new in new_envs if (new & hidden).any())
                    yield from (ValidationFold(*name, hidden | new, hidden & new) for new in met)


def _chosen(hybrid: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """That share of each hybrid's records, rounded at random. CV2 always leaves it one."""
    counts = np.bincount(hybrid)
    wanted = np.floor(share * counts + rng.random(len(counts)))
    wanted = counts if share == 1 else np.minimum(wanted, counts - 1)
    place = np.argsort(np.lexsort((rng.random(len(hybrid)), hybrid)))
    return place - (np.cumsum(counts) - counts)[hybrid] < wanted[hybrid]


class CrossValidation:
    """The folds of one analysis. Every model is trained afresh in each, and predicts the same
    hidden records, in the order of the folds.

    Args:
        analysis: Under compound symmetry. Any other structure is applied, or chosen, in each fold.
        plan: What to hide.
        genotype: For each subject, a number that it shares with any other of its genotype.
        strata: For each record, its type of cross.
        workers: Who shares out the folds.
    """

    def __init__(
        self,
        analysis: Analysis,
        plan: Plan,
        genotype: np.ndarray,
        strata: np.ndarray,
        workers: Workers = ALL_CORES,
    ) -> None:
        self._analysis, self._plan, self._workers, model = analysis, plan, workers, analysis.model
        self._genotype = genotype[model.individual]
        self.folds = list(plan.draw(self._genotype, model.env, strata))
        if idle := set(plan.schemes) - {fold.scheme for fold in self.folds}:
            raise PicncError(
                f"{min(idle)} needs hybrids with records in several environments. Use cv1."
            )
        self._splits = [
            GroupedSplit(
                model,
                np.flatnonzero(~fold.hidden),
                np.flatnonzero(fold.predicted),
                f"{analysis.name}: a fold of {fold.scheme}",
            )
            for fold in self.folds
        ]

    def by_reml(
        self,
        name: str,
        terms: Sequence[Term],
        gxe: Gxe,
        engine: RemlEngine,
        resume: str | None = None,
        search: LargeEffects | None = None,
    ) -> np.ndarray:
        """The predictions of the mixed model with these terms, and any large effects that a
        `search` finds in each fold. `resume` names its checkpoints."""
        splits = [split.with_terms(terms) for split in self._splits]
        usual, times = ("fa2", 3) if gxe.gxe == "auto" else (gxe.gxe, 1)
        costed = [gxe.applied(split.training, usual) for split in splits]
        seconds, task = (
            announce_reml(engine, name, costed, times),
            partial(_by_reml, engine, gxe, search),
        )
        runs_in = fits_run_in(engine, costed[0])
        return np.concatenate(self._workers.run_tasks(task, splits, name, runs_in, seconds, resume))

    def by_trees(
        self, trees: TreeModel, inputs: TreeInputs, seed: int, resume: str | None = None
    ) -> np.ndarray:
        """The predictions of these trees. `resume` names their checkpoints."""
        seeds = (
            generator(seed, f.scheme, f.repeat, f.fold).integers(2**31 - 1) for f in self.folds
        )
        pairs = list(zip(self._splits, map(int, seeds), strict=True))
        seconds = len(pairs) * trees.seconds(len(self._analysis.model), inputs.halves.shape[1])
        task, how = (
            partial(_by_trees, trees, inputs),
            (trees.method, trees.runs_in, seconds, resume),
        )
        return np.concatenate(self._workers.run_tasks(task, pairs, *how))

    def tables(
        self, ids: pd.Index, predictions: Mapping[str, np.ndarray], *, within_folds: bool = True
    ) -> dict[str, pd.DataFrame]:
        """`held_out`, with a column for each model's `predictions`, and its `accuracy_tables`."""
        model, splits = self._analysis.model, self._splits
        records, sizes = np.concatenate([s.test for s in splits]), [len(s.test) for s in splits]
        about = {
            name: np.repeat([getattr(fold, name) for fold in self.folds], sizes)
            for name in ("scheme", "repeat", "fold")
        }
        about |= {
            "id": ids[model.individual[records]],
            "env": self._analysis.envs[model.env[records]],
        }
        hidden = pd.DataFrame({**about, "observed": model.y[records], **predictions})
        # A scheme about known environments is not judged in one that has lost all of its records.
        is_known = ~np.concatenate([split.in_new_env for split in splits])
        is_judged = np.isin(about["scheme"], list(NEW_ENVIRONMENTS)) | is_known
        judged = np.flatnonzero(is_judged & np.concatenate([split.estimable for split in splits]))

        def simulated(scheme: str) -> Values:
            (fit, trials), first = self._simulated, int(np.argmax(about["scheme"] == scheme))
            folds = [fold for fold in self.folds if fold.scheme == scheme]
            task, runs_in = partial(_in_each_trial, fit, trials), fits_run_in(FastReml(), fit.model)
            predicted = np.vstack(self._workers.run_tasks(task, folds, "Errors", runs_in, 0))
            return lambda at: (trials[records[judged[at]]], predicted[judged[at] - first])

        hidden = hidden.take(judged).reset_index(drop=True)
        by_genotype = hidden.assign(id=self._genotype[records[judged]])
        scores = accuracy_tables(
            by_genotype, list(predictions), within_folds=within_folds, simulated=simulated
        )
        return {"held_out": hidden, **scores}

    @cached_property
    def _simulated(self) -> tuple[Fit, np.ndarray]:
        """The fit of all the records, and those records by trials simulated from it."""
        model = self._analysis.model
        fit = FastReml().fit(model if model.is_sparse else model.among_tested())
        errors, rng = model.residual_variances(fit.theta), generator(self._plan.seed, "trials")
        # A correlation ignores scale, so it has a limit as a variance nears zero.
        fit = replace(fit, theta=np.where(fit.theta > 0, fit.theta, 1e-6 * errors.mean()))
        draw = partial(simulated_records, fit.model, list(fit.each_term()), errors, rng)
        count = np.clip(_SIMULATED_RECORDS // len(model), *_SIMULATIONS)
        return fit, np.column_stack([draw() for _ in range(count)])


def _by_reml(engine: RemlEngine, gxe: Gxe, search: LargeEffects | None, split: Split) -> np.ndarray:
    model = split.training
    if model.envs == 1:  # which cannot tell a main effect from its interaction
        model = model.without([term for term in model.terms if term.within_env])
    model = with_separable_lines(model)
    return held_out(gxe.fit(engine, search.extended(model) if search else model), split)


def _by_trees(trees: TreeModel, inputs: TreeInputs, task: tuple[Split, int]) -> np.ndarray:
    split, seed = task
    envs = np.r_[split.training_env, split.env]
    return inputs.predict(trees, split.training, split.individual, envs, seed)


def _in_each_trial(fit: Fit, trials: np.ndarray, fold: ValidationFold) -> np.ndarray:
    """A fold's BLUPs of its hidden records in each simulated trial, under compound symmetry.

    Each has its own variances, by one step of Fisher's scoring. Their errors matter most where they
    only move variance from one term to another, so Py is left as it is.
    """
    model: Model = fit.model
    train, test = np.flatnonzero(~fold.hidden), np.flatnonzero(fold.predicted)
    py, images, squares = np.zeros(trials.shape), [], []
    py[train] = solver_of(model.subset(train)[0]).projection(fit.theta).times(trials[train])
    for term in model.terms:
        effect = model.inner(term).columns[:, 0] if term.within_env else 0 * model.env
        cell, size = model.individual * (effect.max() + 1) + effect, len(term.structure)
        totals = sums(cell, py, size * (effect.max() + 1))
        image = term.structure.times(totals.reshape(size, -1)).reshape(totals.shape)
        images.append(image[cell[test]])
        squares.append(np.einsum("ct,ct->t", totals, image))
    if model.residual != "known":
        squares.append(model.residual_scale @ py**2)
    # The score has the mean zero over the trials, and its covariance is the information.
    scores = (squares - np.mean(squares, axis=1, keepdims=True)) / 2
    steps = np.linalg.pinv(scores.T, 1e-6) * scores.shape[1]
    variances = (fit.theta[:, None] + steps).clip(0)
    return np.einsum("krt,kt->rt", images, variances[: len(images)]).astype(np.float32)
