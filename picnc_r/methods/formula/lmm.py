"""`lmm`, and the fit that it returns."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from picnc_r.core import log
from picnc_r.core.errors import PicncError, first_few
from picnc_r.core.memory import require_memory, without_caches
from picnc_r.core.options import Engine
from picnc_r.methods.formula import variances
from picnc_r.methods.formula.comparison import Likelihoods, compare
from picnc_r.methods.formula.field_tests import under_hypothesis
from picnc_r.methods.formula.means import Adjustment, Means
from picnc_r.methods.formula.near_zero import intervals_of
from picnc_r.methods.formula.specification import specify
from picnc_r.methods.mixed.engines import reml_engine, suits_lme4
from picnc_r.methods.mixed.fit import Fit, independent_errors
from picnc_r.methods.mixed.inference import FTest, Inference, t_table
from picnc_r.methods.mixed.intervals import Intervals
from picnc_r.methods.mixed.model import Model
from picnc_r.methods.mixed.moments import moment_estimates
from picnc_r.methods.mixed.off_zero import with_nugget
from picnc_r.methods.mixed.reml import NoConvergenceError, maximum_likelihood
from picnc_r.methods.mixed.reml import reml as maximised


def lmm(
    formula: str,
    data: pd.DataFrame,
    matrices: Mapping[str, Any] | None = None,
    *,
    residual: str | None = None,
    weights: str | None = None,
    reml: bool = True,
    design: pd.DataFrame | None = None,
    engine: Engine = "fast",
) -> "LmmFit":
    """Fit a linear mixed model.

    Args:
        formula: Such as "y ~ gen + (1 | rep:block)". The fixed part is formulaic's. Random terms
            are lme4's, with `rel(g, K)` for related levels, a form (us, diag, homdiag, cs, homcs,
            fa or rr) before the bracket, and `ar1(row):ar1(col)` for a field.
        data: A row for each record. Text and Categoricals are factors. Rows with a gap in a column
            that the model uses are left out.
        matrices: The matrices that `rel` names: square DataFrames labelled by level, or arrays in
            the order of a Categorical's categories.
        residual: A factor, for a variance in each level; "us(trait | unit)"; a field; or
            "known(se)", for a column of standard errors. By default there is one variance.
        weights: A column by which each record's residual variance is divided.
        reml: If false, the full likelihood is maximised.
        design: Another coding of the same fixed terms, with a column for each coefficient.
        engine: With "r", lme4 fits the model if it can, and base R otherwise.
    """
    if not isinstance(data, pd.DataFrame):
        data = pd.DataFrame(data)
    if not reml and engine == "r":
        raise PicncError("``engine=r`` fits by REML only. Drop it, or ``reml=False``.")
    specification = specify(formula, data, matrices or {}, residual, weights, design, engine == "r")
    model, residuals = specification.model, specification.residuals
    package: Any = "lme4" if suits_lme4(model) else "base"
    reason = "loading lme4 takes longer than our fit"
    solver = reml_engine(engine, package, len(model), model.fixed.size, reason=reason)
    if not model.is_sparse:
        require_memory(solver.bytes(model), f"A model of {len(model):,} records")

    def fitted(model: Model) -> Fit:
        start = moment_estimates(model, residuals)
        if not reml:
            return maximum_likelihood(model, start)
        if engine == "r" or not model.terms:
            return solver.fit(model, reported=True, start=start)
        return maximised(model, start=start, residuals=residuals)

    fit = fitted(model)
    # The trace of independent error is sized by least squares, which can leave far more than the
    # random terms do. It then shows in the likelihood, and is made smaller.
    if specification.has_trace and model.residual_scale @ fit.py**2 > 1e-4 * len(model):
        with suppress(NoConvergenceError):
            fit = fitted(replace(model, residual_scale=model.residual_scale / 1e4))
    return LmmFit(specification, fit)


@dataclass(frozen=True, eq=False, repr=False)
class LmmFit(Likelihoods):
    """A fitted model, with statsmodels' names. Tests and intervals have Satterthwaite's degrees of
    freedom, as in lmerTest. Each table is computed when it is first asked for."""

    __getstate__ = without_caches

    def __repr__(self) -> str:
        return f"<Mixed model {self.formula}: {self.nobs:,} records, llf {self.llf:.3f}>"

    @property
    def r_fit(self) -> Any:
        """lme4's own object, or nlminb's, where R fitted the model."""
        return self.fit.from_r.get("fit")

    @property
    def _has_field_and_nugget(self) -> bool:
        random = self.specification.components
        return any(c.structure.correlations and not c.is_residual for c in random)

    @cached_property
    def inference(self) -> Inference:
        steady = with_nugget(self.fit)
        return Inference(steady, observed=steady is self.fit, widened=self._has_field_and_nugget)

    # --- The fixed effects.

    @property
    def _coefficients(self) -> np.ndarray:
        return self.specification.fixed.own.coefficients

    def _named(self, values: np.ndarray) -> pd.Series:
        return pd.Series(values, self.specification.fixed.names)

    @property
    def params(self) -> pd.Series:
        return self._named(self._coefficients @ self.fit.effects)

    @property
    def bse(self) -> pd.Series:
        return self._named(np.sqrt(self.inference.variances(self._coefficients)))

    def cov_params(self) -> pd.DataFrame:
        names = self.specification.fixed.names
        return pd.DataFrame(self.inference.covariance(self._coefficients), names, names)

    def cov_params_errors(self) -> np.ndarray:
        """Matrices A, such that the estimated variance of k'params has the variance sum (k'Ak)^2.
        They give any contrast's degrees of freedom."""
        if np.isfinite(df := self.inference.freedom_at_bounds):
            return np.sqrt(2 / df) * self.cov_params().to_numpy()[None]
        errors = independent_errors(self.inference.parameter_covariance)
        return np.tensordot(errors, self.inference.covariance_slopes(self._coefficients), 1)

    @cached_property
    def fixed_effects(self) -> pd.DataFrame:
        """The columns are `effect estimate se df t p lower upper`, with 95% limits."""
        table = self.inference.t_tests(self._coefficients)
        table.insert(0, "effect", self.specification.fixed.names)
        return table

    @property
    def tvalues(self) -> pd.Series:
        return self.params / self.bse

    @property
    def pvalues(self) -> pd.Series:
        return self._named(self.fixed_effects["p"].to_numpy())

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        estimates, errors, df = self.fixed_effects[["estimate", "se", "df"]].to_numpy().T
        limits = t_table(estimates, errors**2, df, 1 - alpha)[["lower", "upper"]]
        return pd.DataFrame(limits.to_numpy(), self.specification.fixed.names)

    def _on_params(self, contrasts: Any) -> np.ndarray:
        names = self.specification.fixed.names
        if isinstance(contrasts, Mapping | pd.Series):
            contrasts = pd.DataFrame([dict(contrasts)])
        if isinstance(contrasts, pd.DataFrame):
            if unknown := [name for name in contrasts if name not in names]:
                raise PicncError(f"{first_few(unknown)} is not among {first_few(names, 10)}.")
            contrasts = contrasts.reindex(columns=names).fillna(0)
        if (rows := np.atleast_2d(np.asarray(contrasts, float))).shape[1] != len(names):
            raise PicncError(f"A contrast needs a weight for each of the {len(names)} `params`.")
        return rows @ self._coefficients

    def t_test(self, contrasts: Any, level: float = 0.95) -> pd.DataFrame:
        """Test each row of weights on `params`, given as an array or by name."""
        return self.inference.t_tests(self._on_params(contrasts), level)

    def f_test(self, contrasts: Any) -> FTest:
        """Test that all these rows of weights on `params` are zero."""
        rows = self._on_params(contrasts)
        if np.linalg.matrix_rank(rows / np.abs(rows).max(axis=0).clip(1e-300)) < len(rows):
            raise PicncError("Some of these contrasts follow from the others. Leave those out.")
        return self._f_test(rows)

    def _f_test(self, contrasts: np.ndarray) -> FTest:
        if self.specification.has_trace and not self.fit.model.of_fields.any():  # within units
            return self.inference.hotelling_test(contrasts)
        wald = self.inference.f_test(contrasts)
        return under_hypothesis(self.fit, contrasts, wald) if self._has_field_and_nugget else wald

    def anova(self, *others: "LmmFit") -> pd.DataFrame:
        """Type III tests of the fixed terms, with the columns `term df den_df F p`.

        With other fits, it gives likelihood-ratio tests instead, as `compare` does.
        """
        if others:
            return compare(self, *others)
        each = self.specification.fixed.hypotheses().items()
        untestable = FTest(0, np.nan, np.nan, np.nan)
        rows = [(":".join(t), *(self._f_test(c) if len(c) else untestable)) for t, c in each]
        table = pd.DataFrame(rows, columns=["term", *FTest._fields])
        return table.astype({"term": "str", **FTest.__annotations__})

    def means(
        self,
        factors: str | Sequence[str],
        by: str | Sequence[str] = (),
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """emmeans' table of marginal means, on the scale of the response as it was fitted.

        Args:
            factors: A row for each combination of their levels. Other factors are averaged with
                equal weights, and a mean that would need an empty cell is missing.
            by: Further such factors.
            at: Values of covariates, in place of their means.
            level: Of the confidence limits.
        """
        return Means(self.specification, self.inference, factors, by, at).table(level)

    def contrasts(
        self,
        factors: str | Sequence[str],
        by: str | Sequence[str] = (),
        at: Mapping[str, Any] | None = None,
        against: Any = None,
        adjust: Adjustment | None = None,
    ) -> pd.DataFrame:
        """emmeans' table of the differences between those means.

        Args:
            factors: Whose means are compared.
            by: Compare them within each level of these.
            at: Values of covariates, in place of their means.
            against: A level, such as a check, to compare the others with. By default, all pairs.
            adjust: For the number of comparisons within a level of `by`. It is Tukey's method for
                all pairs, and otherwise Holm's, unless another is named.
        """
        return Means(self.specification, self.inference, factors, by, at).differences(
            against, adjust
        )

    # --- The random effects.

    @cached_property
    def _limits(self) -> Intervals:
        return intervals_of(self.fit, self.specification)

    @cached_property
    def variances(self) -> pd.DataFrame:
        """The columns are `component effect other variance correlation se at_boundary lower upper`.
        A row with an `other` effect is a covariance. The limits are at 95%, and `se` is from the
        average information."""
        return variances.variance_table(self.fit, self.specification, self._limits)

    @property
    def covariances(self) -> dict[str, pd.DataFrame]:
        """For each random term with several effects, as it is written: their covariance matrix."""
        return {
            f"{c.written.text} {c.name}" if "/" in c.written.text else c.written.text: pd.DataFrame(
                variances.covariance(self.fit, c, terms), c.effect_names, c.effect_names
            )
            for c, terms in self.specification.components.items()
            if c.effects and c.inner.size > 1
        }

    @cached_property
    def random_effects(self) -> pd.DataFrame:
        """The BLUPs, with the columns `component level effect estimate se`."""
        return variances.blup_table(self.fit, self.specification, self._limits)

    # --- Fitted and predicted values.

    @cached_property
    def fittedvalues(self) -> pd.Series:
        """The fixed and the random effects together, for the rows that were fitted."""
        values = self.fit.model.fixed.times(self.fit.effects)
        for component, terms in self.specification.components.items():
            if not component.is_residual:
                effects = variances.blups(self.fit, terms)[
                    component.group.codes[:, None], component.inner.columns
                ]
                values = values + (effects * component.inner.values).sum(axis=1)
        return pd.Series(values, self.specification.data.index)

    @property
    def resid(self) -> pd.Series:
        return self.fit.model.y - self.fittedvalues

    def predict(self, new: pd.DataFrame | None = None, random: bool = True) -> pd.Series:
        """The expected response of each row; missing where it has a gap or is not estimable.

        Args:
            new: By default, the rows that were fitted.
            random: Whether to add the random effects. A level that has no record gets those that
                its relatives predict, or zero.
        """
        specification, fixed = self.specification, self.specification.fixed
        new = specification.data.frame if new is None else pd.DataFrame(new).rename(columns=str)
        used = {c: t for c, t in specification.components.items() if random and not c.is_residual}
        sides = [fixed.evaluated.side, *(c.effects.side for c in used if c.effects)]
        known = list(specification.data.columns)
        needed = {name for side in sides for own in side.columns_of(known).values() for name in own}
        data = specification.data.alike(new, sorted(needed.union(*(c.columns for c in used))))
        found, rows = np.full(len(new), np.nan), data.rows
        if not len(rows):
            return pd.Series(found, new.index)
        contrasts, is_estimable = fixed.cells.contrasts(fixed.cells_of(data))
        found[rows] = np.where(is_estimable, contrasts @ self.fit.effects, np.nan)
        for component, terms in used.items():
            levels = component.group.places(data.columns)
            effects = np.where(levels[:, None] < 0, 0, variances.blups(self.fit, terms)[levels])
            found[rows] += (effects * component.inner_of(data)).sum(axis=1)
            if unseen := np.count_nonzero(levels < 0):
                log.warn(
                    f"{unseen:,} rows have a new level of {component.name!r}, taken as average"
                )
        return pd.Series(found, new.index)

    def summary(self) -> "Summary":
        method = "REML" if self.fit.is_reml else "maximum likelihood"
        table = self.variances.loc[:, (self.variances != "").any() & self.variances.notna().any()]
        parts = [
            f"Mixed model by {method}: {self.formula}",
            f"{self.nobs:,} records; log-likelihood {self.llf:.3f}, AIC {self.aic:.3f}",
            *("\nVariances", _listing(table)),
            *("\nFixed effects", _listing(self.fixed_effects.drop(columns=["lower", "upper"]))),
        ]
        if len(tests := self.anova()):
            parts += ["\nType III tests", _listing(tests)]
        return Summary("\n".join(parts))


class Summary(str):
    """Text that a console shows as it is."""

    def __repr__(self) -> str:
        return str(self)


def _listing(table: pd.DataFrame) -> str:
    return table.to_string(index=False, na_rep="", float_format="{:.5g}".format, max_rows=40)
