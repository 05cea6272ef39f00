"""`gblup`, `predict` and `prioritize`, on simulated families of inbred lines with linked markers.

The traits of one run are independent data sets on the same genotypes, which are drawn anew for
each run.
"""

import warnings
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import ndtr

import picnc_r
from benchmarks.calibration import as_stated, coverage, null_p
from benchmarks.calibration.trials import PARENTS
from picnc_r.methods.resampling import correlation

QUIET = {"engine": "fast", "threads": 1, "quiet": True}
CHROMOSOMES, MARKERS, NEW, RUNS, TRAITS = 10, 400, 100, 5, 40


def families(rng, count, founders=8, crossovers=1.5):
    """Doubled haploids of random crosses, with so many crossovers a chromosome."""
    haplotypes = rng.binomial(1, rng.uniform(0.2, 0.8, MARKERS), (founders, MARKERS))
    crosses = np.array([rng.choice(founders, 2, replace=False) for _ in range(founders)])
    family, length = np.arange(count) % founders, MARKERS // CHROMOSOMES
    switches = rng.random((count, MARKERS)) < np.where(
        np.arange(MARKERS) % length, crossovers / length, 0.5
    )
    origin = np.take_along_axis(crosses[family], switches.cumsum(axis=1) % 2, axis=1)
    return 2.0 * np.take_along_axis(haplotypes, origin, axis=0), family


def table_of(dosages, prefix="L"):
    table = pd.DataFrame(dosages).add_prefix("m")
    table.insert(0, "id", [f"{prefix}{i}" for i in range(len(table))])
    return table


def weights_of(scores):
    return pd.DataFrame({"marker": [f"m{k}" for k in range(MARKERS)], "weight": scores})


def traits_of(rng, codes, h2):
    """Genetic values whose variance is h2 in expectation."""
    return codes @ rng.normal(size=(MARKERS, TRAITS)) * np.sqrt(h2 / codes.var(axis=0).sum())


def records_of(rng, ids, values, h2, **columns):
    y = values + rng.normal(0, np.sqrt(1 - h2), values.shape)
    return pd.DataFrame(y).add_prefix("y").assign(id=list(ids), **columns)


NAMES = [f"y{k}" for k in range(TRAITS)]


def trait_numbers(table):
    return table["trait"].map(NAMES.index).to_numpy(int)


def by_trait(table, column):
    return table[column].to_numpy().reshape(TRAITS, -1)


def held(table, column, truth, se="se"):
    return np.abs(by_trait(table, column) - truth) <= 1.96 * by_trait(table, se)


def rows_of(table, **labels):
    return table[(table[list(labels)] == pd.Series(labels)).all(axis=1)]


def tell(found, design):
    for (command, what, judge), rows in found.items():
        judge(command, what, design, rows)


def gathered(simulate, *design, runs=RUNS):
    found = {}
    for run in range(runs):
        for name, rows in simulate(np.random.default_rng([design[0], run]), *design).items():
            found.setdefault(name, []).extend(rows)
    return found


def lines(rng, size, h2, missing):
    """A covariate and a factor are fitted, and neither has an effect."""
    dosages, _ = families(rng, size + NEW)
    values, fitted = traits_of(rng, dosages, h2), slice(size)
    values -= values[fitted].mean(axis=0)
    shown = table_of(np.where(rng.random(dosages.shape) < missing, np.nan, dosages))
    x, site = rng.normal(size=size), rng.choice(list("abc"), size)
    records = records_of(rng, shown["id"][fitted], values[fitted], h2, x=x, site=site)
    fit = picnc_r.gblup(records, shown[fitted], trait=NAMES, covariates=["x", "site"], **QUIET)
    new = picnc_r.predict(fit, shown[size:], quiet=True).predictions
    own, ratios = fit.predictions, fit.heritability
    origin = (by_trait(own, "predicted") - by_trait(own, "genetic_value")).mean(axis=1)[:, None]
    guesses, truth = by_trait(new, "predicted") - origin, values[size:].T
    products = (np.mean(a * b, axis=1) for a, b in [(guesses, truth), (guesses,) * 2, (truth,) * 2])
    pairs = pd.DataFrame(shown["id"][size:].to_numpy()[:20].reshape(-1, 2), columns=PARENTS)
    crosses = picnc_r.predict(fit, shown[size:], pairs=pairs, quiet=True).predictions
    parents, trait = crosses[PARENTS].map(lambda name: int(name[1:])), trait_numbers(crosses)
    midparents = values[parents.to_numpy(), trait[:, None]].mean(axis=1)
    return {
        ("predict", "Cross", coverage): held(
            crosses, "predicted", midparents.reshape(TRAITS, -1) + origin
        ),
        ("gblup", "Genetic value", coverage): held(own, "genetic_value", values[fitted].T),
        ("gblup", "Heritability", coverage): (ratios["lower"] <= h2) & (h2 <= ratios["upper"]),
        ("gblup", "Fixed effect", coverage): by_trait(fit.fixed_effects, "p")[:, 1:] > 0.05,
        ("gblup", "F test", null_p): by_trait(fit.anova, "p"),
        ("predict", "New line", coverage): held(new, "predicted", truth + origin),
        ("predict", "Reliability", reliability): np.c_[
            by_trait(new, "reliability").mean(axis=1), *products
        ],
    }


def reliability(command, what, design, rows):
    stated, shared, *own = np.mean(rows, axis=0)
    as_stated(command, what, design, len(rows), stated, shared**2 / np.prod(own), 0.06)


def hybrids(rng, size, d2):
    """Of 15 lines by 8 testers, with an additive share of 0.4."""
    parents, _ = families(rng, 23)
    pairs = rng.permutation(np.argwhere(np.ones((15, 8))) + np.array([0, 15]))
    a, b = parents[pairs.T] / 2
    p = (a + b)[:size].mean(axis=0) / 2
    additive, dominance = traits_of(rng, a + b - 2 * p, 0.4), traits_of(rng, (a - p) * (b - p), d2)
    values = additive + dominance - dominance[:size].mean(axis=0)
    names = pd.DataFrame(pairs, columns=PARENTS).astype(str).radd("L")
    records = records_of(rng, range(size), values[:size], 0.4 + d2).drop(columns="id").join(names)
    settings = {"trait": NAMES, "parents": tuple(names), "dominance": True, "crosses": "factorial"}
    if not d2:
        settings |= {"marker_weights": weights_of(rng.random(MARKERS)), "crosses": "none"}
    fit = picnc_r.gblup(records, table_of(parents), **settings, **QUIET)
    if not d2:
        terms = "dominance", "weighted", "load", "homozygous_load"
        return {("gblup", f"Test of `{t}`", null_p): rows_of(fit.tests, term=t)["p"] for t in terms}
    truth = names.join(pd.DataFrame(values, columns=NAMES)).melt(list(names), var_name="trait")
    crosses = fit.crosses.merge(truth).query("not tested")
    crosses["value"] += crosses["trait"].map(fit.predictions.groupby("trait")["predicted"].mean())
    crosses["held"] = (crosses["predicted"] - crosses["value"]).abs() <= 1.96 * crosses["se"]
    abilities = fit.combining_abilities
    # A parent passes on half of what its own additive value has beyond its pool's mean.
    sizes = np.linalg.lstsq(a + b - 2 * p, additive)[0]
    uses = np.bincount(pairs[:size].ravel(), minlength=23)
    own, pool = parents @ sizes / 2, 1 * (np.arange(23) >= 15)
    own -= np.array([np.average(own[pool == k], 0, uses[pool == k]) for k in (0, 1)])[pool]
    true = own[abilities["parent"].str[1:].astype(int), trait_numbers(abilities)]
    is_held = (abilities["gca"] - true).abs() <= 1.96 * abilities["se"]
    return {
        ("gblup", "Untested cross", coverage): crosses.groupby("trait")["held"].mean(),
        ("gblup", "Combining ability", coverage): is_held.groupby(abilities["trait"]).mean(),
    }


def major_genes(rng, size, crossovers):
    """Two markers have 15% of the variance each, in expectation, beside 30% of polygenes."""
    dosages, _ = families(rng, size + NEW, crossovers=crossovers)
    causes = rng.choice(np.flatnonzero(dosages.std(axis=0) > 0.7), (TRAITS, 2))
    codes, shown = dosages - dosages[:size].mean(axis=0), table_of(dosages)
    large = (
        codes[:, causes] / codes.std(axis=0)[causes] * rng.normal(0, 0.15**0.5, causes.shape)
    ).sum(axis=2)
    values = traits_of(rng, codes, 0.3) + large
    records = records_of(rng, shown["id"][:size], values[:size], 0.6)
    fit = picnc_r.gblup(records, shown, trait=NAMES, large_effects=True, **QUIET)
    new, loci = fit.predictions[fit.predictions["observed"].isna()], fit.tables["loci"]
    is_cause = (
        causes[trait_numbers(loci)] == loci["marker"].str[1:].astype(int).to_numpy()[:, None]
    ).any(axis=1)
    sets = loci.assign(held=is_cause).groupby(["trait", "locus"])
    stated = sets["probability"].sum().clip(upper=1)
    return {
        ("gblup", "Untested line", coverage): held(
            new, "genetic_value", (values - values.mean(axis=0))[size:].T
        ),
        ("gblup", "Credible set", coverage): sets["held"].any(),
        ("gblup", "Its probability", probability): np.c_[stated, sets["held"].any()],
    }


def probability(command, what, design, rows):
    """A set holds whole markers, so it may claim more than 95%. Misses are whole too."""
    stated, realised = np.mean(rows, axis=0)
    error = np.sqrt(stated * (1 - stated) / len(rows))
    as_stated(command, what, design, len(rows), stated, realised, 2 * error + 1 / len(rows))


def useful_scores(rng, size):
    """A fifth of the variance is in proportion to the squared scores, and a tenth is the load."""
    dosages, _ = families(rng, size + 4 * NEW)
    codes, shown, scores = (
        dosages - dosages[:size].mean(axis=0),
        table_of(dosages),
        rng.random(MARKERS) ** 4,
    )
    load = codes @ (scores**2 * np.sign(1 - dosages[:size].mean(axis=0)))
    values = traits_of(rng, codes, 0.3) + traits_of(rng, codes * scores, 0.2)
    values -= 0.1**0.5 * (load / load.std())[:, None]
    records, weights = records_of(rng, shown["id"], values, 0.6), weights_of(scores)
    fits = (
        picnc_r.gblup(records[:size], shown, trait=NAMES, marker_weights=w, **QUIET).predictions
        for w in (weights, None)
    )
    new, base = (table[table["observed"].isna()] for table in fits)
    # The true gain is that in all the new lines. `prioritize` sees a fifth of them, so its error
    # is of a sample from a finite population.
    y, seen = records[NAMES][size:].to_numpy().T, size + 4 * NEW // 5
    true = correlation(y, by_trait(new, "predicted")) - correlation(y, by_trait(base, "predicted"))
    some = records[:seen].assign(fold=np.where(np.arange(seen) < size, "", "new"))
    tried = {"marker_weights": weights, "fold": "fold", "percentile": 90, "permutations": 0}
    gains = picnc_r.prioritize(some, shown, trait=NAMES, **tried, **QUIET).tables["gains"]
    gains = rows_of(gains, model="learned").set_index("trait").loc[NAMES]
    reach, truth = 1.96 * 0.8**0.5 * gains["se"] + 1e-4, (values - values.mean(axis=0))[size:].T
    return {
        ("gblup", "Untested line", coverage): held(new, "genetic_value", truth),
        ("prioritize", "Gain", coverage): (gains["gain"] - true).abs() <= reach,
    }


def known_errors(rng, size):
    """Their standard deviations run from 0.4 to 1.2, and no line has an effect of its own."""
    dosages, _ = families(rng, size)
    shown, errors = table_of(dosages), rng.uniform(0.4, 1.2, size)
    values = traits_of(rng, dosages - dosages.mean(axis=0), 0.4)
    y = values + errors[:, None] * rng.normal(size=values.shape)
    records = pd.DataFrame(y, columns=NAMES).assign(id=shown["id"], error=errors)
    fit = picnc_r.gblup(records, shown, trait=NAMES, se="error", **QUIET)
    return {
        ("gblup", "Genetic value", coverage): held(fit.predictions, "genetic_value", values.T),
        ("gblup", "Test of `line`", null_p): rows_of(fit.tests, term="line")["p"],
    }


def descendants(rng, size, h2, genotyped, ploidy):
    """Four generations, each from a few of the last, with unlinked genes. The second and third
    have records, and the youngest share has markers."""
    step, names = size // 4, np.array([f"L{k}" for k in range(size)])
    genes = rng.random((size, ploidy, MARKERS)) < rng.uniform(0.2, 0.8, MARKERS)
    parents = np.full((size, 2), -1)
    for k in range(step, size):
        parents[k] = (k // step - 1) * step + rng.choice(step // 3, 2, replace=False)
        genes[k] = rng.permuted(genes[parents[k]], axis=1)[:, : ploidy // 2].reshape(ploidy, -1)
    dosages, seen, typed = genes.sum(axis=1), slice(step, 3 * step), round(genotyped * size)
    values = traits_of(rng, dosages - dosages.mean(axis=0), h2)
    pedigree = pd.DataFrame(np.append(names, "0")[parents], columns=["mother", "father"])
    given = {"pedigree": pedigree.assign(id=names)} if typed < size else {}
    given |= {"genotypes": table_of(dosages)[size - typed :]} if typed else {}
    records = records_of(rng, names[seen], values[seen], h2)
    found = picnc_r.gblup(records, trait=NAMES, ploidy=ploidy, **given, **QUIET).predictions
    who, trait = found["id"].str[1:].astype(int).to_numpy(), trait_numbers(found)
    truth = pd.Series(values[who, trait], found.index)
    misses = found["genetic_value"] - truth + truth.groupby(trait).transform("mean")
    is_held = (misses.abs() <= 1.96 * found["se"]).groupby([found["observed"].isna(), trait]).mean()
    return {
        ("gblup", "Genetic value", coverage): is_held[False],
        ("gblup", "Untested relative", coverage): is_held[True],
    }


def no_genes(rng, size):
    records = records_of(rng, [f"L{i}" for i in range(size)], np.zeros((size, TRAITS)), 0)
    fit = picnc_r.gblup(records, table_of(families(rng, size)[0]), trait=NAMES, **QUIET)
    return {("gblup", "Test of the additive variance", null_p): fit.tests["p"]}


def useless_scores(rng, size):
    """Each trait is tested with the best of three scores at two percentiles."""
    dosages, family = families(rng, size)
    shown = table_of(dosages)
    records = records_of(rng, shown["id"], traits_of(rng, dosages, 0.6), 0.6, family=family % 2)
    scores = pd.DataFrame(rng.random((MARKERS, 3))).add_prefix("s")
    tried = {"marker_weights": scores.assign(marker=shown.columns[1:]), "scores": list(scores)}
    tried |= {"fold": "family", "percentile": [90, 99], "seed": int(rng.integers(1e9))}
    result = picnc_r.prioritize(records, shown, trait=NAMES[:4], **tried, **QUIET)
    tested, gains = result.accuracy.dropna(subset="p").groupby("trait"), result.tables["gains"]
    chance, within = (
        ndtr(-gains[f"gain{k}"] / gains[f"se{k}"].clip(1e-6)) for k in ("", "_within")
    )
    return {
        ("prioritize", "p of one row", null_p): [rows["p"] for _, rows in tested],
        ("prioritize", "p within folds", null_p): [rows["p_within"] for _, rows in tested],
        ("prioritize", "The summary's p, of the best row", null_p): tested["p_adjusted"].min(),
        ("prioritize", "Gain over its error, one-sided", null_p): [
            p for _, p in chance.groupby(gains["trait"])
        ],
        ("prioritize", "The same within folds", null_p): [
            p for _, p in within.groupby(gains["trait"])
        ],
    }


def main():
    warnings.simplefilter("ignore", picnc_r.PicncWarning)
    small = [(40, 0.3, 0), (40, 0.9, 0), (80, 0.1, 0)]
    for size, h2, missing in [*small, (200, 0.5, 0), (200, 0.95, 0), (200, 0.5, 0.3)]:
        gaps = f", {missing:.0%} of calls missing" if missing else ""
        tell(gathered(lines, size, h2, missing), f"{size} lines, h2 {h2}{gaps}")
    tell(gathered(hybrids, 60, 0.2), "60 hybrids, with dominance")
    tell(gathered(hybrids, 60, 0), "60 hybrids, no dominance, scores of noise")
    for size, crossovers in product((60, 200), (1.5, 0.15)):
        design = f"{size} lines, two major genes, markers {2.5 * crossovers:.2f} cM apart"
        tell(gathered(major_genes, size, crossovers, runs=10), f"{design}, `--large-effects`")
    tell(gathered(useful_scores, 80), "80 lines, learned weights")
    tell(gathered(known_errors, 40), "40 lines, `--se`")
    kinships = {"a pedigree": 0, "single step": 0.5, "markers": 1}
    for (size, h2), source, ploidy in product([(60, 0.3), (240, 0.6)], kinships, (2, 4)):
        design = f"{size} descendants of ploidy {ploidy}, h2 {h2}, {source}"
        tell(gathered(descendants, size, h2, kinships[source], ploidy), design)
    tell(gathered(no_genes, 40), "40 lines, no genetic variance")
    tell(gathered(useless_scores, 60, runs=15), "60 lines, three scores of noise")
