"""The fit of several traits together. A `TraitFit` shows one trait's part as a fit of its own."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations, combinations_with_replacement

import numpy as np
import pandas as pd

from picnc_r.core.errors import PicncError, first_few
from picnc_r.core.memory import require_memory, without_caches
from picnc_r.methods.genomic.joint_model import (
    RESIDUAL,
    JointModel,
    TraitModel,
    effect_groups,
    side_by_side,
)
from picnc_r.methods.genomic.study import Analysis
from picnc_r.methods.mixed.design import Design
from picnc_r.methods.mixed.engines import RemlEngine, announce_reml
from picnc_r.methods.mixed.fit import Fit
from picnc_r.methods.mixed.intervals import LIMITS, Intervals
from picnc_r.methods.mixed.model import Model, Term

GENETIC = "genetic"
_NEARLY_ZERO = 1e-6  # of a trait's variance
_LEAST_OWN = 2e-4  # the share of it that the other traits must leave


@dataclass(frozen=True, eq=False)
class JointFit:
    """`whole` is the fit of `joint.model`, among the individuals that have records."""

    joint: JointModel
    whole: Fit

    @classmethod
    def of(cls, joint: JointModel, engine: RemlEngine, *, reported: bool = False) -> "JointFit":
        """By this `engine`. `reported` is as that takes it."""
        return cls(joint, engine.fit(joint.model.among_tested(), reported=reported))

    __getstate__ = without_caches

    @cached_property
    def by_individual(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The tested individuals; and Z'Py and Z'PZ, where Z has them once for each trait."""
        joint, whole = self.joint, self.whole
        tested, place = np.unique(joint.individual, return_inverse=True)
        z = Design.of_factor(joint.trait * len(tested) + place, len(joint.models) * len(tested))
        require_memory(24 * z.size**2, f"The errors of {z.size:,} joint predictions")
        return tested, z.transposed_times(whole.py[:, None])[:, 0], whole.precision_of(z)

    @cached_property
    def _entries(self) -> list[tuple[object, int, int]]:
        """The distinct variances and covariances: a term's key, and two traits."""
        pairs = partial(combinations_with_replacement, r=2)
        return [(key, *ab) for key, own in self.joint.shared.items() for ab in pairs(own.traits)]

    @cached_property
    def moments(self) -> dict[object, np.ndarray]:
        """By a term's key: its covariance between all the traits, then that against each entry."""
        count, found = len(self.joint.models), {}
        each = zip(self.joint.shared.items(), self.whole.each_term(), strict=True)
        for (key, shared), (term, own) in each:
            found[key] = np.zeros((1 + len(self._entries), count, count))
            places = np.ix_(shared.traits, shared.traits)
            found[key][0][places] = term.covariance(own, len(shared.traits))
        for k, (key, a, b) in enumerate(self._entries, 1):
            found[key][k, a, b] = found[key][k, b, a] = 1
        return found

    @cached_property
    def errors(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A row for each independent error of the entries, with how far it moves Py and the fixed
        effects. The fit's own parameters would hide the doubt about a correlation of 1."""
        model, py, images = self.whole.model, self.whole.py[:, None], []
        for (key, shared), term in zip(self.joint.shared.items(), model.terms, strict=True):
            z, slopes = (
                model.incidence(term),
                self.moments[key][1:, shared.traits][..., shared.traits],
            )
            spread = term.structure.times(z.gather(py)[:, :, 0])
            images.append(z.scatter(np.einsum("kab,lb->lak", slopes, spread)))
        sloped, projection = np.sum(images, axis=0), self.whole.projection()
        projected = projection.times(sloped)
        information = sloped.T @ projected / 2
        units = np.array([np.sqrt(self._totals[a] * self._totals[b]) for _, a, b in self._entries])
        values, axes = np.linalg.eigh(information * np.outer(units, units))
        is_known = values > 1e-10 * values.max()
        steps = (axes[:, is_known] / np.sqrt(values[is_known])).T * units
        weights = projection.weights(np.eye(model.fixed.size))
        return steps, -steps @ projected.T, -steps @ sloped.T @ weights

    @cached_property
    def _totals(self) -> np.ndarray:
        """Each trait's variance."""
        return np.sum([self._spread(key)[0].diagonal() for key in self.moments], axis=0)

    def require_distinct_traits(self) -> None:
        """Beside the traits that it is computed from, a trait adds only its rounding, which the
        fit takes for the most exact of measurements."""
        if RESIDUAL not in self.joint.shared:
            return
        total = np.sum([self._spread(key)[0] for key in self.moments], axis=0)
        values, axes = np.linalg.eigh(total / np.sqrt(np.outer(self._totals, self._totals)))
        if values[0] < _LEAST_OWN:
            each = zip(self.joint.models, np.abs(axes[:, 0]) > 0.05, strict=True)
            names = [model.named.response for model, is_in in each if is_in]
            raise PicncError(
                f"One of {first_few(names)} follows almost exactly from the rest, as a sum or a "
                "difference does, or they share too few records. Leave one out, or drop ``joint``."
            )

    def _spread(self, key: object) -> np.ndarray:
        """A term's `moments` among these individuals."""
        return self.joint.shared[key].own.structure.spread * self.moments[key]

    def keys(self, trait: int) -> list[object]:
        """Of a trait's own variances, in their order."""
        keys = [self.joint.key(term, trait) for term in self.joint.models[trait].terms]
        return [*keys, RESIDUAL] if RESIDUAL in self.joint.shared else keys

    def of_trait(self, trait: int) -> "TraitFit":
        """For the trait at this place among the models."""
        joint, whole, model = self.joint, self.whole, self.joint.models[trait]
        keys = self.keys(trait)
        variances = np.array([self.moments[key][:, trait, trait] for key in keys])
        theta, slopes = variances[:, 0], variances[:, 1:]
        sizes = np.array([self._spread(key)[0, trait, trait] for key in keys])
        at_boundary = sizes <= _NEARLY_ZERO * self._totals[trait]
        covariance = (moved := slopes @ self.errors[0].T) @ moved.T
        covariance[at_boundary] = covariance[:, at_boundary] = np.nan
        rows, py = joint.trait == trait, whole.py
        if RESIDUAL in joint.shared:  # so that a residual is still its variance times Py
            term = whole.model.terms[-1]
            errors = whole.model.incidence(term).scatter(whole.effects_of(term))[:, 0]
            theta[-1] = max(theta[-1], _NEARLY_ZERO * self._totals[trait])
            py = errors / theta[-1]
            py[rows] /= model.residual_scale
        effects = joint.contrasts(trait) @ whole.effects
        estimates = theta, covariance, at_boundary, whole.loglik, effects, py[rows]
        shared = {key: g[0, trait] for key, g in self.moments.items()}
        return TraitFit(
            model, *estimates, whole.from_r, among=self, trait=trait, shared=shared, all_py=whole.py
        )

    def sum_of(self, sizes: Mapping[object, float], a: int, b: int) -> np.ndarray:
        """As `Fit.sum_of`: two traits' covariances in these terms, each times its size."""
        weights = {}
        for (key, shared), term in zip(
            self.joint.shared.items(), self.whole.model.terms, strict=True
        ):
            half = np.outer(np.equal(shared.traits, a), np.equal(shared.traits, b)) / 2
            weights[term] = sizes.get(key, 0) * (half + half.T)
        return self.whole.sum_of(weights)

    def correlations(self) -> pd.DataFrame:
        """`trait1 trait2 component correlation se covariance lower upper`, with errors by the delta
        method, and 95% limits.

        The component `genetic` sums the main effects, as they vary among these individuals. A
        correlation is NaN where either variance is zero, or no record bears on it.
        """
        joint, names = self.joint, [model.named.response for model in self.joint.models]
        terms = dict(zip(joint.shared, joint.model.terms, strict=True))
        own = {key: shared.own for key, shared in joint.shared.items()}
        parts = {GENETIC: {key: t.structure.spread for key, t in own.items() if not t.within_env}}
        parts |= {key: {key: 1.0} for key in terms if isinstance(key, str)}
        rows, sums = list[tuple[object, ...]](), {}
        for name, sizes in parts.items():
            g = np.sum([size * self.moments[key] for key, size in sizes.items()], axis=0)
            spread = np.sum([self._spread(key)[0].diagonal() for key in sizes], axis=0)
            varies, first = spread > _NEARLY_ZERO * self._totals, terms[next(iter(sizes))]
            for a, b in combinations(range(len(names)), 2):
                found: tuple[float, ...] = (np.nan,) * 3
                if varies[a] and varies[b] and self._links(first, a, b):
                    found = self._correlation(g[:, a, b], g[:, a, a], g[:, b, b])
                    sums[len(rows)] = [self.sum_of(sizes, *ab) for ab in ((a, b), (a, a), (b, b))]
                rows.append((names[a], names[b], name, *found))
        columns = ["trait1", "trait2", "component", "correlation", "se", "covariance"]
        known = np.reshape(list(sums.values()), (len(sums), 3, 1 + len(self.whole.theta)))
        limits = Intervals(self.whole).of_correlations(known).T
        return pd.DataFrame(rows, columns=columns).join(pd.DataFrame(limits, list(sums), LIMITS))

    def _correlation(self, both: np.ndarray, a: np.ndarray, b: np.ndarray) -> tuple[float, ...]:
        """From a covariance and two variances, each followed by its gradient."""
        scale = np.sqrt(a[0] * b[0])
        r = both[0] / scale
        gradient = both[1:] / scale - r * (a[1:] / a[0] + b[1:] / b[0]) / 2
        return r, float(np.linalg.norm(self.errors[0] @ gradient)), both[0]

    def _links(self, term: Term, a: int, b: int) -> bool:
        """Whether the term makes any record of one trait covary with one of the other."""
        levels, size = self.joint.model.levels(term), len(term.structure)
        one, other = (np.bincount(levels[self.joint.trait == k], None, size) for k in (a, b))
        return bool((term.structure.times(np.sqrt(one)[:, None])[other > 0] != 0).any())


@dataclass(frozen=True, eq=False, kw_only=True)
class TraitFit(Fit):
    """One trait's variances, effects and BLUPs, which all the traits' records have informed."""

    among: JointFit
    trait: int
    shared: Mapping[object, np.ndarray]  # by a term's key: this trait's covariance with each
    all_py: np.ndarray  # of all the traits' records

    @property
    def whole(self) -> Fit:
        return self.among.whole

    @property
    def contrasts(self) -> np.ndarray:
        return self.among.joint.contrasts(self.trait)

    @property
    def in_whole(self) -> np.ndarray:
        keys = self.among.keys(self.trait)
        return np.array([self.among.sum_of({key: 1}, self.trait, self.trait)[1:] for key in keys])

    @property
    def recorded(self) -> np.ndarray:
        return self.among.joint.individual

    def with_records(self, term: Term) -> tuple[np.ndarray, np.ndarray]:
        g, (of_envs, of_records) = self.with_traits(term), self.groups_of(term)
        shared = g[self.among.joint.trait] * (of_envs[:, None] == of_records)
        return shared, np.full(len(shared), g[self.trait])

    def with_py(self, py: np.ndarray) -> "TraitFit":
        return replace(self, all_py=py)

    def nearby(self, length: float) -> Iterator["TraitFit"]:
        yield replace(self, effects=0 * self.effects)
        rows, moments = self.contrasts, self.among.moments.items()
        for row in zip(*self.among.errors, strict=True):
            step, py, effects = (length * each for each in row)
            shared = {key: self.shared[key] + step @ g[1:, self.trait] for key, g in moments}
            yield replace(self, shared=shared, all_py=self.all_py + py, effects=rows @ effects)

    def with_traits(self, term: Term) -> np.ndarray:
        """The term's covariance between this trait and each."""
        return self.shared[self.among.joint.key(term, self.trait)]

    def groups_of(self, term: Term) -> tuple[np.ndarray, np.ndarray]:
        """The term's group for each of this trait's environments, and for each joint record."""
        of_envs, joint = np.zeros(self.model.envs, int), self.among.joint
        of_envs[self.model.env] = effect_groups(self.model, term)
        return of_envs, joint.shared[joint.key(term, self.trait)].groups

    def loads(self, term: Term) -> np.ndarray:
        """Subjects by the term's groups: what its kernel multiplies to give the BLUPs."""
        joint, groups = self.among.joint, self.groups_of(term)[1]
        found = np.zeros((len(term.structure), groups.max() + 1))
        weighted = self.with_traits(term)[joint.trait] * self.all_py
        np.add.at(found, (joint.individual, groups), weighted)
        return found

    def effects_of(self, term: Term) -> np.ndarray:
        inner, effects = self.model.inner(term), term.structure.times(self.loads(term))
        found = np.zeros((len(effects), inner.size))
        present, first = np.unique(inner.columns[:, 0], return_index=True)
        found[:, present] = effects[:, effect_groups(self.model, term)[first]]
        return found

    def blups(self, terms: Sequence[Term] = (), levels: np.ndarray | None = None) -> np.ndarray:
        total = np.zeros(())
        for term in terms or self.model.terms:
            effects = term.structure.times(self.loads(term))
            average = effects[:, 0] * (not term.within_env)
            total = total + np.c_[effects[:, self.groups_of(term)[0]], average]
        return total if levels is None else total[levels]


def fit_jointly(analyses: Sequence[Analysis], engine: RemlEngine) -> list[TraitFit]:
    """A fit for each analysis, from one model for the traits of each group.

    Args:
        analyses: Of a study. In several environments they have compound symmetry.
        engine: Our solver, or R's.
    """
    groups = [(list(each), JointModel([*each.values()])) for each in side_by_side(analyses)]
    announce_reml(engine, "Fitting the traits together", [joint.model for _, joint in groups])
    found: dict[int, TraitFit] = {}
    for places, joint in groups:
        fit = JointFit.of(joint, engine, reported=True)
        fit.require_distinct_traits()
        found |= {k: fit.of_trait(trait) for trait, k in enumerate(places)}
    return [found[k] for k in range(len(analyses))]


def trait_correlations(analyses: Sequence[Analysis], fits: Sequence[TraitFit]) -> pd.DataFrame:
    """Each group's `JointFit.correlations`, for the fits that `fit_jointly` gave these analyses."""
    parts = []
    for analysis, fit in zip(analyses, fits, strict=True):
        if fit.trait == 0:
            parts.append(analysis.labelled(fit.among.correlations()).drop(columns="trait"))
    return pd.concat(parts, ignore_index=True)


class JointEngine:
    """An `engine` that fits a `TraitModel` beside its other traits, and any other as it is."""

    def __init__(self, engine: RemlEngine) -> None:
        self._engine, self.refitter = engine, engine.refitter
        self.runs_in, self.refit_share = engine.runs_in, engine.refit_share

    def fit(self, model: Model, *, reported: bool = False, start: np.ndarray | None = None) -> Fit:
        if not isinstance(model, TraitModel):
            return self._engine.fit(model, reported=reported, start=start)
        return JointFit.of(model.joint, self._engine, reported=reported).of_trait(0)

    def seconds(self, model: Model) -> float:
        return self._engine.seconds(model.joint.model if isinstance(model, TraitModel) else model)

    def bytes(self, model: Model) -> float:
        return self._engine.bytes(model.joint.model if isinstance(model, TraitModel) else model)
