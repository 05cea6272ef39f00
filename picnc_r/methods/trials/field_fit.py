"""What a fitted field trial says of its genotypes, its design and its variances."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from picnc_r.core.memory import without_caches
from picnc_r.methods.mixed.equations import Equations, is_constant
from picnc_r.methods.mixed.fit import Estimates, Fit
from picnc_r.methods.mixed.inference import FTest, Inference, Nearby, f_test_of
from picnc_r.methods.mixed.intervals import Intervals
from picnc_r.methods.mixed.off_zero import with_nugget
from picnc_r.methods.trials.plots import FixedEffects, Plots

GENOTYPE, FIELD = "genotype", "field"  # the sources of terms; any other is a block factor
MOST_TESTED = 100  # levels of fixed factors; each costs a solution of the equations
_AMPLE_FREEDOM = 40  # of the residual


@dataclass(frozen=True, eq=False)
class FieldFit:
    """What `fit_field` returns. Genotypes are in the order of `plots.genotypes`."""

    plots: Plots
    spatial: str
    candidates: dict[str, Fit]  # with genotypes random, under each spatial model that was tried
    fixed: Fit  # with genotypes fixed
    borrows_variances: bool  # the fixed fit has those of the random one
    _of_genotypes: FixedEffects
    _of_mean: FixedEffects
    has_long_tail: bool = False  # a screen found too many outliers for them to be slips

    __getstate__ = without_caches

    @property
    def random(self) -> Fit:
        return self.candidates[self.spatial]

    @property
    def freedom(self) -> int:
        """The residual's degrees of freedom."""
        return len(self.plots) - self.fixed.model.fixed.size

    @cached_property
    def is_exact(self) -> bool:
        """Replicates agree to the last digit, as where nothing lodged."""
        return is_constant(self.fixed.model)

    @cached_property
    def is_flat(self) -> bool:
        """The genotypes agree too, so whatever is left of a plot is rounding."""
        return self.is_exact and is_constant(self._of_mean.model)

    @property
    def _known(self) -> float:
        """Without replicates nothing says how large the error is. With exact ones it is zero."""
        return float(not self.is_exact) if self.freedom else np.nan

    # --- With genotypes fixed.

    def _level(self, fit: Fit, effects: FixedEffects) -> np.ndarray:
        """The weights on a fit's equations that give the level of an average plot.

        A smooth trend can hardly be told from the mean, so only their sum over the plots is known.
        """
        design, weights = fit.solved.design, np.zeros(fit.solved.design.size)
        weights[: len(effects.average)] = effects.average
        if self.spatial == "ar1-nugget" and fit.model.terms:
            field = slice(-len(fit.model.terms[-1].structure), None)
            equal = np.full((len(self.plots), 1), 1 / len(self.plots))
            weights[field] = design.transposed_times(equal)[field, 0]
        return weights

    def _values(self, fit: Fit) -> np.ndarray:
        """The BLUEs, and then the design's effects and the slopes."""
        fixed, terms = self._of_genotypes, fit.model.terms
        means = np.append(fit.effects, 0)[fixed.places] + fixed.average @ fit.effects
        if self._has_trend:
            means += fit.effects_of(terms[-1])[fit.model.levels(terms[-1])].mean()
        return np.r_[means, fit.effects[self._adjustments]]

    @property
    def _has_trend(self) -> bool:
        return self.spatial == "ar1-nugget" and bool(self.fixed.model.terms)

    @cached_property
    def _steady(self) -> Fit:
        """The fit that gives the errors."""
        return self.fixed if self.borrows_variances else with_nugget(self.fixed)

    @cached_property
    def _shifts(self) -> np.ndarray:
        """The `_values` by the variances' errors, which matter where a trend may be noise."""
        if not self._has_trend:
            return np.empty((len(self._of_genotypes.places) + len(self._adjustments), 0))
        return np.column_stack(list(Nearby.of(self._steady).shifts(self._values)))

    @cached_property
    def blues(self) -> Estimates:
        """The genotypes' adjusted means."""
        level = self._level(self._steady, self._of_genotypes)
        found, genotype = self._steady.fixed_effects(self._of_genotypes.places, level), self._codes
        missed = unlinked_effects(self.plots, self.random).relative_errors
        added = np.bincount(genotype, missed) / np.bincount(genotype)
        values, shifts = self._values(self.fixed)[: len(added)], self._shifts[: len(added)]
        own, relative = (added + (s**2).sum(axis=1) for s in (shifts, shifts - shifts.mean(axis=0)))
        return Estimates(values, found.errors + own, found.relative_errors + relative)

    @cached_property
    def _inference(self) -> Inference:
        """The observed information needs a clear peak, which a field and its nugget may lack."""
        is_plain = self.spatial == "none" and not self.borrows_variances
        return Inference(self._steady, None if is_plain else False, self._has_trend)

    @cached_property
    def _adjustments(self) -> np.ndarray:
        """The columns of the design's effects and the slopes."""
        return np.flatnonzero(self._of_genotypes.kept >= len(self.plots.genotypes[1]))

    def coefficients(self) -> pd.DataFrame:
        """`effect term estimate se df t p`: the BLUEs, then each level of the design as a
        difference from its first, then the slopes. What is not tested has the residual's `df`."""
        fixed, names, others = self._of_genotypes, self.plots.genotypes[1], self._adjustments
        errors = (self._shifts[len(names) :] ** 2).sum(axis=1)
        if len(others):
            errors += self._steady.fixed_effects(others, np.zeros(len(fixed.kept))).errors
        terms = np.repeat(list(fixed.terms), list(map(len, fixed.terms.values())))
        table = {
            "effect": [*(f"{terms[0]} {name}" for name in names), *fixed.names[others]],
            "term": np.r_[terms[: len(names)], terms[fixed.kept[others]]],
            "estimate": self._values(self.fixed),
            "se": np.r_[self.blues.errors, errors].clip(0) ** 0.5 * self._known,
        }
        tests = np.tile([self.freedom, np.nan, np.nan], (len(table["se"]), 1))
        is_slope = np.isin(terms[fixed.kept[others]], self.plots.covariates.columns)
        tested = np.flatnonzero(is_slope | (len(others) <= MOST_TESTED))
        if len(tested) and self._known > 0:
            contrasts = 1.0 * (others[tested, None] == np.arange(len(fixed.kept)))
            tests[len(names) + tested] = self._inference.t_tests(contrasts)[["df", "t", "p"]]
        return pd.DataFrame(table | dict(zip(("df", "t", "p"), tests.T, strict=True)))

    def covariance(self) -> np.ndarray:
        """Of the errors of `coefficients`, as a dense matrix."""
        fixed, count = self._of_genotypes, len(self.plots.genotypes[1])
        level = self._level(self._steady, fixed)
        rows = 1.0 * (np.r_[fixed.places, self._adjustments][:, None] == np.arange(len(level)))
        rows[:count] += level
        found = rows @ self._steady.solved.factor.solve(rows.T) + self._shifts @ self._shifts.T
        found[range(count), range(count)] = self.blues.errors
        return found * self._known

    def anova(self) -> pd.DataFrame:
        """`term df den_df F p`: Wald's F for leaving out each fixed term."""
        fixed, rows = self._of_genotypes, []
        for term in fixed.terms if self._known > 0 else ():
            columns, are_means = fixed.columns(term), term == self.plots.id_column
            if are_means and self._fits_noise and self._genetic:
                rows.append((term, *self._genotypes_as_noise()))
            elif len(columns) > are_means:
                test = self._inference.term_test(columns, equal=are_means)
                test = self._beside_aliases(term, test) if fixed.is_aliased else test
                rows.append((term, *test))
        return pd.DataFrame([row for row in rows if row[1]], columns=["term", *FTest._fields])

    def _without(self, term: str, theta: np.ndarray) -> tuple[int, float]:
        """The degrees of freedom of a term, and y'Py without it."""
        reduced = replace(self.fixed.model, fixed=self._of_genotypes.without(term))
        df = self.fixed.model.fixed.size - reduced.fixed.size
        return df, Equations(reduced).projection(theta).sum_of_squares

    def _beside_aliases(self, term: str, test: FTest) -> FTest:
        """Without a term, the columns that it had aliased count again."""
        df, squares = self._without(term, self._steady.theta)
        return f_test_of(squares - self._steady.solved.sum_of_squares, df, test.den_df)

    @property
    def _fits_noise(self) -> bool:
        """A trend takes some of the noise, and so do a small trial's random blocks."""
        has_blocks = self.spatial == "none" and bool(self.fixed.model.terms)
        return self.spatial == "ar1-nugget" or (has_blocks and self.freedom < _AMPLE_FREEDOM)

    def _genotypes_as_noise(self) -> FTest:
        """Where the other terms fit noise, Wald's F is too large. So the covariance is as if the
        genotypes were noise, and the scale is estimated anew."""
        theta = self.random.with_terms(self.fixed.model.terms).theta
        theta[-1] += self.genetic_variance
        left = Equations(self.fixed.model).projection(theta).sum_of_squares
        df, squares = self._without(self.plots.id_column, theta)
        return f_test_of((squares - left) / left * self.freedom, df, self.freedom)

    @property
    def fitted(self) -> np.ndarray:
        """Each plot less its independent error. A spatial residual counts as error."""
        if self.spatial != "ar1" or not self.fixed.model.terms:
            return self.plots.y.to_numpy() - _errors(self.fixed)
        field = self.fixed.model.terms[-1]
        trend = self.fixed.effects_of(field)[self.fixed.model.levels(field), 0]
        return self.plots.y.to_numpy() - _errors(self.fixed) - trend

    # --- With genotypes random.

    @property
    def _codes(self) -> np.ndarray:
        return self.plots.genotypes[0]

    @cached_property
    def _genetic(self) -> Estimates | None:
        terms = [term for term in self.random.model.terms if term.source == GENOTYPE]
        return self.random.main_effects(terms) if terms else None

    @property
    def genetic_variance(self) -> float:
        return float(self.random.theta[0]) if self._genetic else np.nan

    @cached_property
    def blups(self) -> np.ndarray:
        """If no genotype is replicated, its effect and its plot's error are predicted as one."""
        level = self._level(self.random, self._of_mean)
        mean = self.random.fixed_effects(self._of_mean.places, level).values[0]
        if self._genetic:
            return mean + self._genetic.values
        return mean + np.bincount(self._codes, _errors(self.random)) / np.bincount(self._codes)

    @property
    def reliabilities(self) -> np.ndarray | float:
        """The squared correlation expected between each BLUP and the truth."""
        if not self._genetic or not self.genetic_variance:
            return self.genetic_variance
        spread = self.genetic_variance * (1 - 1 / len(self.blups))
        return (1 - self._genetic.relative_errors / spread).clip(0, 1)

    @property
    def heritability(self) -> float:
        """One less the mean error variance of a difference between BLUPs, over twice the genetic
        variance (Cullis, Smith and Coombes 2006)."""
        return float(np.mean(self.reliabilities))

    @property
    def field_effects(self) -> np.ndarray:
        """Of the design, covariates, blocks and spatial trend together, on each plot."""
        errors = _errors(self.random) if self._genetic else 0
        return self.plots.y.to_numpy() - self.blups[self._codes] - errors

    @cached_property
    def residuals(self) -> np.ndarray:
        """Studentised, with genotypes random, so that unreplicated plots have one too."""
        return np.full(len(self.plots), np.nan) if self.is_flat else studentised(self.random)

    # --- As tables.

    @property
    def _relative_errors(self) -> np.ndarray:
        count = len(self.blues.values)
        return self.blues.relative_errors / (1 - 1 / count) if count > 1 else self.blues.errors

    def means(self) -> pd.DataFrame:
        """A row for each genotype. `se_relative` leaves out the error that all BLUEs share."""
        se, relative = np.sqrt([self.blues.errors.clip(0), self._relative_errors]) * self._known
        table = {"id": self.plots.genotypes[1], "blue": self.blues.values, "se": se}
        table |= {"n_plots": np.bincount(self._codes), "blup": self.blups}
        return pd.DataFrame(table | {"reliability": self.reliabilities, "se_relative": relative})

    def quality(self, *, whole_errors: bool = False) -> dict[str, float]:
        """The trial in a few numbers.

        Args:
            whole_errors: Whether `repeatability`, the share of the BLUEs' variance that is not
                error, also counts the error that they share.
        """
        blues, several = self.blues, len(self.blues.values) > 1
        spread = blues.values.var(ddof=1) * (not self.is_flat) if several else np.nan
        error = (blues.errors if whole_errors else self._relative_errors).mean() * self._known
        residual = sum(v for name, v, *_ in self.variances() if name in ("residual", "nugget"))
        return {
            "genotypes": len(blues.values),
            "plots": len(self.plots),
            "mean": blues.values.mean(),
            "sd": spread**0.5,
            "min": blues.values.min(),
            "max": blues.values.max(),
            "df": self.freedom,
            "residual_variance": residual,
            "repeatability": np.clip(1 - error / spread, 0, 1) if spread else np.nan,
            "genetic_variance": self.genetic_variance,
            "sed": blues.sed * self._known if several else np.nan,
            "heritability": self.heritability,
        }

    def variance_limits(self) -> np.ndarray:
        """A row of lower and a row of upper 95% limits, for `variances`."""
        names = [name for name, *_ in components(self.fixed)]
        if not self._known > 0:
            return np.full((2, len(names)), self._known)
        if not self.borrows_variances:
            return Intervals(self.fixed).of_parameters()
        own = [name for name, *_ in components(self.random)]
        return Intervals(self.random).of_parameters()[:, [own.index(name) for name in names]]

    def variances(self) -> list[tuple[str, float, float, bool]]:
        """The `components` behind the BLUEs."""
        known = self._known
        return [(name, v * known, se * known, at) for name, v, se, at in components(self.fixed)]


def _errors(fit: Fit) -> np.ndarray:
    """What is left of each plot beyond all effects."""
    return fit.py * fit.model.residual_variances(fit.theta)


def studentised(fit: Fit) -> np.ndarray:
    """A plot's miss when all the others predict it, in standard deviations of that miss."""
    p = fit.solved.p_diagonal
    return fit.py / np.sqrt(np.where(p > max(1e-4 * p.max(), 0), p, np.nan))


def components(fit: Fit) -> list[tuple[str, float, float, bool]]:
    """Each parameter's name, estimate, standard error and whether it is at its bound. Beside a
    spatial residual, the independent one is called the nugget."""
    found = fit.components()
    if fit.model.residual == "one" and any(term.source == FIELD for term in fit.model.terms):
        found[-1] = ("nugget", *found[-1][1:])
    return found


def unlinked_effects(plots: Plots, random: Fit) -> Estimates:
    """On each plot."""
    total = np.zeros((3, len(plots)))
    for term in (term for term in random.model.terms if term.design in plots.unlinked):
        own, levels = random.main_effects([term]), random.model.levels(term)
        total += own.values[levels], own.errors[levels], own.relative_errors[levels]
    return Estimates(*total)
