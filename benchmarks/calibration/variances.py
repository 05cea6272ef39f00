"""The limits of variances, heritabilities and correlations in `blues`, `gblup` and `met`.

A trial gives one interval for each, so these need many trials. One run of the command builds each
model, which is then fitted to fresh records and tabulated as the command does it.
"""

import sys
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd

import picnc_r
from benchmarks.calibration import coverage, genomic, trials
from picnc_r.methods.genomic.joint import JointFit
from picnc_r.methods.genomic.joint_model import JointModel
from picnc_r.methods.genomic.uncertainty import HeritabilityCurve, is_uncertain
from picnc_r.methods.mixed.engines import FastReml
from picnc_r.methods.trials.environments import simulated_records
from picnc_r.methods.trials.estimation import TrialEngine
from picnc_r.methods.trials.variances import heritability_table, variance_limits, variance_table


def report(command, design, tables, truth):
    """`tables` have `name lower upper`, and `truth` is by name. Environments share a row."""
    rows = pd.concat(tables, keys=range(len(tables))).dropna(subset="upper")
    rows = rows[rows["name"].isin(list(truth))]
    held = rows["name"].map(truth).between(rows["lower"], rows["upper"])
    for name, own in held.groupby(rows["name"].str.replace(r":\d$", "", regex=True), sort=False):
        coverage(command, f"Limits of `{name}`", design, own.groupby(level=0).mean())


def tabulated(fit, limits=None):
    variances = variance_table(fit, "01234567", limits).rename(columns={"component": "name"})
    ratios = heritability_table(fit, limits).rename(columns={"parameter": "name"})
    if limits and fit.model.envs == 1 and is_uncertain(fit):  # as `gblup` does
        ratios[["lower", "upper"]] = HeritabilityCurve(fit).interval()
    return pd.concat(
        [variances.assign(value=variances["variance"]), ratios.assign(value=ratios["scaled"])]
    )


def refitted(command, design, result, theta, count):
    (fit,), rng = result.fits.values(), np.random.default_rng(1)
    model, theta, found = fit.model, np.array(theta, float), []
    for _ in range(count):
        y = simulated_records(
            model, list(model.each_term(theta)), model.residual_variances(theta), rng
        )
        again = TrialEngine(FastReml()).fit(replace(model, y=y))
        found.append(tabulated(again, variance_limits(again)))
    true = tabulated(replace(fit, theta=theta, at_boundary=theta == 0))
    report(command, design, found, dict(zip(true["name"], true["value"], strict=True)))


def met():
    plain = trials.fitted(trials.trials(1, 20, 4, markers=False))
    refitted("met", "20 lines in 4, no markers", plain, [1, 1], 1000)
    marked = trials.fitted(trials.trials(1, 60, 6, kept=0.7))
    refitted("met", "60 lines in 6, with markers and gaps", marked, [1, 0.4, 0.4, 1], 1000)
    known = trials.fitted(trials.trials(1, 60, 6, markers=False), se="se")
    refitted("met", "60 lines in 6, `--se`", known, [1, 0.4], 1000)
    theta = np.r_[np.linspace(0.6, 1.4, 6), [0.4] * 6, [0.6] * 6, np.geomspace(0.7, 1.4, 6)]
    factors = trials.fitted(trials.trials(1, 60, 6), gxe="fa1")
    refitted("met", "60 lines in 6, with markers, `fa1`", factors, theta, 300)
    refitted("met", "120 lines of 8 families in 6, `fa1`", of_families(120, 6, "fa1"), theta, 300)
    theta = np.r_[np.linspace(0.8, 1.2, 5), [0.3] * 5, np.linspace(1, 0.4, 5), 2.0 ** np.r_[-2:3]]
    design = "80 such lines in 5, with very unequal errors, `fa1`"
    refitted("met", design, of_families(80, 5, "fa1"), theta, 300)
    loadings = np.r_[np.linspace(0.6, 1.4, 8), 0.6 * (-1) ** np.arange(8)]
    theta = np.r_[loadings, [0.3] * 8, [0.5] * 8, np.geomspace(0.6, 1.6, 8)]
    refitted("met", "80 such lines in 8, `fa2`", of_families(80, 8, "fa2"), theta, 300)


def of_families(lines, envs, gxe):
    shown = genomic.table_of(genomic.families(np.random.default_rng(1), lines)[0])
    records = trials.trials(1, lines, envs)[0].replace({"id": r"^L0{0,2}"}, "L", regex=True)
    return trials.fitted((records, shown), gxe=gxe)


def gblup():
    for size in (40, 200):
        rng = np.random.default_rng(size)
        shown = genomic.table_of(genomic.families(rng, size)[0])
        records = shown[["id"]].assign(y=rng.normal(size=size))
        result = picnc_r.gblup(records, shown, **trials.QUIET)
        refitted("gblup", f"{size} lines", result, [0.25, 0.5], 1000)


def joint(count=500):
    """The genetic correlation is 0.6, and that of the errors is -0.3."""
    for design, (lines, envs, markers, _) in list(trials.JOINT.items())[:2]:
        table, genotypes = trials.traits(1, lines, envs, markers, kept=0.9)
        command, rng, found = "met" if envs > 1 else "gblup", np.random.default_rng(1), []
        settings = trials.QUIET | {"trait": ["y", "z"], "joint": True}
        first, _ = getattr(picnc_r, command)(table, genotypes, **settings).fits.values()
        models, whole = first.among.joint.models, first.among.joint.model
        roots = [np.array([1, r, (1 - r**2) ** 0.5]) for r in (0.6, -0.3)]
        for _ in range(count):
            y = simulated_records(whole, list(zip(whole.terms, roots, strict=True)), 0, rng)
            each = zip(models, np.split(y, [len(models[0])]), strict=True)
            fit = JointFit.of(JointModel([replace(m, y=own) for m, own in each]), FastReml())
            pairs, own = fit.correlations(), fit.of_trait(0)
            pairs["name"] = pairs["component"] + " correlation"
            found.append(pd.concat([pairs, tabulated(own, variance_limits(own))]))
        true = tabulated(replace(own, theta=np.ones(2), at_boundary=np.zeros(2, bool)))
        truth = dict(zip(true["name"], true["value"], strict=True))
        report(
            command,
            design,
            found,
            truth | {"genetic correlation": 0.6, "residual correlation": -0.3},
        )


def blues(count=500):
    field = {"residual": 1.5, "rho_row": 0.7, "rho_col": 0.7, "nugget": 1}
    for design, truth in {
        "6 lines in 3 complete blocks": {"residual": 1},
        "20 lines in a lattice of 2 replicates": {"block": 1, "residual": 1},
        "60 lines x 2 in a patchy field": field,
        "30 lines x 2, patchy, `--spatial ar1-nugget`": field,
        "100 single plots and 20 of checks, patchy": field,
    }.items():
        layout, model = trials.FIELDS[design]
        plots = pd.concat(trials.field(seed, **layout) for seed in range(count))
        result = picnc_r.blues(plots, **model, env="env", **trials.QUIET)
        each = result.variances.rename(columns={"component": "name"}).groupby("env")
        # Where `auto` finds no trend, the residual holds the field's variance too.
        tables = [own for _, own in each if truth is not field or len(own) == len(field)]
        report("blues", design, tables, truth)


def main(parts=()):
    warnings.simplefilter("ignore", picnc_r.PicncWarning)
    for part in (blues, gblup, met, joint):
        if not parts or part.__name__ in parts:
            part()


if __name__ == "__main__":
    main(sys.argv[1:])
