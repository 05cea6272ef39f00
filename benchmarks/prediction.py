"""What learned weights and large effects gain over plain GBLUP, on real data.

`python -m benchmarks.prediction PART...` runs the functions below by their names.
The yeast parts first score the variants, and `isolates` takes a quarter of an hour.
"""

import subprocess
import sys
import time
import warnings
from collections import defaultdict
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import picnc_r
from benchmarks.harness import (
    FAST,
    ONE_CORE,
    measure,
    measure_command,
    report,
    run_parts,
    skip,
    timed_r,
)
from picnc_r.methods.genomic.gains import Gains
from picnc_r.methods.genomic.large_effects import LargeEffects
from picnc_r.methods.genomic.learned import emphasis
from picnc_r.methods.genomic.panel import Panel
from picnc_r.methods.genomic.population import Population
from picnc_r.methods.genomic.single_effects import susie as our_susie
from picnc_r.methods.genomic.study import Observations, set_up
from picnc_r.methods.genomic.validation import Holdouts, accuracies
from picnc_r.methods.genomic.weights import LearnedWeights
from picnc_r.methods.mixed.engines import FastReml
from picnc_r.workflows.breeding.marker_weights import matched_weights, read_weights
from picnc_r.workflows.breeding.markers import MarkerOptions
from r_bridge.session import package_version
from tests.checkout import DATA, PICNC

YEAST, BREEDING = DATA / "yeast_traits", DATA / "breeding"
SHUFFLES, DRAWS = 8, 8


def yeast_scores(folder, vcf):
    out = folder / Path(vcf).parent
    if not out.exists():
        genome, genes = YEAST / "reference/genome.fa.gz", YEAST / "reference/genes.gff3.gz"
        files = {"genome": genome, "genes": genes, "vcf": YEAST / vcf}
        picnc_r.score(**files, relatives=DATA / "relatives/yeasts", out=out, quiet=True)
    return out / "scores.tsv"


def segregants(folder):
    """Of BY x RM and M22 x BY: their scored population, records and traits."""
    expand = [sys.executable, YEAST / "crosses/expand.py", folder / "pair", "A,375"]
    subprocess.run(expand, check=True)
    population = scored(folder / "pair.bed", yeast_scores(folder, "crosses/parents.vcf.gz"))
    records = pd.read_csv(folder / "pair.tsv", sep="\t", dtype={"cross": str}, index_col="id")
    return population, records.loc[population.ids], list(records)[3:]


def scored(genotypes, scores):
    panel = MarkerOptions().panel([genotypes])
    weights, about = matched_weights(*read_weights(scores, ["harm"]), panel)
    for seed in range(1, SHUFFLES + 1):  # each marker keeps its harmful allele
        weights[f"shuffle {seed}"] = np.random.default_rng(seed).permutation(weights["harm"])
    return replace(Population.of_panel(panel), scores=weights, annotations=about)


def held_out(population, records, holdouts, traits_of):
    """For each trait: its analysis, its folds, and their predictions by GBLUP and by each score
    that has it among its `traits_of`."""
    values = records.reindex(population.ids).astype(float)
    seen = [Observations.of(y.to_numpy(), trait) for trait, y in values.items()]
    engine, found = FastReml(), {}
    for trait, analysis in zip(values, set_up(population, seen).analyses, strict=True):
        folds = [replace(fold, validation="") for fold in holdouts.folds(analysis, population)]
        found[trait] = analysis, folds, defaultdict(list)
    for score, traits in {"plain": list(found), **traits_of}.items():
        model = None if score == "plain" else LearnedWeights(population, score, engine)
        for k in range(len(folds)):  # a fold's traits share its eigenvectors
            for _, own, predicted in map(found.get, traits):
                split = own[k].split
                predicted[score].append(
                    model(split) if model else split.predict(engine.fit(split.training))
                )
    return list(found.values())


def within_folds(traits):
    """Traits by models: the mean r, from `held_out`."""
    return pd.DataFrame(
        {name: accuracies(a.model.y, folds, p)["r_within"][0] for name, p in predicted.items()}
        for a, folds, predicted in traits
    )


def beside_shuffles(name, population, records, holdouts):
    """Each trait has two of the shuffles. The error of the lead over them adds that of the
    individuals, which is paired, to that of the shuffles.

    The weights' powers were chosen on the odd-numbered traits, so the others are given apart.
    """
    turns, shuffles = np.arange(records.shape[1]) // 2 % (SHUFFLES // 2), {}
    for k, shuffle in enumerate(population.scores.columns[1:]):
        shuffles[shuffle] = records.columns[turns == k // 2]
    traits = held_out(population, records, holdouts, {"harm": records.columns, **shuffles})
    for part, chosen in {"all": traits, "odd": traits[::2], "even": traits[1::2]}.items():
        r, gains = within_folds(chosen), Gains(population.ids, 1)
        for analysis, folds, predicted in chosen:
            for rival in predicted.keys() - {"harm"}:
                real = {("harm", rival.split()[0]): predicted["harm"]}
                gains.add(analysis, folds, predicted[rival], real)
        errors = gains.table().groupby("model")["se_within"].first()
        gain, leads = (r["harm"] - r["plain"]).mean(), r[list(shuffles)].rsub(r["harm"], axis=0)
        lead = leads.mean(axis=1).mean()
        # Two shuffles share their traits, so they differ only by chance.
        chance = np.mean(np.diff(leads.mean())[::2] ** 2) / 2 / SHUFFLES
        print(
            f"{name}, {part} traits: GBLUP {r['plain'].mean():.3f}; "
            f"gain {gain:.4f} (SE {errors['plain']:.4f}); shuffled {gain - lead:.4f}; "
            f"lead {lead:.4f} (SE {np.sqrt(errors['shuffle'] ** 2 + chance):.4f}), "
            f"by shuffle {leads.mean().round(3).tolist()}",
            flush=True,
        )


def blank(population):
    return np.full(len(population.ids), "", object)


def pair(folder):
    """Each cross predicts the other."""
    population, records, traits = segregants(folder)
    holdouts = Holdouts(None, blank(population), records["cross"].to_numpy(object))
    beside_shuffles("Pair", population, records[traits], holdouts)


def isolates(folder):
    """Each group of clades is left out."""
    vcf = "isolates/snps.vcf.gz"
    population = scored(YEAST / vcf, yeast_scores(folder, vcf))
    records = pd.read_csv(YEAST / "isolates/phenotypes.tsv.gz", sep="\t", index_col="id")
    groups, traits = records["group"].reindex(population.ids).fillna(""), list(records)[2:]
    holdouts = Holdouts("group", groups.to_numpy(object), blank(population))
    beside_shuffles("Isolates", population, records[traits], holdouts)


def causes(folder):
    """In BY x RM, the rank of each validated variant within any credible set that holds it."""
    population, records, traits = segregants(folder)
    records = records.where(records["cross"] == "A")
    known, rows = pd.read_csv(YEAST / "crosses/causal_variants.tsv", sep="\t"), []
    priors = {"without": None, "with": emphasis(population, "harm")}
    for trait in traits:
        (analysis,) = set_up(population, [Observations.of(records[trait].to_numpy(float))]).analyses
        for name, prior in priors.items():
            loci = LargeEffects(population.panel, prior).search(analysis.model).table()
            sets = loci["probability"].round(6).groupby(loci["locus"])
            loci = loci.assign(rank=sets.rank(ascending=False), size=sets.transform("size"))
            hits = loci.merge(known, on=["chrom", "pos", "ref", "alt"])
            rows.append(hits.assign(scores=name, trait=trait))
    cases = ["gene_name", "hgvs_p", "trait"]
    found = pd.concat(rows).pivot_table(["rank", "size"], cases, "scores")
    print(found.to_string(), found.groupby(cases[:2]).median().to_string(), sep="\n", flush=True)


def polygenic(_):
    """Random halves predict each other, with scores of noise. Each draw has both afresh."""
    soy = pd.read_csv(BREEDING / "soynam_12_families/plots.csv.gz").query("role == 'line'")
    traits = ["yield", "height", "R8", "protein"]
    soy = (
        (soy[traits] - soy.groupby("environ")[traits].transform("mean"))
        .groupby(soy["strain"])
        .mean()
    )
    wheat = pd.read_csv(BREEDING / "cimmyt_wheat599/phenotypes.csv.gz", dtype={"id": str})
    nam = pd.read_csv(BREEDING / "nam_hybrids/phenotypes.csv.gz", index_col="id")
    sets = {
        "Wheat": (
            "cimmyt_wheat599/markers.csv.gz",
            wheat.pivot(index="id", columns="env", values="yield"),
        ),
        "SoyNAM": ("soynam_12_families/genotypes.csv.gz", soy),
        "NAM": ("nam_hybrids/dosages.tsv.gz", nam[["DTS", "PH", "GY_adjusted"]]),
    }
    for name, (file, records) in sets.items():
        panel, draws = MarkerOptions().panel([BREEDING / file], set(records.index)), []
        population = Population.of_panel(panel)
        for rng in map(np.random.default_rng, range(1, DRAWS + 1)):
            noisy = replace(
                population, scores=pd.DataFrame({"noise": rng.random(len(panel.markers))})
            )
            halves = rng.permutation(np.resize(["a", "b"], len(panel.ids))).astype(object)
            holdouts = Holdouts("half", halves, blank(population))
            draws.append(
                within_folds(held_out(noisy, records, holdouts, {"noise": list(records)})).mean()
            )
        r = pd.DataFrame(draws)
        gains = r["noise"] - r["plain"]
        print(
            f"{name}: GBLUP {r['plain'].mean():.3f}; gain {gains.mean():.4f} "
            f"(SE {gains.sem():.4f}) {gains.round(4).tolist()}",
            flush=True,
        )


_MICE_IN_R = """
    x <- scale(t(data.table::fread("seen.csv")[, -1]), scale = FALSE); y <- scan("y", quiet = TRUE)
    new <- t(data.table::fread("new.csv")[, -1]); terms <- list(list(X = x, model = "BayesB"))
    loadNamespace("BGLR") -> loaded; set.seed(1)"""
_BAYES_B = """
    fit <- BGLR::BGLR(y, ETA = terms, nIter = 3000, burnIn = 500, verbose = FALSE)
    write(new %*% fit$ETA[[1]]$b, "bayes_b", 1)"""


def mice_in_python(records, seen, new, settings):
    def work(records=records):
        fit = picnc_r.gblup(records, seen, trait="albino", **settings, **ONE_CORE)
        return picnc_r.predict(fit, new, **ONE_CORE).predictions["predicted"]

    work(records[:60])
    return work


def mice(folder):
    """Folds 1 and 2 from the others, beside that folder's run of BGLR."""
    if not package_version("BGLR"):
        skip("The mice", "the R package BGLR is not installed")
        return
    calls = pd.read_csv(BREEDING / "mice_major_qtl/mice_dosages.csv.gz", index_col="id")
    records = pd.read_csv(BREEDING / "mice_major_qtl/mice_phenotypes.csv.gz", index_col="id")
    seen, new = records[records["fold"] > 2], records[records["fold"] <= 2]
    tables = [calls.loc[part.index].T.reset_index(names="marker") for part in (seen, new)]
    for name, table in zip(["seen", "new"], tables, strict=True):
        table.to_csv(folder / f"{name}.csv", index=False)
    seen.to_csv(folder / "records.csv")
    np.savetxt(folder / "y", seen["albino"])
    with chdir(folder):
        peer = timed_r(_MICE_IN_R, _BAYES_B)
        theirs = np.corrcoef(np.loadtxt("bayes_b"), new["albino"])[0, 1]
        for large, engine in [(False, "fast"), (True, "fast"), (True, "auto")]:
            settings = {"large_effects": large, "engine": engine}
            ours = measure(mice_in_python, seen.reset_index(), *tables, settings)
            note = f"r {np.corrcoef(ours.value, new['albino'])[0, 1]:.3f}, against {theirs:.3f}"
            report(f"gblup and predict, {settings}", ours, "BGLR's BayesB", peer, note)
        fit = "--phenotypes records.csv --genotypes seen.csv --trait albino --large-effects"
        common = "--threads 1 --quiet --overwrite"
        line = f'"$0" gblup {fit} --engine fast --out fit {common} && '
        line += f'"$0" predict --model fit --genotypes new.csv --out new {common}'
        script = measure_command("Rscript", "-e", _MICE_IN_R + _BAYES_B)
        report("Both commands", measure_command("sh", "-c", line, PICNC), "The R script", script)


def susie(folder):
    """Simulated effects on the mice's genotypes: beside susieR, then the sets beside a kinship."""
    calls = pd.read_csv(BREEDING / "mice_major_qtl/mice_dosages.csv.gz", index_col="id")[:600]
    x, rng = calls.to_numpy(float), np.random.default_rng(1)
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    y = z[:, rng.choice(z.shape[1], 3)] @ [0.5, 0.35, 0.25] + rng.normal(size=len(z))
    np.c_[y, x].T.tofile(folder / "xy")
    script = (
        f'd <- matrix(readBin("xy", "double", {x.size + len(y)}), {len(y)}); fit <- susieR::susie;'
        "s <- system.time(f <- fit(d[, -1], d[, 1])); cat(s[1] + s[2], f$pip)"
    )
    seconds, *theirs = map(
        float, subprocess.check_output(["Rscript", "-e", script], cwd=folder).split()
    )
    start = time.process_time()
    ours = our_susie(x, y).probabilities
    ratio = seconds / (time.process_time() - start)
    apart = np.abs(ours - theirs).max()
    print(f"susieR: probabilities differ by {apart:.0e}; {ratio:.1f} times as fast")
    simulate_sets("Mice", Population.of_panel(Panel.of(calls)), np.arange(len(z)), rng)


def simulate_sets(name, population, who, rng, prior=None):
    """How often a credible set holds one of three causes, drawn at random beside polygenes."""
    x = population.panel.calls.dosages(np.arange(len(population.panel.markers)), who).T
    varying, held = np.flatnonzero(x.std(axis=0) > 0), []
    z = (x[:, varying] - x[:, varying].mean(axis=0)) / x[:, varying].std(axis=0)
    for _ in range(40):
        true, y = rng.choice(len(varying), 3, replace=False), np.full(len(population.ids), np.nan)
        y[who] = z[:, true] @ rng.normal(0, 0.35, 3)
        y[who] += z @ rng.normal(0, (0.3 / len(varying)) ** 0.5, len(varying)).astype(z.dtype)
        y[who] += rng.normal(0, 0.7, len(who))
        (analysis,) = set_up(population, [Observations.of(y)]).analyses
        loci = LargeEffects(population.panel, prior).search(analysis.model).table()
        held += [rows.index.isin(varying[true]).any() for _, rows in loci.groupby("locus")]
    print(f"{name}: {sum(held)} of {len(held)} credible sets hold a cause", flush=True)


def sets(folder):
    """The same in BY x RM. The simulated causes ignore the scores, which can then only mislead."""
    population, records, _ = segregants(folder)
    who = np.flatnonzero(records["cross"] == "A")
    for name, prior in {"Without scores": None, "With": emphasis(population, "harm")}.items():
        simulate_sets(name, population, who, np.random.default_rng(1), prior)


def nam(_):
    """The baseline of the PICNC paper's Table 2."""
    files = (BREEDING / "nam_hybrids" / name for name in ("phenotypes.csv.gz", "dosages.tsv.gz"))
    fit = picnc_r.gblup(*files, trait=["DTS", "PH", "GY_adjusted"], pcs=3, fold="family", **FAST)
    print(fit.accuracy[["trait", "n", "r", "r_within"]])


if __name__ == "__main__":
    warnings.simplefilter("ignore", picnc_r.PicncWarning)
    run_parts([pair, isolates, causes, polygenic, mice, susie, sets, nam], sys.argv[1:])
