"""Draws from the posterior of the Bayesian diallel model, several chains at once.

The effects of single crosses are integrated out while the chains run, and drawn afterwards. What
is left is as large as the parents and the design. Besides Gibbs and Metropolis steps for each
variance, all of them jump together with every effect integrated out, since one class of effects
can often stand in for another.
"""

import numpy as np
from numba import njit
from scipy import linalg, sparse
from scipy.linalg import lapack

from picnc_r.methods.diallel.bayesian_model import PRIOR_DF, Effects, prior_scale
from picnc_r.methods.diallel.griffing import CrossMeans, Plots
from picnc_r.methods.least_squares import group_sums

CHAINS = 4
OF_PARENTS = ("additive", "maternal")
_Layout = tuple[np.ndarray, np.ndarray, np.ndarray]  # by cross: its plots, if a self, its mirror
Variances = dict[str, np.ndarray]  # by class or `residual`: one for each chain or draw


class Sampler:
    """The plots as the chains need them. The trait is centred, and scaled by `unit`.

    Parameters
    ----------
    plots : the data.
    scale : of the variances' priors, in the trait's units squared; None to take it from the data.
    """

    def __init__(self, plots: Plots, scale: float | None) -> None:
        self.cells = cells = CrossMeans(plots)
        self.model = Effects.shown_by(cells.crosses, len(plots.parents))
        self.origin, self.unit = plots.values.mean(), cells.means.std() or plots.values.std()
        y = (plots.values - self.origin) / self.unit
        has_error = cells.variance > 1e-12 * self.unit**2
        natural = prior_scale(cells.variance if has_error else self.unit**2, has_error)
        self.scale = (scale or natural) / self.unit**2

        self.is_self = cells.crosses[0] == cells.crosses[1]
        self.mirror = np.where(cells.mirror < 0, np.arange(len(cells.means)), cells.mirror)
        self._layout = cells.counts, self.is_self, self.mirror
        # The fixed effects: the mean, any inbreeding, and as much of the design as they leave.
        overall = np.c_[np.ones(len(self.is_self)), self.is_self][:, : 1 + self.is_self.any()]
        _, triangle, order = linalg.qr(
            plots.design - plots.design.mean(0), pivoting=True, mode="economic"
        )
        levels = np.sort(order[: len(triangle)][np.abs(triangle.diagonal()) > 1e-8])
        sizes = plots.factors.nunique().to_numpy(int)
        self.average_design = np.repeat(1 / sizes, sizes)[levels]
        design, sums = plots.design[:, levels], group_sums(cells.of_plot)
        exposure, self.means = (sums @ design) / cells.counts[:, None], sums @ y / cells.counts
        within = np.c_[design - exposure[cells.of_plot], y - self.means[cells.of_plot]]
        self.within, self.within_df = within.T @ within, len(y) - len(self.means)

        blocks = {"design": exposure, "overall": overall}
        random = (name for name in OF_PARENTS if name in self.model.classes)
        blocks |= {name: self.model.incidence(name, cells.crosses) for name in random}
        ends = np.cumsum([block.shape[1] for block in blocks.values()])
        self.places = dict(zip(blocks, map(slice, [0, *ends], ends), strict=False))
        self.x = x = sparse.hstack(list(map(sparse.csr_array, blocks.values())), format="csr")
        # The equations are a weighted sum of each cross's outer products, with itself and mirror.
        rows, columns = np.divmod(np.arange(x.shape[1] ** 2), x.shape[1])
        outer = [x[:, rows] * other[:, columns] for other in (x, x[self.mirror])]
        self._outer, self._transposed = sparse.vstack(outer).T.tocsr(), x.T.tocsr()

    def chains(self, iterations: int, rng: np.random.Generator) -> tuple[np.ndarray, Variances]:
        """The columns of `x`'s coefficients and the variances, by iterations and chains."""
        names = (*self.model.classes, "residual")
        variances = {name: np.exp(rng.uniform(-4, 1, CHAINS)) for name in names}
        effects = np.empty((iterations, CHAINS, self.x.shape[1]))
        kept = np.empty((iterations, len(names), CHAINS))
        # Metropolis steps of all sizes, since the data may say much or little of a variance.
        shortest = np.log(1 / np.sqrt(self.cells.counts.sum()))
        shape = len(names), iterations, CHAINS
        steps = np.exp(rng.normal(size=shape) * np.exp(rng.uniform(shortest, 1.2, shape)))
        luck = -rng.exponential(size=shape)
        for i in range(iterations):
            tried = _jumped(variances, kept[i // 4 : i], rng) if i >= 20 else variances
            both = {name: np.append(variances[name], tried[name]) for name in names}
            drawn, evidence = self._coefficients(both, rng)
            taken = np.arange(CHAINS) + CHAINS * (
                evidence[CHAINS:] - evidence[:CHAINS] > -rng.exponential(size=CHAINS)
            )
            variances = {name: both[name][taken] for name in names}
            effects[i] = drawn = drawn[taken]
            left = np.ascontiguousarray(self.means - (self.x @ drawn.T).T)
            design = np.c_[-drawn[:, self.places["design"]], np.ones(CHAINS)]
            squares = ((design @ self.within) * design).sum(axis=1)
            density = self._log_density(variances, left, squares)
            for name, step, needed in zip(names, steps[:, i], luck[:, i], strict=True):
                if name in OF_PARENTS:
                    total = self.scale + (drawn[:, self.places[name]] ** 2).sum(axis=1)
                    variances[name] = total / rng.chisquare(PRIOR_DF + self.model.parents, CHAINS)
                else:
                    tried = variances | {name: variances[name] * step}
                    reached = self._log_density(tried, left, squares)
                    is_taken = reached - density > needed
                    variances[name] = np.where(is_taken, tried[name], variances[name])
                    density = np.where(is_taken, reached, density)
            kept[i] = [*variances.values()]
        return effects, dict(zip(names, kept.swapaxes(0, 1), strict=True))

    def _coefficients(
        self, variances: Variances, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """A draw for each set of variances, and their log density with no effect held fixed."""
        diagonal, off, _ = _precision(_of_crosses(variances), self._layout)
        size, design = self.x.shape[1], self.places["design"]
        matrix = (self._outer @ np.hstack([diagonal, off]).T).T.reshape(-1, size, size)
        right = (self._transposed @ (diagonal * self.means + off * self.means[self.mirror]).T).T
        within = self.within / variances["residual"][:, None, None]
        matrix[:, design, design] += within[:, :-1, :-1]
        right[:, design] += within[:, :-1, -1]
        left, squares = np.tile(self.means, (len(right), 1)), self.within[-1, -1].repeat(len(right))
        density = self._log_density(variances, left, squares)
        for name in filter(self.places.__contains__, OF_PARENTS):
            at, own = np.arange(size)[self.places[name]], variances[name]
            matrix[:, at, at] += 1 / own[:, None]
            density -= ((PRIOR_DF + len(at)) * np.log(own) + self.scale / own) / 2
        drawn, noise = np.empty_like(right), rng.normal(size=right.shape)
        for chain in range(len(matrix)):
            factor, failed = lapack.dpotrf(matrix[chain].T, overwrite_a=True, clean=False)
            whitened = lapack.dtrtrs(factor, right[chain], trans=1)[0]
            drawn[chain] = lapack.dtrtrs(factor, whitened + noise[chain])[0]
            gain = -np.inf if failed else whitened @ whitened / 2 - np.log(factor.diagonal()).sum()
            density[chain] += gain
        return drawn, density

    def _log_density(
        self, variances: Variances, left: np.ndarray, squares: np.ndarray
    ) -> np.ndarray:
        """Of the log variances of single crosses and plots, given what `x` leaves unexplained."""
        own = _of_crosses(variances)
        return _log_density(own, self._layout, left, squares, self.within_df, self.scale)

    def cross_effects(
        self, coefficients: np.ndarray, variances: Variances, rng: np.random.Generator
    ) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """For each other class, the positions of the effects that were grown, and their draws.

        A draw from the prior is corrected by the data's departure from it (Matheron's rule).
        """
        left = self.means - (self.x @ coefficients.T).T
        left -= rng.normal(size=left.shape) * np.sqrt(
            variances["residual"][:, None] / self.cells.counts
        )
        priors = {}
        for name in (name for name in self.model.classes if name not in OF_PARENTS):
            z = self.model.incidence(name, self.cells.crosses)
            grown = np.unique(z.indices)
            prior = rng.normal(size=(len(left), len(grown))) * np.sqrt(variances[name])[:, None]
            left -= (z[:, grown] @ prior.T).T
            priors[name] = z[:, grown], grown, prior
        diagonal, off, _ = _precision(_of_crosses(variances), self._layout)
        solved = diagonal * left + off * left[:, self.mirror]
        return {
            name: (grown, prior + variances[name][:, None] * (solved @ z))
            for name, (z, grown, prior) in priors.items()
        }


def _jumped(variances: Variances, past: np.ndarray, rng: np.random.Generator) -> Variances:
    """All move by the difference of two earlier states (ter Braak and Vrugt 2008)."""
    when, chain = (rng.integers(count, size=(2, CHAINS)) for count in (len(past), CHAINS))
    factors = np.divide(*past[when, :, chain]).T ** rng.uniform(0.3, 1, CHAINS)
    return {name: variances[name] * by for name, by in zip(variances, factors, strict=True)}


def _of_crosses(variances: Variances) -> np.ndarray:
    """The variances of single crosses and plots, by chains. A class that the model lacks has 0."""
    none = np.zeros(len(variances["residual"]))
    names = "inbred", "symmetric", "asymmetric", "residual"
    return np.array([variances.get(name, none) for name in names])


@njit(cache=True, nogil=True, error_model="numpy")
def _precision(variances: np.ndarray, layout: _Layout) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of the crosses' means about `x`: its diagonal, mirror's entry and pair's determinant."""
    counts, is_self, mirror = layout
    shape = variances.shape[1], len(counts)
    diagonal, off, determinant = np.empty(shape), np.empty(shape), np.empty(shape)
    for chain in range(len(diagonal)):
        b, v, w, residual = variances[:, chain]
        for i in range(len(counts)):
            genetic, shared = b if is_self[i] else v + w, 0.0 if mirror[i] == i else v - w
            own, other = genetic + residual / counts[i], genetic + residual / counts[mirror[i]]
            determinant[chain, i] = both = own * other - shared**2
            diagonal[chain, i], off[chain, i] = other / both, -shared / both
    return diagonal, off, determinant


@njit(cache=True, nogil=True, error_model="numpy")
def _log_density(
    variances: np.ndarray,
    layout: _Layout,
    left: np.ndarray,
    squares: np.ndarray,
    within_df: int,
    scale: float,
) -> np.ndarray:
    diagonal, off, determinant = _precision(variances, layout)
    density, mirror = np.empty(len(left)), layout[2]
    for chain, own in enumerate(left):
        residual = variances[-1, chain]
        deviance = squares[chain] / residual + within_df * np.log(residual)
        for i in range(len(own)):
            deviance += own[i] * (diagonal[chain, i] * own[i] + off[chain, i] * own[mirror[i]])
            deviance += np.log(determinant[chain, i]) / 2
        for variance in variances[:, chain]:
            deviance += PRIOR_DF * np.log(variance) + scale / variance if variance else 0.0
        density[chain] = -deviance / 2
    return density
