"""Formulas drawn from the whole grammar: each fit is dense REML's optimum, or is refused."""

import warnings
from dataclasses import dataclass, replace

import formulaic
import numpy as np
import pandas as pd
import pytest
from scipy import linalg, optimize

from picnc_r import PicncError
from picnc_r.methods.formula.lmm import lmm
from picnc_r.methods.mixed import patterns, solvers

FIXED = ["1", "env", "0 + env", "env + x", "env * x", "odd + env", "env * odd", "x + year",
         "env/odd", "C(odd, contr.sum) + poly(x, 2)", "env + block",
         "x + I(2 * x)", "0 + x"]  # fmt: skip
EFFECTS = ["1", "1", "x", "year", "0 + x", "0 + env", "0 + env", "0 + env", "env", "odd + x"]
FORMS = ["", "", "us", "diag", "homdiag", "cs", "homcs", "fa", "rr", "||"]
GROUPS = ["id", "id", "rel(id, G)", "rel(id, G)", "rel(id, K)", "block", "block:odd", "block/id"]
PLAIN = ["(1 | id:env)", "(1 | rel(id, G):env)", "(1 | block)", "ar1(row):ar1(col)", "ar1(col)",
         "env:ar1(row):ar1(col)", "diag(env):ar1(row)"]  # fmt: skip
RESIDUALS = [None] * 4 + ["env", "odd", "known(se)", "us(env | unit)", "cs(env | unit)",
                          "env:ar1(row):ar1(col)", "weights"]  # fmt: skip


def simulated(rng):
    """Plots with gaps, numbers as labels, an unused level, and a covariate far from zero."""
    ids, copies = [f"{k:03}" for k in range(18)], rng.integers(1, 3)
    data = pd.MultiIndex.from_product([list("cab"), ids, range(copies)]).to_frame(False)
    data.columns, n = ["env", "id", "copy"], len(data)
    data["unit"] = data["id"] + data["copy"].astype(str)
    place = np.concatenate([rng.permutation(n // 3) for _ in range(3)])
    data["row"], data["col"] = np.array([1, 2, 3, 5, 6, 9])[place % 6], place // 6 + 1
    data["block"], data["x"] = rng.integers(6, size=n), rng.normal(size=n)
    data["odd"] = pd.Categorical(rng.choice([7, 2, 30], n), [30, 99, 7, 2])
    data["year"], data["se"] = 2020 + rng.integers(4, size=n), rng.uniform(0.5, 2, n)
    markers = rng.binomial(2, 0.4, (20, 12)) - 0.8  # fewer than lines, so G is singular
    names, other = [*ids, "untested", "NA"], rng.normal(size=(20, 40))
    matrices = {
        "G": pd.DataFrame(markers @ markers.T / 6, names, names),
        "K": pd.DataFrame(other @ other.T / 40, names, names).iloc[::-1, ::-1],
    }
    line, env = data["id"].astype(int), pd.factorize(data["env"])[0]
    y = (markers @ rng.normal(size=(12, 3)) @ rng.normal(size=(3, 3)))[line, env] / 4 + env
    y += rng.normal(size=6)[data["block"]] * rng.integers(2) + np.sin(data["row"] + data["col"] / 2)
    y += rng.normal(size=18)[line] * (1 + data["x"] * rng.integers(2)) + rng.normal(size=n)
    scale = 10.0 ** rng.integers(-4, 5)
    data["y"], data["se"] = (y + rng.choice([0, 1e4])) * scale, data["se"] * scale
    for column in ("y", "x", "odd"):
        data.loc[rng.random(n) < 0.04, column] = np.nan
    return data.sample(frac=1, random_state=rng), matrices


def drawn_term(rng):
    if rng.random() < 0.25:
        return rng.choice(PLAIN)
    form, effects, group = rng.choice(FORMS), rng.choice(EFFECTS), rng.choice(GROUPS)
    if form == "||":
        return f"({effects} || {group})"
    return f"{form}({effects} | {group}{f', {rng.integers(1, 3)}' if form in ('fa', 'rr') else ''})"


# --- The definitions, which share nothing with the solvers.


@dataclass
class Part:
    """One term of V: (z G z') times a kernel, with G and the kernel functions of free numbers."""

    z: np.ndarray
    form: str
    rank: int = 0
    kernel: np.ndarray | float = 1.0
    lags: tuple = ()

    @property
    def count(self):
        p = self.z.shape[1]
        own = {"us": p * (p + 1) // 2, "diag": p, "homdiag": 1, "cs": p + 1, "homcs": 2}
        return own.get(self.form, p * (self.rank + (self.form == "fa"))) + len(self.lags)

    def g(self, free):
        p = self.z.shape[1]
        if self.form == "us":
            root = np.zeros((p, p))
            root[np.tril_indices(p)] = free
            return root @ root.T
        if self.form in ("fa", "rr"):
            root = free[: p * self.rank].reshape(p, -1)
            return root @ root.T + (np.diag(free[p * self.rank :] ** 2) if self.form == "fa" else 0)
        if "diag" in self.form:
            return np.diag(np.broadcast_to(free**2, p))
        r, sd = 1 - p / (p - 1) * np.sin(free[-1]) ** 2, np.broadcast_to(np.abs(free[:-1]), p)
        return np.outer(sd, sd) * (r + (1 - r) * np.eye(p))

    def v(self, g, correlations):
        fields = [r**lag for r, lag in zip(correlations, self.lags, strict=True)]
        return self.z @ g @ self.z.T * self.kernel * np.prod(fields, axis=0)

    def v_of(self, free):
        own = len(free) - len(self.lags)
        return self.v(self.g(free[:own]), 0.999 * np.sin(free[own:]))


def same(data, columns):
    return np.prod([np.equal.outer(*[data[c].to_numpy()] * 2) for c in columns], axis=0) * 1.0


def matrix_of(text, data):
    return np.asarray(formulaic.model_matrix(text, data), float)


def parts_of(term, data, matrices, is_residual=False):
    ones = np.ones((len(data), 1))
    if "ar1" in term:
        steps = [data[a].to_numpy() - data[a].min() for a in ("row", "col") if f"ar1({a})" in term]
        lags = tuple(np.abs(np.subtract.outer(s, s)) // np.gcd.reduce(s) for s in steps)
        z = matrix_of("0 + env", data) if "env" in term else ones
        return [Part(z, "diag" if "diag" in term else "homdiag", lags=lags)]
    form, inside = term[:-1].split("(", 1)
    effects, group = inside.replace("||", "|").split(" | ")
    group, rank = (group[:-3], int(group[-1])) if form in ("fa", "rr") else (group, 0)
    if group.startswith("rel"):
        kernels = [matrices[group[8]].loc[data["id"], data["id"]].to_numpy()]
        kernels[0] = kernels[0] * (same(data, ["env"]) if ":" in group else 1)
    else:
        columns = group.replace("/", ":").split(":")
        kernels = [same(data, columns[:1])] * ("/" in group) + [same(data, columns)]
    z = matrix_of(f"0 + {effects}" if is_residual else effects, data)
    each = np.hsplit(z, z.shape[1]) if "||" in term else [z]
    form = "us" if not form or z.shape[1] == 1 else form
    return [Part(own, form, rank, kernel) for kernel in kernels for own in each]


def dense_reml(y, x, v):
    root = np.linalg.cholesky(v)
    white = linalg.solve_triangular(root, np.c_[x, y], lower=True)
    pivots = np.abs(np.linalg.qr(white, mode="r").diagonal())
    logs = np.log(root.diagonal()).sum() + np.log(pivots[:-1]).sum()
    return -logs - (pivots[-1] ** 2 + (len(y) - x.shape[1]) * np.log(2 * np.pi)) / 2


def reported_v(fit, parts, known):
    """V from the table of variances alone, whose rows come in the formula's order."""
    rows, found = list(fit.variances.itertuples()), []
    for part in parts:
        p = part.z.shape[1]
        is_one = part.form == "homdiag" and bool(part.lags)
        g = np.diag(
            [rows.pop(0).variance] * p if is_one else [rows.pop(0).variance for _ in range(p)]
        )
        for a, b in zip(*np.triu_indices(p, 1), strict=True) if "diag" not in part.form else ():
            g[a, b] = g[b, a] = rows.pop(0).variance
        found.append(part.v(g, [rows.pop(0).correlation for _ in part.lags]))
    assert not rows
    return found, sum(found) + np.diag(known)


def best_dense(y, x, parts, known, rng, near=None):
    """The likelihood's maximum from a start of its own, or from the terms of V that are `near`."""
    spread = np.std(y - x @ np.linalg.lstsq(x, y)[0])
    scaled, starts = [], []
    for k, part in enumerate(parts):
        z = np.linalg.qr(part.z)[0] if part.form == "us" else part.z
        sizes = np.sqrt((z**2).mean() if "hom" in part.form else (z**2).mean(axis=0))
        scaled.append(Part(z / sizes * spread, part.form, part.rank, part.kernel, part.lags))
        tries = [rng.uniform(0.2, 0.6, part.count), *rng.uniform(-1.5, 1.5, (8, part.count))]
        starts.append(nearest(scaled[-1], near[k], tries, spread) if near else tries[0])
    ends = np.cumsum([part.count for part in parts])
    least = known if known.any() else np.full(len(y), 1e-6 * spread**2)

    def loss(free):
        v = sum(p.v_of(own) for p, own in zip(scaled, np.split(free, ends), strict=False))
        return -dense_reml(y, x, v + np.diag(least))

    start = np.concatenate(starts)
    return -optimize.minimize(loss, start, method="L-BFGS-B", options={"maxfun": 1500}).fun


def nearest(part, v, tries, spread):
    def misses(free):
        return (part.v_of(free) - v).ravel() / spread**2

    return min((optimize.least_squares(misses, t) for t in tries), key=lambda f: f.cost).x


def drawn_case(seed):
    rng = np.random.default_rng(seed)
    data, matrices = simulated(rng)
    fixed, terms = rng.choice(FIXED), [drawn_term(rng) for _ in range(rng.integers(1, 3))]
    residual = RESIDUALS[rng.integers(len(RESIDUALS))]
    formula = " + ".join([f"y ~ {fixed}", *terms])
    options = {"weights": "w"} if residual == "weights" else {"residual": residual}
    used = {name: matrix for name, matrix in matrices.items() if f", {name})" in formula}
    return rng, data.assign(w=data["se"] / data["se"].mean()), used, fixed, terms, formula, options


def check(seed):
    """What became of the model."""
    rng, data, matrices, fixed, terms, formula, options = drawn_case(seed)
    try:
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            fit = lmm(formula, data, matrices, **options)
    except PicncError:
        return "refused"
    residual = options.get("residual") or ""
    data = data.dropna(subset=[c for c in ("y", "x", "odd") if c in formula + residual])
    data = data.assign(odd=data["odd"].cat.remove_unused_categories())
    x, y = formulaic.model_matrix(fixed, data), data["y"].to_numpy()
    assert np.linalg.matrix_rank(x / np.linalg.norm(x, axis=0).clip(1e-9), 1e-9) == len(fit.params)
    x, n = x[fit.params.index].to_numpy(float), len(data)
    parts = [part for term in terms for part in parts_of(term, data, matrices)]
    random, known = len(parts), data["se"].to_numpy() ** 2 * (residual == "known(se)")
    if "|" in residual or "ar1" in residual:
        parts += parts_of(residual, data, matrices, is_residual=True)
    elif not known.any() and not any("include the residual" in str(w.message) for w in said):
        scale = np.diag(1 / data["w"]) if "weights" in options else np.eye(n)
        parts.append(
            Part(matrix_of(f"0 + {residual}" if residual else "1", data), "diag", 0, scale)
        )

    each, v = reported_v(fit, parts, known)
    spread, centre = np.sqrt(v.diagonal().mean()), x @ np.linalg.lstsq(x, y)[0]
    if not known.any() and len(parts) == random + bool("|" in residual or "ar1" in residual):
        v = v + np.diag(fit.fit.model.residual_scale)  # the trace of error that the manual states
        assert fit.fit.model.residual_scale.max() < 1e-4 * spread**2
    assert fit.llf == pytest.approx(dense_reml(y - centre, x, v), abs=1e-4)
    is_highest = fit.llf > best_dense(y - centre, x, parts, known, rng) - 1e-3
    if not is_highest:  # so few records can give several peaks, and ours must be one
        assert fit.llf > best_dense(y - centre, x, parts, known, rng, each) - 1e-3

    root = np.linalg.cholesky(v)
    weights = np.linalg.pinv(np.linalg.solve(root, x), 1e-14)
    estimates, errors = weights @ np.linalg.solve(root, y), np.linalg.norm(weights, axis=1)
    np.testing.assert_allclose((fit.params - estimates) / errors, 0, atol=1e-3)
    if fit.inference.fit is not fit.fit:  # the errors have a field's nugget off zero
        steady = reported_v(replace(fit, fit=fit.inference.fit), parts, known)[1]
        weights = np.linalg.pinv(np.linalg.solve(np.linalg.cholesky(steady), x), 1e-14)
        errors = np.linalg.norm(weights, axis=1)
    added = fit.specification.fixed.own.coefficients @ fit.inference._shifts  # by common factors
    np.testing.assert_allclose(fit.bse, np.hypot(errors, np.linalg.norm(added, axis=1)), 1e-4)
    fitted = x @ estimates + sum(each[:random]) @ np.linalg.solve(v, y - x @ estimates)
    np.testing.assert_allclose(fit.fittedvalues, fitted, 0, 1e-3 * spread)
    np.testing.assert_allclose(fit.predict(data), fit.fittedvalues, 0, 1e-6 * spread)
    assert np.isfinite(fit.random_effects["se"]).all()
    assert (fit.anova().dropna()["den_df"] > 0).all()
    return "highest peak" if is_highest else "another peak"


def test_every_fit_is_dense_reml_or_is_refused(monkeypatch):
    fitted = []
    for seed in range(60):
        # Small models would otherwise never reach the sparse factor, nor a kinship the equations.
        monkeypatch.setattr(patterns, "_LARGEST_DENSE", 250 * (seed % 2))
        monkeypatch.setattr(solvers, "_MOST_DENSE_RECORDS", 8000 * (seed % 3 > 0))
        fitted.append(check(seed))
    assert fitted.count("highest peak") > 40
    assert fitted.count("another peak") < 3
