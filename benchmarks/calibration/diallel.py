"""The `diallel` commands, on simulated plots and profiles."""

from itertools import permutations, product

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from benchmarks.calibration import coverage, null_p
from picnc_r.core.workers import Workers
from picnc_r.methods import diallel
from picnc_r.methods.diallel.inheritance import learnable
from r_bridge.session import package_version

# Parents, blocks, and the share of plots that are kept.
TRIALS = {
    "4 parents, 2 blocks": (4, 2, 1.0),
    "8 parents, 3 blocks, 30% of plots lost": (8, 3, 0.7),
}
SDS = {"additive": 1.0, "maternal": 0.5, "inbred": 1.0, "symmetric": 0.7, "asymmetric": 0.5}
ONE = Workers(1)


def plots_of(rng, means, kept, block_sd=2.0):
    """`means` is mothers by fathers, and `kept` the same by blocks."""
    mother, father, block = np.nonzero(kept)
    y = means[mother, father] + rng.normal(0, block_sd, kept.shape[2])[block]
    table = pd.DataFrame({"mother": mother, "father": father, "y": y + rng.normal(size=len(y))})
    return diallel.Plots.of(table, "y", pd.DataFrame({"block": block}))


def griffing(rng, design, sets=300):
    parents, blocks, share = TRIALS[design]
    covered, effects, terms, gains = [], [], [], []
    for _ in range(sets):
        kept = rng.random((parents, parents, blocks)) < share
        kept[:, :, 0] |= ~kept.any(axis=2)
        general, pairs = rng.normal(size=parents), rng.normal(size=(parents, parents))
        specific = pairs + pairs.T - 6 * np.eye(parents)
        specific -= specific.mean(0) + specific.mean(1)[:, None] - specific.mean()
        general -= general.mean()
        parts = {"GCA": general + general[:, None], "SCA": specific, "reciprocal": pairs - pairs.T}
        truth = {**parts, "GCA": general[:, None].repeat(parents, axis=1)}
        plots = plots_of(rng, sum(parts.values()), kept)
        found, df = (
            diallel.combining_effects(plots)[1:],
            len(plots.values) - parents**2 - blocks + 1,
        )
        sides = found[["parent1", "parent2"]].fillna(0).astype(int).to_numpy()
        true = [truth[effect][j, k] for effect, (j, k) in zip(found["effect"], sides, strict=True)]
        errors = (found["estimate"] - true).abs() / found["se"]
        covered.append(errors[found["se"] > 1e-9] < stdtrit(df, 0.975))
        # Each term is absent in turn, while the others are there.
        p = {}
        for term in (*parts, "block"):
            means = sum(part for name, part in parts.items() if name != term)
            anova = diallel.combining_anova(plots_of(rng, means, kept, 2.0 * (term != "block")))
            p[term] = anova.set_index("term")["p"][term]
        terms.append([*p.values()])
        nothing = plots_of(rng, np.zeros((parents, parents)), kept)
        effects.append(diallel.combining_effects(nothing)["p"].dropna())
        gains.append(diallel.heterosis(nothing)[["mid_p", "high_p", "low_p"]].to_numpy())
    coverage("diallel combining", "`effects`: t times `se`", design, covered)
    null_p("diallel combining", "`effects`: `p`", design, effects)
    null_p("diallel combining", "`anova`: `p`", design, terms)
    null_p("diallel combining", "`heterosis`: the three p", design, gains)


def bayes(rng, parents, blocks, share, sets=100):
    """The true variances are the same in every data set, and not drawn from the prior."""
    covered = {"effects": [], "parameters": [], "predictions": []}
    upper, each = np.triu(np.ones((parents, parents)), 1), np.arange(parents)
    for _ in range(sets):
        a, m, b = (rng.normal(0, SDS[name], parents) for name in [*SDS][:3])
        v, w = (rng.normal(0, SDS[name], upper.shape) * upper for name in [*SDS][3:])
        means = a + a[:, None] + m[:, None] - m + np.diag(b - 3) + v + v.T + w - w.T
        made = (rng.random(upper.shape) < share) | np.eye(parents, dtype=bool)
        made[each, each - 1] = True
        plots = plots_of(rng, means, made[:, :, None].repeat(blocks, axis=2), block_sd=0)
        posterior = diallel.bayesian_diallel(plots, iterations=250)
        centre = v[(made | made.T) & (upper > 0)].mean()
        truth = {"additive": a, "maternal": m, "inbred": b}
        truth = {
            name: (own - own.mean())[:, None].repeat(parents, 1) for name, own in truth.items()
        }
        truth |= {"symmetric": v - centre, "asymmetric": w}
        overall = {"mean": 2 * a.mean() + centre, "inbreeding": b.mean() - 3 - centre}
        overall |= {f"{name} variance": sd**2 for name, sd in {**SDS, "residual": 1}.items()}
        rows = posterior.effects.fillna({"parent2": 0}).itertuples()
        crosses = posterior.predictions
        true = {
            "effects": [truth[row.effect][int(row.parent1), int(row.parent2)] for row in rows],
            "parameters": posterior.parameters["parameter"].map(overall),
            "predictions": means[crosses["mother"], crosses["father"]],
        }
        for name, values in true.items():
            table = getattr(posterior, name)
            covered[name].append((table["lower"] < values) & (values < table["upper"]))
    design = f"{parents} parents, {share:.0%} of crosses, replicated {blocks}x"
    for name, own in covered.items():
        coverage("diallel bayes", f"`{name}`: `lower`, `upper`", design, own)


def profiled(rng, lines, features, amounts=0.05, heritable=0.5, made=1.0):
    """Three replicates on three days. Only the first features differ between the genotypes."""
    crosses = [c for c in permutations(range(lines), 2) if rng.random() < made]
    mother, father = np.repeat([*((line, line) for line in range(lines)), *crosses], 3, axis=0).T
    day = np.arange(len(mother)) % 3
    inbred = rng.normal(0, 0.15, (lines, features)) * (np.arange(features) < heritable * features)
    logs = (inbred[mother] + inbred[father]) / 2 + rng.normal(0, 0.1, (3, features))[day]
    logs += rng.normal(0, amounts, (len(day), 1)) + rng.uniform(3, 5, features)
    logs += rng.normal(0, 0.05, logs.shape) * rng.lognormal(0, 0.3, features)
    samples = pd.DataFrame({"mother": mother, "father": father}).map("L{}".format)
    hybrid = samples["mother"] + "x" + samples["father"]
    samples["genotype"] = hybrid.where(mother != father, samples["mother"])
    return diallel.Diallel.of(samples, pd.DataFrame(10**logs), pd.DataFrame({"day": day}))


def classes(rng, lines, features, sets=200):
    def tests(heritable):
        given = profiled(rng, lines, features, rng.choice([0, 0.05, 0.2]), heritable)
        cleaned = diallel.normalise(given, transform="log10").diallel
        found = diallel.inheritance_classes(cleaned).tests
        return found[found["feature"] >= heritable * features].dropna()

    design = f"{lines} parents, {features} features"
    null_p("diallel classify", "`tests`: `p`", design, [tests(0.5)["p"] for _ in range(sets)])
    least = [tests(0).groupby(["hybrid", "versus"])["p_bh"].min() for _ in range(sets)]
    null_p("diallel classify", "`tests`: least `p_bh`", design, least)


def predictions(rng, lines, made, sets=100):
    """The labels are noise. So is one trait; the other has combining abilities alone."""
    screens, noise, inherited = [], [], []
    while len(screens) < sets:
        given = profiled(rng, lines, 12, heritable=1, made=made)
        cleaned = diallel.normalise(given, transform="log10", amount="none").diallel
        samples = cleaned.samples
        names = samples["genotype"][samples["is_hybrid"]].unique()
        labels = pd.DataFrame(rng.integers(-1, 2, (4, len(names))).astype(float), columns=names)
        if not len(learnable(labels.to_numpy())[0]):
            continue
        hybrids = diallel.Labelled.of(cleaned, labels)
        screens.append(diallel.screen(hybrids, classifiers=["svm", "lda"], workers=ONE).p)
        own = samples["genotype"].map(dict(zip(names, rng.normal(size=len(names)), strict=True)))
        ability = pd.Series(rng.normal(size=lines), [f"L{line}" for line in range(lines)])
        general = samples["mother"].map(ability) + samples["father"].map(ability)
        for found, values, shuffles in ((noise, own, 39), (inherited, own + general, 19)):
            trait, sizes = diallel.Trait.of(cleaned, values), {"repeats": 12, "workers": ONE}
            prediction = diallel.predict_trait(
                cleaned, labels, trait, permutations=shuffles, **sizes
            )
            found.append(prediction.accuracy.table.set_index("features"))
    design = f"{lines} parents, {made:.0%} of crosses"
    null_p("diallel rank", "The summary's p", design, screens)
    null_p("diallel predict", "Least `p`", design, [table["p"].min() for table in noise])
    null_p("diallel predict", "`p_alone`", design, [table["p_alone"].dropna() for table in noise])
    gains = [
        table.loc[["top5", "all"], ["p_gain", "p_gain_bayes"]].to_numpy() for table in inherited
    ]
    null_p("diallel predict", "`p_gain`, `p_gain_bayes`", design, gains)


def main():
    for design in TRIALS:
        griffing(np.random.default_rng(1), design)
    for design in ((4, 2, 1.0), (8, 1, 1.0), (12, 3, 0.3)):
        bayes(np.random.default_rng(1), *design)
    for lines, features in product((2, 4), (10, 30, 200)) if package_version("limma") else ():
        classes(np.random.default_rng(1), lines, features, 800 if features > 100 else 200)
    for lines, made in ((4, 1.0), (10, 0.4)):
        predictions(np.random.default_rng(1), lines, made)
