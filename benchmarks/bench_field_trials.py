"""The general mixed model beside lme4 and sommer, and at large sizes, on simulated trials.

`python -m benchmarks.bench_field_trials lattice` runs one part: random_blocks, spatial, factors,
joint, lattice, environments, pedigree, or hidden_cells, which measures accuracy on real trials.
"""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.harness import FAST, measure, measure_command, report, run_parts, skip, timed_r
from r_bridge.session import package_version
from tests.breeding.helpers import POTATO, potato, vanraden
from tests.checkout import DATA, PICNC

QUIETLY = "--threads", 1, "--quiet", "--overwrite"


def alpha_lattice(genotypes, reps, block_size, seed=1):
    rng = np.random.default_rng(seed)
    gen = np.concatenate([rng.permutation(genotypes) for _ in range(reps)])
    plot, width = np.arange(len(gen)), int(len(gen) ** 0.5)
    rep, block, (row, col) = plot // genotypes, plot // block_size, np.divmod(plot, width)
    y = rng.normal(size=genotypes)[gen] + rep + rng.normal(0, 0.7, block.max() + 1)[block]
    y += np.sin(row / 3) * np.cos(col / 4) + rng.normal(size=len(gen))
    return pd.DataFrame({"id": gen, "rep": rep, "block": block, "row": row, "col": col, "y": y})


def sparse_trial(lines, envs, per_env, seed=1):
    """Dosages, and records with two common factors."""
    rng = np.random.default_rng(seed)
    dosages = 2 * rng.binomial(1, 0.4, (lines, 400))
    line = np.concatenate([rng.choice(lines, per_env, replace=False) for _ in range(envs)])
    env, codes = np.arange(envs).repeat(per_env), (dosages - 0.8) / 20
    effects = rng.normal(size=(400, 2)) @ rng.normal([[0.9], [0]], 0.4, (2, envs))
    values = codes @ (effects + rng.normal(0, 0.5, effects.shape))
    y = values[line, env] + rng.normal(0, 0.3, lines)[line] + env % 7 + rng.normal(size=len(env))
    return dosages, pd.DataFrame({"id": line, "env": env, "y": y})


def our_fits(build, times, *arguments):
    """From the table to the variances with their errors, as the peers' calls go."""
    from picnc_r.methods.mixed.engines import FastReml

    threadpool_limits(1)
    FastReml().fit(build(*arguments))  # loads the compiled code
    return lambda: [FastReml().fit(build(*arguments), reported=True).aic for _ in range(times)]


def field_model(plots, fixed, random, spatial=False):
    from picnc_r.methods.mixed.design import Design
    from picnc_r.methods.mixed.model import Model, Term
    from picnc_r.methods.mixed.structures import Grid, Identity

    levels = {name: plots[name].factorize()[0] for name in (*fixed, *random)}
    terms = [Term(name, Identity(levels[name].max() + 1), design=name) for name in random]
    if spatial:
        grid = Grid(plots["row"].to_numpy(), plots["col"].to_numpy())
        terms, levels["field"] = [*terms, Term("field", grid, design="field")], grid.level_of_plot
    design, ones = (
        Design.of([levels[n] for n in fixed], np.empty((len(plots), 0))),
        np.ones(len(plots)),
    )
    design = design.keeping(np.arange(design.size - (len(fixed) > 1)))
    return Model(
        plots["y"].to_numpy(),
        design,
        0 * levels["id"],
        0 * levels["id"],
        terms,
        ones,
        design=levels,
    )


READ = """d <- read.csv(args[1])
    for (name in setdiff(names(d), "y")) d[[name]] <- factor(d[[name]])"""


def random_blocks(folder):
    if not package_version("lme4"):
        return skip("random blocks", "needs lme4")
    for size, role, times in (
        ((24, 3, 4), "fixed", 50),
        ((24, 3, 4), "random", 50),
        ((300, 2, 10), "fixed", 2),
        ((300, 2, 10), "random", 20),
        ((5000, 2, 10), "random", 1),
    ):
        plots = alpha_lattice(*size)
        plots.to_csv(folder / "plots.csv", index=False)
        parts = (["id", "rep"], ["block"]) if role == "fixed" else (["rep"], ["id", "block"])
        formula = f"y ~ rep + {'id' if role == 'fixed' else '(1 | id)'} + (1 | block)"
        setup = f"suppressMessages(library(lme4)); {READ}; invisible(lmer(y ~ (1 | rep), d))"
        peer = timed_r(setup, f"for (k in 1:{times}) lmer({formula}, d)", folder / "plots.csv")
        ours = measure(our_fits, field_model, times, plots, *parts)
        step = f"{times} fit(s), random blocks, {role} genotypes, {len(plots):,} plots"
        report(step, ours, "lme4", peer)
    return None


SOMMER = "verbose = FALSE, dateWarning = FALSE"


def spatial(folder):
    if not package_version("sommer"):
        return skip("spatial fit", "needs sommer")
    # sommer does not estimate AR1 correlations. So it is given them or, to do our job, optim()
    # searches for them with a fit at each step.
    setup = f"""suppressMessages(library(sommer)); {READ}; d$plot <- factor(seq_len(nrow(d)))
        lags <- function(at) abs(outer(as.integer(at), as.integer(at), `-`))
        loglik <- function(rho) {{
          k <<- rho[1]^lags(d$row) * rho[2]^lags(d$col); dimnames(k) <<- list(d$plot, d$plot)
          fit <- mmer(y ~ rep, random = ~ id + vsr(plot, Gu = k), data = d, {SOMMER})
          fit$monitor[1, ncol(fit$monitor)]
        }}"""
    given = "sommer, given the correlations", "loglik(c(0.8, 0.8))"
    search = "optim(c(0.5, 0.5), function(z) -loglik(tanh(z)), control = list(reltol = 1e-4))"
    for genotypes, peers in ((64, [given, ("sommer, finding them", search)]), (225, [given])):
        plots = alpha_lattice(genotypes, 4, 8)
        plots.to_csv(folder / "plots.csv", index=False)
        ours = measure(our_fits, field_model, 5, plots, ["rep"], ["id"], True).times(1 / 5)
        for name, work in peers:
            peer = timed_r(setup, work, folder / "plots.csv")
            report(f"AR1 x AR1 and nugget, {len(plots)} plots", ours, name, peer)
    return None


def factor_model(records, kinship):
    from picnc_r.methods.mixed.design import Design
    from picnc_r.methods.mixed.forms import Diagonal, Factors
    from picnc_r.methods.mixed.model import Model, Term
    from picnc_r.methods.mixed.structures import Kinship

    y, line, env = (records[name].to_numpy() for name in ("y", "id", "env"))
    structure, fixed = Kinship(kinship), Design.of([env], np.empty((len(y), 0)))
    terms = [Term("a", structure, Factors(2)), Term("a:env", structure, Diagonal())]
    return Model(y, fixed, line, env, terms, np.ones(len(y)), "by env")


def factors(folder):
    if not package_version("sommer"):
        return skip("factor-analytic fit", "needs sommer")
    dosages, records = sparse_trial(100, 8, 80)
    kinship = vanraden(dosages) + 1e-4 * np.eye(100)  # sommer needs an inverse
    records.to_csv(folder / "records.csv", index=False)
    kinship.tofile(folder / "kinship")
    # sommer's reduced-rank term takes its loadings from the data, and does not maximise over them.
    setup = f"""suppressMessages(library(sommer)); {READ}; d <- d[order(d$env), ]
        k <- numbers(args[2], 100); dimnames(k) <- list(0:99, 0:99); h <- tapply(d$y, d[1:2], mean)
        h[is.na(h)] <- colMeans(h, na.rm = TRUE)[col(h)[is.na(h)]]"""
    work = f"""mmer(y ~ env, data = d, rcov = ~ vsr(dsr(env), units), {SOMMER},
        random = ~ vsr(usr(rrc(env, h, nPC = 2)), id, Gu = k) + vsr(dsr(env), id, Gu = k))"""
    ours = measure(our_fits, factor_model, 1, records, kinship)
    peer = timed_r(setup, work, folder / "records.csv", folder / "kinship")
    return report("two factors, 100 lines x 8 environments", ours, "sommer", peer)


def joint_fit(means, kinship):
    from picnc_r.methods.genomic.joint import fit_jointly
    from picnc_r.methods.genomic.population import Population
    from picnc_r.methods.genomic.study import Observations, set_up
    from picnc_r.methods.mixed.engines import FastReml

    def work():
        population = Population.of_kinship(means.index, kinship.copy())
        study = set_up(population, [Observations.of(y.to_numpy(), t) for t, y in means.items()])
        return [fit.blups() for fit in fit_jointly(study.analyses, FastReml())]

    threadpool_limits(1)
    work()  # loads the compiled code
    return work


def joint(folder):
    if not (package_version("sommer") and (DATA / "breeding/potato_single_step").exists()):
        return skip("three traits", "needs sommer and ../shared/data")
    means, kinship = potato()
    means = means.set_index("id")[POTATO]
    kinship = kinship.loc[means.index, means.index].to_numpy()
    np.vstack([means.T, kinship]).tofile(folder / "potato")
    setup = f"""suppressMessages(library(sommer)); m <- numbers(args[1], {len(means)})
        d <- data.frame(m[, 1:3], id = gl(nrow(m), 1)); k <- m[, -(1:3)]
        dimnames(k) <- list(d$id, d$id)"""
    work = f"""mmer(cbind(X1, X2, X3) ~ 1, random = ~ vsr(id, Gu = k, Gtc = unsm(3)), data = d,
        rcov = ~ vsr(units, Gtc = unsm(3)), tolParInv = 1e-10, {SOMMER})"""
    ours, peer = measure(joint_fit, means, kinship), timed_r(setup, work, folder / "potato")
    return report("three traits of 407 real potato clones", ours, "sommer", peer)


def lattice(folder):
    for size in ((25_000, 2, 10), (12_500, 4, 20)):
        alpha_lattice(*size).to_csv(folder / "plots.csv", index=False)
        files = "--phenotypes", folder / "plots.csv", "--out", folder / "out"
        for design in (("--design", "rep", "--blocks", "block"), ("--design", "block")):
            ours = measure_command(PICNC, "blues", *files, "--trait", "y", *design, *QUIETLY)
            report(f"picnc blues {' '.join(design)}, 50,000 plots in {size[1]} replicates", ours)


def whole_met(folder, records, *words):
    records.to_csv(folder / "records.csv", index=False)
    files = "--phenotypes", folder / "records.csv", "--out", folder / "out"
    return measure_command(
        PICNC, "met", *files, "--trait", "y", "--engine", "fast", *QUIETLY, *words
    )


def environments(folder):
    for words in ((), ("--genotypes", folder / "dosages.csv")):
        found = []
        for envs in (200, 1000):
            dosages, records = sparse_trial(500, envs, 25)
            table = pd.DataFrame(dosages).add_prefix("m").rename_axis("id").rename("L{}".format)
            table.to_csv(folder / "dosages.csv")
            found.append(
                whole_met(folder, records.assign(id="L" + records["id"].astype(str)), *words)
            )
        step = f"picnc met, 500 lines {'with' if words else 'without'} markers, 200 environments"
        report(step, found[0], "ours on 1,000", found[1], "the ratios should be at most 6")


def pedigree_trial(rng, size):
    """Generations of 1,000, and records of the later half."""
    parents = rng.integers(100, size=(size, 2)) + (np.arange(size) // 1000 - 1)[:, None] * 1000
    table = pd.DataFrame(parents.clip(-1) + 1, np.arange(size) + 1, ["mother", "father"])
    records = sparse_trial(size // 2, 6, size // 8)[1]
    records["id"] += size // 2 + 1
    return table.rename_axis("id"), records


def pedigree(folder):
    rng = np.random.default_rng(1)
    for size in (2000, 20_000):
        table, records = pedigree_trial(rng, size)
        table.to_csv(folder / "pedigree.csv")
        ours = whole_met(folder, records, "--id", "id", "--pedigree", folder / "pedigree.csv")
        report(f"picnc met, a pedigree of {size:,}, {len(records):,} records", ours)


def hidden_cells(folder):
    """Real trials with half of their cells hidden. r is the mean within environments."""
    import picnc_r
    from picnc_r.methods.genomic.population import Population
    from picnc_r.methods.genomic.study import Observations, set_up
    from picnc_r.methods.genomic.validation import Split
    from picnc_r.methods.mixed.engines import FastReml
    from picnc_r.methods.trials.gxe import Gxe

    trials = {
        "trials/steptoe_morex/{}.csv": {"gen": "id", "env": "env", "yield": "y"},
        "breeding/drops_maize_met/{}.csv.gz": {
            "Variety_ID": "id",
            "Experiment": "env",
            "grain.yield": "y",
        },
    }
    models = {"no line": (False, Gxe()), "cs": (True, Gxe()), "fa2": (True, Gxe("fa2"))}
    models |= {"fa2, free residuals": (True, Gxe("fa2", env_residuals=True))}
    for files, names in trials.items():
        if not (DATA / files.format("phenotypes")).exists():
            return skip("hidden cells", "needs ../shared/data")
        kinship = picnc_r.kinship(DATA / files.format("genotypes"), **FAST).additive
        records = pd.read_csv(DATA / files.format("phenotypes"))[list(names)].rename(columns=names)
        records = records[records["id"].isin(kinship["id"])]
        ids = pd.Index(kinship["id"])
        population = Population.of_kinship(ids, kinship.drop(columns="id").to_numpy())
        seen = replace(
            Observations.of(records["y"].to_numpy()),
            individual=ids.get_indexer(records["id"]),
            envs=records["env"].to_numpy(object),
        )
        for name, (line, gxe) in models.items():
            model, found = set_up(population, [seen], line=line).analyses[0].model, []
            for seed in range(10):
                hidden = np.random.default_rng(seed).random(len(model)) < 0.5
                split = Split(model, np.flatnonzero(~hidden), np.flatnonzero(hidden), name)
                predicted = pd.Series(split.predict(gxe.fit(FastReml(), split.training)))
                found.append(predicted.groupby(split.env).corr(pd.Series(model.y[hidden])).mean())
            print(
                f"{files.split('/')[1]}, {name}: r = {np.mean(found):.3f}, SD {np.std(found):.3f}"
            )
    return None


def main(names=()):
    run_parts(
        (random_blocks, spatial, factors, joint, lattice, environments, pedigree, hidden_cells),
        names,
    )


if __name__ == "__main__":
    main(sys.argv[1:])
