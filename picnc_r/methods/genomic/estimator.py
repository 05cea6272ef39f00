"""GBLUP as a scikit-learn estimator."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self, get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from picnc_r.core.errors import PicncError
from picnc_r.core.options import Engine
from picnc_r.methods.genomic.alignment import AlignedCalls
from picnc_r.methods.genomic.candidates import Candidates, predictions
from picnc_r.methods.genomic.genetic_values import GeneticValues
from picnc_r.methods.genomic.imputation import Method, imputed
from picnc_r.methods.genomic.index import Goal
from picnc_r.methods.genomic.kernel import Kernel
from picnc_r.methods.genomic.kernels import Gaussian
from picnc_r.methods.genomic.model import GenomicModel
from picnc_r.methods.genomic.packed import PackedCalls
from picnc_r.methods.genomic.panel import Panel
from picnc_r.methods.genomic.population import Population
from picnc_r.methods.genomic.quality import passing
from picnc_r.methods.genomic.study import FEWEST_SPARE_RECORDS, Observations, set_up
from picnc_r.methods.genomic.weights import threshold_kernel
from picnc_r.methods.mixed.engines import reml_engine


class GBLUP(RegressorMixin, BaseEstimator):
    """Genomic best linear unbiased prediction (VanRaden 2008), with its variances by REML.

    X is individuals by markers: copies of an allele from 0 to 2, and NaN for a missing call.
    Numbers on another scale, such as -1, 0 and 1, are mapped onto that one by their range.

    Parameters
    ----------
    dominance : whether to fit Vitezica's dominance kernel too.
    bandwidth : h of a Gaussian kernel, which then takes the place of the additive one.
    marker_weights : a weight for each column of X, for the kernel of Ramstein and Buckler (2022).
    percentile : of those weights, below which they become 0.
    kernels : further kernels: subclasses of `MarkerKernel`, or any functions of a `Panel`.
    pcs : how many principal components are fixed effects.
    impute : "auto", "neighbours", "mode" or "mean".
    ploidy : of autopolyploids, whose X then runs from 0 to this.
    engine : "r" for AGHmatrix and qgg, "fast" for our solver, or "auto" for R where installed.

    Attributes
    ----------
    fit_ : the fitted mixed model.
    variances_ : of each kernel, and of the residual.
    model_ : a `GenomicModel`. `storage.save_model` writes it for `picnc predict`.
    coef_, intercept_ : the prediction as a linear function of X, where it is one.
    """

    def __init__(
        self,
        *,
        dominance: bool = False,
        bandwidth: float | None = None,
        marker_weights: ArrayLike | None = None,
        percentile: float = 0.0,
        kernels: Sequence[Callable[[Panel], Kernel]] = (),
        pcs: int = 0,
        impute: Method = "auto",
        ploidy: int = 2,
        engine: Engine = "fast",
    ) -> None:
        self.dominance = dominance
        self.bandwidth = bandwidth
        self.marker_weights = marker_weights
        self.percentile = percentile
        self.kernels = kernels
        self.pcs = pcs
        self.impute = impute
        self.ploidy = ploidy
        self.engine = engine

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Estimate the variances from the genotypes `X` and one value `y` for each of its rows."""
        least = 1 + self.pcs + FEWEST_SPARE_RECORDS
        x, values = validate_data(
            self,
            X,
            y,
            dtype=np.float64,
            ensure_all_finite="allow-nan",
            y_numeric=True,
            ensure_min_samples=least,
        )
        for name, choices in (("engine", get_args(Engine)), ("impute", get_args(Method))):
            if getattr(self, name) not in choices:
                raise ValueError(f"{name} is {getattr(self, name)!r}; give one of {choices}.")
        low, high = float(np.nanmin(x)), float(np.nanmax(x))
        half, are_copies = self.ploidy / 2, low >= 0 and high <= self.ploidy
        self._origin, self._unit = (0.0, half) if are_copies else (low, (high - low) / 2 or 1)
        names = pd.Index(getattr(self, "feature_names_in_", [f"x{j}" for j in range(x.shape[1])]))
        ids = X.index if isinstance(X, pd.DataFrame) and X.index.is_unique else None
        try:
            copies = pd.DataFrame((x - self._origin) / self._unit * half, ids, names)
            panel = Panel.of(copies, self.ploidy)
            self._fit(passing(panel), pd.Series(values, panel.ids, float), names)
        except PicncError as error:
            raise ValueError(str(error).replace("``", "`")) from None
        return self

    def _fit(self, panel: Panel, y: pd.Series, names: pd.Index) -> None:
        panel, self._columns = (
            imputed(panel, self.impute),
            names.get_indexer(pd.Index(panel.markers["marker"])),
        )
        population = Population.of_panel(panel, None, self.dominance, self.engine)
        additive = population.additive
        kernels = [additive if self.bandwidth is None else Gaussian(additive, self.bandwidth)]
        if population.dominance:
            kernels.append(population.dominance)
        if self.marker_weights is not None:
            weights = np.asarray(self.marker_weights, float)
            if (
                weights.shape != names.shape
                or (weights < 0).any()
                or not (weights[self._columns] > 0).any()
            ):
                raise ValueError(
                    "marker_weights needs a number from 0 up for each column of X, and not all 0."
                )
            kernels.append(
                threshold_kernel(panel, pd.Series(weights[self._columns]), self.percentile)
            )
        kernels += [kernel(panel) for kernel in self.kernels]
        study = set_up(
            population, [Observations.of(y[panel.ids].to_numpy())], kernels, pcs=self.pcs
        )
        (analysis,) = study.analyses
        fit = reml_engine(self.engine, "qgg", len(y), fits=1).fit(analysis.model, reported=True)
        self.fit_ = replace(fit, from_r={})  # R's own object would tie a pickle to R
        self.variances_ = {name: variance for name, variance, *_ in fit.components()}
        predictor = GeneticValues(analysis, self.fit_, study.components)
        self.model_ = GenomicModel(population, study.components, [predictor], Goal({"y": 1}))

    def predict(
        self, X: ArrayLike, return_std: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """The value of each row and, with `return_std`, the standard error of its genetic
        difference from the mean of the fitted individuals."""
        check_is_fitted(self)
        x = validate_data(self, X, reset=False, dtype=np.float64, ensure_all_finite="allow-nan")
        dosages = np.ascontiguousarray(((x - self._origin) / self._unit).T, np.float32)
        calls = AlignedCalls(
            PackedCalls(dosages, len(x)), self._columns, np.ones(len(self._columns), int)
        )
        panel = self.model_.population.panel
        assert panel
        candidates = Candidates.of(panel, pd.Index([""]).repeat(len(x)), [calls])
        (table,) = predictions(self.model_, candidates, se=return_std)
        values = table["predicted"].to_numpy(copy=True)
        return (values, table["se"].to_numpy(copy=True)) if return_std else values

    @property
    def coef_(self) -> np.ndarray:
        if not self.model_.has_effects or len(self.model_.effects) > 1:
            raise AttributeError("This model is not linear in X, so it has no coef_.")
        (effects,), found = self.model_.effects.values(), np.zeros(self.n_features_in_)
        found[self._columns] = effects[:, 0] / self._unit
        return found

    @property
    def intercept_(self) -> float:
        at_origin = self.coef_.sum() * self._origin
        starts, scores = self.model_.call_scores()
        return float(starts[0] + scores[:, 0, 0].sum() - at_origin)
