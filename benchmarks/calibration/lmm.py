"""`lmm`: its t intervals, F tests, Tukey's tests, likelihood ratios and the errors of its BLUPs."""

import gc
import warnings
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.calibration import coverage, genomic, null_p, trials
from picnc_r.methods.formula.lmm import lmm

SETS = 1000
ONE_WAY = (3, 8, 1), (5, 4, 0.6), (12, 3, 0.5), (40, 2, 0.4), (20, 3, 0.2), (3, 5, 3)


def split_plot(rng):
    """Three whole-plot treatments in three blocks, with four subplots each, and no effects."""
    plots = pd.MultiIndex.from_product([range(3), list("abc"), list("wxyz")]).to_frame(False)
    plots.columns = ["block", "whole", "sub"]
    y = rng.normal(size=3)[plots["block"]] + rng.normal(size=9).repeat(4) + rng.normal(size=36)
    return plots.assign(y=y).drop(rng.choice(36, 3, replace=False))


def growth(rng, subjects=12, sds=(1, 0.5)):
    id, time = np.divmod(np.arange(5 * subjects), 5)
    own = rng.normal(size=(subjects, 2)) * sds
    y = own[id, 0] + own[id, 1] * time + rng.normal(size=len(id))
    lost = rng.choice(len(id), subjects // 2, replace=False)
    return pd.DataFrame({"id": id, "time": time, "y": y}).drop(lost), own


def relatives(rng):
    """40 lines in three environments that have their own residual variances."""
    markers, (id, env) = rng.binomial(2, 0.4, (40, 100)) - 0.8, np.divmod(np.arange(120), 3)
    values, names = markers @ rng.normal(size=100) / 7, [f"L{k}" for k in range(40)]
    y = values[id] + rng.normal(size=120) * np.array([0.7, 1, 1.5])[env]
    data = pd.DataFrame({"id": np.array(names)[id], "env": np.array([*"abc"])[env], "y": y})
    return data, pd.DataFrame(markers @ markers.T / 49, names, names), values


def environments(rng, lines, reps, g):
    """Each line's effects in the environments have the covariance `g`."""
    id, env = np.divmod(np.arange(lines * len(g)).repeat(reps), len(g))
    own = rng.multivariate_normal(np.zeros(len(g)), g, lines)
    return {"id": id, "env": env.astype(str), "y": own[id, env] + rng.normal(size=len(id))}, own


def holds_zero(table, lower="lower", upper="upper"):
    return (table[lower] < 0) & (table[upper] > 0)


def blup_coverage(design, fits, truths):
    each = zip((fit.random_effects for fit in fits), truths, strict=True)
    held = [np.abs(rows["estimate"] - own.ravel()) < 1.96 * rows["se"] for rows, own in each]
    coverage("lmm", "BLUPs", design, held)


def variance_limits(design, fits, truth):
    """`truth` names the first rows of `variances`."""
    for k, (what, true) in enumerate(truth.items()):
        ends = np.array([fit.variances[["lower", "upper"]].iloc[k] for fit in fits])
        coverage("lmm", f"Limits of {what}", design, (ends[:, 0] <= true) & (true <= ends[:, 1]))


def main():
    warnings.simplefilter("ignore")
    rng, design = np.random.default_rng(1), "Split plot of 33 plots"
    tables = [split_plot(rng) for _ in range(SETS)]
    fits = [lmm("y ~ whole + sub + (1 | block/whole)", table) for table in tables]
    coverage("lmm", "Fixed effects", design, [holds_zero(fit.fixed_effects) for fit in fits])
    means = [holds_zero(fit.means("whole"), "lower.CL", "upper.CL") for fit in fits]
    coverage("lmm", "Marginal means", design, means)
    null_p("lmm", "F tests", design, [fit.anova()["p"] for fit in fits])
    null_p(
        "lmm", "Any pair, by Tukey", design, [f.contrasts("whole")["p.value"].min() for f in fits]
    )

    gc.freeze()  # statsmodels' Holm collects garbage at each call, and would walk all these fits
    holm = [fit.contrasts("sub", against="w")["p.value"].min() for fit in fits]
    null_p("lmm", "Any difference from a check, by Holm", design, holm)
    variance_limits(design, fits, {"the blocks": 1, "the whole plots": 1, "the residual": 1})

    design = "12 subjects with random slopes"
    tables, effects = zip(*(growth(rng) for _ in range(SETS)), strict=True)
    fits = [lmm("y ~ time + (time | id)", table) for table in tables]
    coverage("lmm", "Fixed effects", design, [holds_zero(fit.fixed_effects) for fit in fits])
    truth = {"the intercepts": 1, "the slopes": 0.25, "their covariance": 0, "the residual": 1}
    variance_limits(design, fits, truth)
    blup_coverage(design, fits, effects)
    for what, formula in (
        ("a covariance", "y ~ time + (time || id)"),
        ("a slope", "y ~ (time | id)"),
    ):
        p = [fit.anova(lmm(formula, t))["p"].iloc[1] for fit, t in zip(fits, tables, strict=True)]
        null_p("lmm", f"Likelihood ratio of {what}", design, p)

    design, sets = "40 related lines in 3 environments", [relatives(rng) for _ in range(SETS)]
    fits = [lmm("y ~ env + (1 | rel(id, G))", t, {"G": g}, residual="env") for t, g, _ in sets]
    blup_coverage(design, fits, [values for *_, values in sets])
    null_p("lmm", "F tests", design, [fit.anova()["p"] for fit in fits])
    variance_limits(design, fits, {"the lines": 1, "the least residual": 0.49})

    design, sds = "8 subjects with weak slopes, mostly singular", np.array([0.7, 0.2])
    sets = [growth(rng, 8, sds) for _ in range(SETS)]
    fits = [lmm("y ~ time + (time | id)", table) for table, _ in sets]
    coverage("lmm", "Fixed effects", design, [holds_zero(fit.fixed_effects) for fit in fits])
    variance_limits(design, fits, dict(zip(truth, [*sds**2, 0, 1], strict=True)))
    blup_coverage(design, fits, [own for _, own in sets])

    for groups, size, sd in ONE_WAY:
        id, effects = np.arange(groups).repeat(size), rng.normal(0, sd, (SETS, groups))
        tables = ({"id": id, "y": own[id] + rng.normal(size=len(id))} for own in effects)
        design = f"{groups} groups of {size}, whose SD is {sd} of the errors'"
        blup_coverage(design, [lmm("y ~ 1 + (1 | id)", table) for table in tables], effects)

    for form, lines, reps, r in (("cs", 12, 2, 0.4), ("cs", 30, 1, 0.6), ("rr", 12, 2, 1)):
        sds, written = np.linspace(0.5, 1.2, 4), f"{form}(0 + env | id{', 1' * (form == 'rr')})"
        g = np.outer(sds, sds) * (r + (1 - r) * np.eye(4))
        sets = [environments(rng, lines, reps, g) for _ in range(SETS // 2)]
        fits = [lmm(f"y ~ env + {written}", table) for table, _ in sets]
        design = f"{lines} lines x {reps} in 4 environments, `{form}`"
        blup_coverage(design, fits, [own for _, own in sets])
        variance_limits(design, fits, {"the least variance": sds[0] ** 2})

    for h2 in (0.3, 0.8):
        fits, truths, names = [], [], [f"L{k:02}" for k in range(50)]
        for _ in range(SETS // 2):
            codes = (dosages := genomic.families(rng, 50)[0]) - dosages.mean(axis=0)
            truths.append(genomic.traits_of(rng, codes, h2)[:, 0])
            table = {"id": names, "y": truths[-1] + rng.normal(0, (1 - h2) ** 0.5, 50)}
            kinship = pd.DataFrame(codes @ codes.T, names, names)
            fits.append(lmm("y ~ 1 + (1 | rel(id, G))", table, {"G": kinship}))
        blup_coverage(f"50 related lines with a record each, h2 {h2}", fits, truths)

    few_units()
    fields()


def few_units():
    """Where Satterthwaite's method has least to go on."""
    rng, fits, design = np.random.default_rng(2), [], "6 studies with known errors"
    for se in rng.uniform(0.2, 1, (SETS, 6)):
        y = rng.normal(0, np.hypot(se, 0.5))
        table = {"id": range(6), "x": rng.normal(size=6), "se": se, "y": y}
        fits.append(lmm("y ~ x + (1 | id)", table, residual="known(se)"))
    coverage("lmm", "Fixed effects", design, [holds_zero(fit.fixed_effects) for fit in fits])
    null_p("lmm", "F tests", design, [fit.anova()["p"] for fit in fits])

    unit, time = np.divmod(np.arange(48), 4)
    table = pd.DataFrame({"unit": unit, "time": time.astype(str), "arm": (unit % 2).astype(str)})
    each = (table.assign(y=rng.normal(size=12)[unit] + rng.normal(size=48)) for _ in range(SETS))
    fits = [lmm("y ~ time * arm", own, residual="us(time | unit)") for own in each]
    design = "12 units at 4 times, with any covariance"
    coverage("lmm", "Fixed effects", design, [holds_zero(fit.fixed_effects) for fit in fits])
    null_p("lmm", "F tests", design, [fit.anova()["p"] for fit in fits])

    lattices = (trials.field(seed, 20, 2, 5, genetic=0, blocks=1) for seed in range(2 * SETS))
    tests = (lmm("y ~ id + C(rep) + (1 | block)", plots).anova()["p"].iloc[0] for plots in lattices)
    null_p("lmm", "F of the lines", "20 lines in a lattice of 2 replicates", list(tests))


def fields():
    for lines, variance, rho in ((60, 1.5, 0.7), (30, 1.5, 0.7), (40, 1, 0.9), (50, 1, 0.4)):
        design = f"{lines} lines x 2 in a field with correlations of {rho}"
        trend = partial(trials.patches, variance=variance, rho=rho)
        plots = (trials.field(seed, lines, 2, 10, 0, trend=trend) for seed in range(SETS // 3))
        fits = [lmm("y ~ id + ar1(row):ar1(col)", table) for table in plots]
        coverage("lmm", "Fixed effects", design, [holds_zero(f.fixed_effects)[1:] for f in fits])
        null_p("lmm", "F tests", design, [fit.anova()["p"] for fit in fits])
        truth = {"the field": variance, "rho_row": rho, "rho_col": rho, "the nugget": 1}
        variance_limits(design, fits, truth)
