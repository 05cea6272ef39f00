"""The sites and genes that a score selects, their chance of it, and how they differ from all."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, ndtri, stdtr, stdtrit

from picnc_r.workflows.validation.site_evidence import OBSERVED

# --- The sites and genes that each score selects as its threshold rises.


@dataclass(frozen=True, eq=False)
class Selection:
    """Counts are by site, so 0 or 1, or by gene."""

    score: str
    percentile: float  # NaN for observed conservation, which is 0 or 1
    threshold: float
    scored: np.ndarray  # sites that have the score
    selected: np.ndarray

    @property
    def label(self) -> dict[str, object]:
        return {"score": self.score, "percentile": self.percentile}

    def by_gene(self, gene_of_site: np.ndarray, genes: int) -> "Selection":
        counts = (
            np.bincount(gene_of_site[k], minlength=genes) for k in (self.scored, self.selected)
        )
        return Selection(self.score, self.percentile, self.threshold, *counts)


def selections(scores: pd.DataFrame, percentiles: Sequence[float]) -> list[Selection]:
    """Sites at or above R's default quantile of the known scores; ties stay."""
    found = []
    for name in scores.columns:
        values, known = scores[name].to_numpy(), scores[name].notna().to_numpy()
        if name == OBSERVED:
            found.append(Selection(name, np.nan, 1.0, known, values >= 1))
        elif known.any():
            limits = zip(percentiles, np.percentile(values[known], percentiles), strict=True)
            found += [Selection(name, float(p), t, known, values >= t) for p, t in limits]
    return found


def overlaps(chosen: Sequence[Selection]) -> pd.DataFrame:
    """For each two sets of different scores, among the sites that have both scores."""
    bits = [(each, np.packbits(each.scored), np.packbits(each.selected)) for each in chosen]
    rows = []
    for i, (a, a_scored, a_selected) in enumerate(bits):
        for b, b_scored, b_selected in bits[i + 1 :]:
            if a.score != b.score:
                pairs = (a_scored & b_scored, a_selected & b_scored, b_selected & a_scored)
                counts = [int(np.bitwise_count(x).sum()) for x in (*pairs, a_selected & b_selected)]
                rows.append((a.score, a.percentile, b.score, b.percentile, *counts))
    names = ["score", "percentile", "other", "other_percentile"]
    table = pd.DataFrame(rows, columns=[*names, "sites", "selected", "other_selected", "both"])
    return table.assign(expected=table["selected"] * table["other_selected"] / table["sites"])


# --- Each gene's chance of being selected, given only its size and, optionally, its expression.

_PRIOR_SD = 2.5  # of a standardised coefficient; it matters only where few genes are selected
_LARGEST_LOGIT = 15


@dataclass(frozen=True, eq=False)
class Propensity:
    selected: np.ndarray
    chance: np.ndarray
    design: np.ndarray

    def difference(self, values: np.ndarray) -> tuple[float, float]:
        """Selected genes against others of the same size, and p from the score test.

        p is for normal scores of the ranks: ratios such as Pn/Ps are too skewed to use as they are.
        """
        weights = self.chance * (1 - self.chance)
        _, place, counts = np.unique(values, return_inverse=True, return_counts=True)
        normal = ndtri((np.cumsum(counts) - counts / 2)[place] / len(values))
        both, root = np.column_stack([values, normal]), np.sqrt(weights)[:, None]
        residuals = both - self.design @ np.linalg.lstsq(self.design * root, both * root)[0]
        excess, variance = (self.selected - self.chance) @ residuals, weights @ residuals[:, 1] ** 2
        if variance < 1e-12:
            return np.nan, np.nan
        return excess[0] / weights.sum(), 2 * ndtr(-abs(excess[1]) / np.sqrt(variance))


def propensity(genes: Selection, kept: np.ndarray, covariates: np.ndarray) -> Propensity:
    """A logistic model among the `kept` genes, on their number of variants and `covariates`.

    It starts from the exact chance under shuffled scores, and bends that to the data, because
    real scores cluster within genes.
    """
    variants, selected = genes.scored[kept], genes.selected[kept] > 0
    share = genes.selected.sum() / genes.scored.sum()
    log_missed = np.clip(variants * np.log1p(-min(share, 1 - 1e-9)), -_LARGEST_LOGIT, -1e-9)
    offset = np.log(-np.expm1(log_missed)) - log_missed
    columns = [offset, *_bent(np.log(variants))]
    for covariate in covariates[kept].T:
        columns += _bent(covariate)
    varying = [(column - column.mean()) / column.std() for column in columns if column.std() > 1e-9]
    design = np.column_stack([np.ones(len(offset)), *varying])
    return Propensity(selected, _logistic(design, selected, offset - offset.mean()), design)


def _bent(values: np.ndarray) -> list[np.ndarray]:
    """A line with a bend at each quartile, and a column for the missing values."""
    missing = np.isnan(values)
    if missing.all():
        return []
    knots = np.unique(np.quantile(values[~missing], [0, 0.25, 0.5, 0.75]))
    return [missing.astype(float), *(np.fmax(values - knot, 0) for knot in knots)]


def _logistic(design: np.ndarray, selected: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Newton's method, halving any step that would not help."""
    penalty = np.r_[1e-9, np.full(design.shape[1] - 1, _PRIOR_SD**-2)]

    def loss(coefficients: np.ndarray) -> float:
        logit = offset + design @ coefficients
        likelihood = np.logaddexp(0, logit).sum() - logit[selected].sum()
        return likelihood + penalty @ coefficients**2 / 2

    coefficients = np.zeros(len(penalty))
    coefficients[0] = np.log((selected.sum() + 0.5) / ((~selected).sum() + 0.5))
    reached = loss(coefficients)
    for _ in range(100):
        chance = expit(offset + design @ coefficients)
        slope = (selected - chance) @ design - penalty * coefficients
        curvature = (design.T * (chance * (1 - chance))) @ design + np.diag(penalty)
        step = np.linalg.solve(curvature, slope)
        if slope @ step < 1e-8:
            break
        while (tried := loss(coefficients + step)) > reached:
            step /= 2
        coefficients, reached = coefficients + step, tried
    return np.clip(chance, 1e-9, 1 - 1e-9)


# --- Selected sites or genes against all: frequency, expression and polymorphism.

_COLUMNS = ["n", "selected", "mean_all", "mean", "difference", "low", "high", "t", "df", "p"]


def welch(selected: np.ndarray, everything: np.ndarray) -> dict[str, float]:
    """R's `t.test(selected, everything)`, the paper's test, with its 95% interval."""
    row = dict.fromkeys(_COLUMNS, np.nan) | {"n": len(everything), "selected": len(selected)}
    if len(selected):
        row |= {"mean_all": everything.mean(), "mean": selected.mean()}
        row["difference"] = difference = row["mean"] - row["mean_all"]
    if 1 < len(selected) < len(everything) and np.ptp(everything) > 0:
        sizes = np.array([len(selected), len(everything)])
        parts = np.array([selected.var(ddof=1), everything.var(ddof=1)]) / sizes
        se, df = np.sqrt(parts.sum()), parts.sum() ** 2 / (parts**2 / (sizes - 1)).sum()
        reach, t = stdtrit(df, 0.975) * se, difference / se
        row |= {"low": difference - reach, "high": difference + reach, "t": t, "df": df}
        row["p"] = 2 * stdtr(df, -abs(t))
    return row


def frequency_drops(sites: Sequence[Selection], maf: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(
        {**each.label, "threshold": each.threshold, **welch(maf[each.selected], maf[each.scored])}
        for each in sites
    )


def property_differences(
    genes: Sequence[Selection], properties: pd.DataFrame, sizes: np.ndarray
) -> pd.DataFrame:
    rows = []
    for name, column in properties.items():
        values = column.to_numpy()
        for each in genes:
            kept = (each.scored > 0) & ~np.isnan(values)
            row = welch(values[kept & (each.selected > 0)], values[kept])
            adjusted = np.nan, np.nan
            if not np.isnan(row["p"]):
                adjusted = propensity(each, kept, sizes).difference(values[kept])
            row["difference_length"], row["p_length"] = adjusted
            rows.append({"property": name, **each.label, **row})
    return pd.DataFrame(rows)
