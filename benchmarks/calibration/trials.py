"""Field trials: the errors and tests of `blues` and `met`.

One call analyses all the data sets of a design, as its environments or its groups.
"""

import sys
import warnings
from itertools import product

import numpy as np
import pandas as pd
from scipy.stats import t as student

import picnc_r
from benchmarks.calibration import coverage, null_p, null_rate

QUIET = {"trait": "y", "engine": "fast", "threads": 1, "quiet": True}
GRID = {"row": "row", "col": "col"}
PARENTS = ["parent1", "parent2"]


def each(table, by, values):
    return [np.asarray(part) for _, part in pd.Series(np.asarray(values)).groupby(table[by].values)]


def within(errors, se, df=np.inf):
    return np.abs(errors) <= student.ppf(0.975, df) * se


# --- blues. The error's SD is 1, the mean is 10, and the covariate `stand` has no effect.


def field(seed, lines, reps, width, genetic=1.0, blocks=0.0, trend=None, checks=0):
    rng = np.random.default_rng(seed)
    entries = np.r_[np.arange(lines), np.arange(checks) % 4]
    line = np.concatenate([rng.permutation(entries) for _ in range(reps)])
    plot = np.arange(len(line))
    row, col = np.divmod(plot, width)
    surface = trend(rng, row, col) if trend else 0 * plot
    true = 10 + rng.normal(0, genetic, lines)[line] + surface.mean()
    block = rng.normal(0, blocks, len(plot))[plot // 5]
    y = true + surface - surface.mean() + block + rng.normal(size=len(plot))
    about = {"rep": plot // len(entries), "block": plot // 5, "stand": rng.normal(size=len(plot))}
    named = {"env": seed, "id": line.astype(str), "row": row, "col": col}
    return pd.DataFrame({**named, **about, "true": true, "y": y})


def edges(rng, row, col):
    return -4 * ((2 * row / row.max() - 1) ** 2 + (2 * col / col.max() - 1) ** 2)


def patches(rng, row, col, variance=1.5, rho=0.7):
    lags = sum(np.abs(axis[:, None] - axis) for axis in (row, col))
    return np.linalg.cholesky(variance * rho**lags) @ rng.normal(size=len(row))


LATTICE = {"design": "rep", "blocks": "block"}
FIELDS = {
    "6 lines in 3 complete blocks": ({"lines": 6, "reps": 3, "width": 6}, {"design": "rep"}),
    "20 lines in a lattice of 2 replicates": (
        {"lines": 20, "reps": 2, "width": 5, "blocks": 1.0},
        LATTICE,
    ),
    "20 lines x 2 on a grid with no trend": ({"lines": 20, "reps": 2, "width": 5}, GRID),
    "60 lines x 2 on a grid with no trend": ({"lines": 60, "reps": 2, "width": 10}, GRID),
    "60 lines x 2, poorer at the edges": (
        {"lines": 60, "reps": 2, "width": 10, "trend": edges},
        GRID,
    ),
    "60 lines x 2 in a patchy field": (
        {"lines": 60, "reps": 2, "width": 10, "trend": patches},
        GRID,
    ),
    "30 lines x 2, patchy, `--spatial ar1-nugget`": (
        {"lines": 30, "reps": 2, "width": 6, "trend": patches},
        GRID | {"spatial": "ar1-nugget"},
    ),
    "100 single plots and 20 of checks, patchy": (
        {"lines": 100, "reps": 1, "width": 10, "trend": patches, "checks": 20},
        GRID,
    ),
}


def blues(count=150):
    for design, (layout, model) in FIELDS.items():
        plots = pd.concat(field(seed, **layout) for seed in range(count)).astype({"env": str})
        result = picnc_r.blues(plots, **model, covariates="stand", env="env", **QUIET)
        truth = plots.groupby(["env", "id"], as_index=False)["true"].first()
        means = result.blues.drop(columns="true", errors="ignore").merge(truth)
        means = means.merge(result.environments[["env", "df", "sed"]])
        error = means["blue"] - means["true"]
        of_trial = error.groupby(means["env"])
        relative = (error - of_trial.transform("mean")) / (1 - 1 / layout["lines"]) ** 0.5
        apart = error - of_trial.transform(lambda own: np.roll(own, 1))
        for what, miss, se in (
            ("`se` of a BLUE", error, "se"),
            ("`se_relative`", relative, "se_relative"),
            ("`sed`", apart, "sed"),
        ):
            coverage(
                "blues", what, design, each(means, "env", within(miss, means[se], means["df"]))
            )
        null_p("blues", "p of a slope", design, result.anova.query("term == 'stand'")["p"])
        if model is GRID and "trend" not in layout:
            chosen = result.environments["spatial"] != "none"
            null_rate("blues", "choice of a spatial model", design, chosen, 0.05)
        listed = result.environments["outliers"] / result.environments["plots"]
        null_rate("blues", "A sound plot is listed as an outlier", design, listed, 0.002)
        # A trial has many BLUEs but one such test, so these need more trials.
        alike = pd.concat(field(seed, **layout, genetic=0) for seed in range(4 * count))
        result = picnc_r.blues(alike, **model, env="env", **QUIET)
        null_p("blues", "F of the genotypes", design, result.anova.query("term == 'id'")["p"])
        if "design" in model:
            null_p("blues", "F of the replicates", design, result.anova.query("term == 'rep'")["p"])
            reps = result.fixed_effects.query("term == 'rep'")
            null_p("blues", "t of a replicate", design, each(reps, "env", reps["p"]))


def transformed(count=300):
    """The true values are medians, and the errors have a spread of 30%."""
    design = "20 lines in 3 complete blocks, `--transform log`"
    plots = pd.concat(field(seed, 20, 3, 10) for seed in range(count)).astype({"env": str})
    plots[["y", "true"]] = np.exp(0.3 * plots[["y", "true"]])
    result = picnc_r.blues(plots, design="rep", env="env", transform="log", **QUIET)
    truth = plots.groupby(["env", "id"], as_index=False)["true"].first()
    means = result.blues.drop(columns="true", errors="ignore").merge(truth)
    covered = within(means["blue"] - means["true"], means["se"], result.environments["df"][0])
    coverage("blues", "`se` of a BLUE", design, each(means, "env", covered))


# --- met. The environments are alike in mean, and the covariate `stand` has no effect.


def trials(count, lines, envs, main=1.0, gxe=0.4, contrast=0.0, sd=1.0, markers=True, kept=1.0):
    rng = np.random.default_rng(lines)
    dosages = 2 * rng.binomial(1, 0.5, (lines, 200))
    codes = (dosages - dosages.mean(axis=0)) / 200**0.5 if markers else np.eye(lines)
    ids, found = np.array([f"L{k:03}" for k in range(lines)]), []
    for seed in range(count):
        effects = codes @ rng.normal(size=(codes.shape[1], envs + 2))
        overall = main**0.5 * effects[:, 0]
        values = overall[:, None] + gxe**0.5 * effects[:, 2:]
        values += contrast**0.5 * effects[:, 1:2] * (-1) ** np.arange(envs)
        line, env = np.nonzero(rng.random(values.shape) < kept)
        true, se = values[line, env], np.broadcast_to(sd, envs)[env]
        about = {"set": f"s{seed}", "id": ids[line], "env": env.astype(str), "se": se}
        y, stand = true + se * rng.normal(size=len(env)), rng.normal(size=len(env))
        here = values.mean(axis=1) - values.mean()
        truth = {"true": true, "overall": (overall - overall.mean())[line], "here": here[line]}
        found.append(pd.DataFrame({**about, **truth, "y": y, "stand": stand}))
    genotypes = pd.DataFrame(dosages, pd.Index(ids, name="id")).add_prefix("m").reset_index()
    return pd.concat(found, ignore_index=True), genotypes if markers else None


def fitted(data, **options):
    return picnc_r.met(*data, by="set", **QUIET, **options)


PLAIN = {"markers": False, "gxe": 0}
TRIALS = {
    "20 lines in 4 environments, no markers": ({"lines": 20, "envs": 4, **PLAIN}, {}),
    "The same, with little genetic variance": ({"lines": 20, "envs": 4, "main": 0.15, **PLAIN}, {}),
    "30 lines in 4, with markers and little genetic variance": (
        {"lines": 30, "envs": 4, "main": 0.15},
        {},
    ),
    "60 lines in 6, with markers and gaps": ({"lines": 60, "envs": 6, "kept": 0.7}, {}),
    "30 lines in 4, with markers and a strong interaction": (
        {"lines": 30, "envs": 4, "gxe": 1.5},
        {},
    ),
    "20 lines in 4, with little genetic variance, `--se`": (
        {"lines": 20, "envs": 4, "main": 0.15, "markers": False},
        {"se": "se"},
    ),
    "60 lines in 6, `--se`": ({"lines": 60, "envs": 6, "markers": False}, {"se": "se"}),
    "60 lines in 6, no markers, `fa2`": ({"lines": 60, "envs": 6, **PLAIN}, {"gxe": "fa2"}),
    "20 lines in 6, with markers and gaps, `fa2`": (
        {"lines": 20, "envs": 6, "kept": 0.8},
        {"gxe": "fa2"},
    ),
    "The same, with `--env-residuals`": (
        {"lines": 20, "envs": 6, "kept": 0.8},
        {"gxe": "fa2", "env_residuals": True},
    ),
    "60 lines in 6, with markers, `fa2`": ({"lines": 60, "envs": 6}, {"gxe": "fa2"}),
    "60 lines in 6, with gaps and a strong interaction, `fa1`": (
        {"lines": 60, "envs": 6, "gxe": 1.5, "kept": 0.7},
        {"gxe": "fa1"},
    ),
    "60 lines in 6, two factors and unequal errors, `auto`": (
        {"lines": 60, "envs": 6, "contrast": 0.6, "sd": np.geomspace(0.5, 1.5, 6)},
        {"gxe": "auto"},
    ),
}
SCALED = {"`cs`": {}, "`--se`": {"se": "se"}, "`auto` with `--se`": {"gxe": "auto", "se": "se"}}


def met(count=160):
    for design, (layout, model) in TRIALS.items():
        data = trials(count // 2 if "gxe" in model else count, **layout)
        result, truth = (
            fitted(data, covariates="stand", **model),
            data[0].rename(columns={"set": "group"}),
        )
        cells = result.predictions.merge(truth[["group", "id", "env", "true"]])
        covered = within(cells["predicted"] - cells["true"], cells["se"])
        coverage("met", "`se` of a prediction", design, each(cells, "group", covered))
        best = result.winners.merge(truth[["group", "id", "env", "true"]])
        covered = within(best["predicted"] - best["true"], best["se"])
        coverage("met", "`se` of a winner", design, each(best, "group", covered))
        lines = result.hybrids.merge(truth[["group", "id", "overall", "here"]].drop_duplicates())
        # With factors, overall performance is that in just these environments.
        factored = result.tables.get("loadings", lines[:0])["group"]
        true = lines["here"].where(lines["group"].isin(factored), lines["overall"])
        covered = within(lines["genetic_value"] - true, lines["se"])
        coverage("met", "`se` of an overall value", design, each(lines, "group", covered))
        means = result.fixed_effects.query("term == 'env'")
        covered = within(means["estimate"], means["se"], means["df"])
        coverage("met", "`se` of an environment's mean", design, each(means, "group", covered))
        for term, what in (("env", "F of the environments"), ("stand", "p of a slope")):
            null_p("met", what, design, result.anova.loc[result.anova["term"] == term, "p"])
        if "gxe" not in model:
            null_p(
                "met",
                "compound symmetry",
                design,
                each(result.symmetry, "group", result.symmetry["p"]),
            )


def scales(count=100):
    """Sites that differ in disease pressure, which multiplies both the values and the errors."""
    designs = {
        "one at a twentieth": [1, 1, 1, 1, 0.05],
        "from 1 to a tenth": np.geomspace(1, 0.1, 5),
    }
    for (design, sizes), (name, model) in product(designs.items(), SCALED.items()):
        records, genotypes = trials(count, 60, 5, kept=0.8)
        scaled = records[["y", "true", "se"]].mul(
            np.take(sizes, records["env"].astype(int)), axis=0
        )
        records = records.assign(**scaled)
        cells = fitted((records, genotypes), **model).predictions.query("env == '0'")
        cells = cells.merge(records[["set", "id", "env", "true"]].rename(columns={"set": "group"}))
        covered = each(cells, "group", within(cells["predicted"] - cells["true"], cells["se"]))
        coverage("met", "`se` at the most varied site", f"Five scales, {design}, {name}", covered)


def traits(count, lines, envs, markers=True, kept=1.0):
    """Two traits, whose genetic correlation is 0.6 and whose errors' is -0.3."""
    (one, genotypes), other = (trials(n, lines, envs, markers=markers) for n in (count, 2 * count))
    other, rng = other[0][len(one) :].reset_index(), np.random.default_rng(0)
    errors = [table["y"] - table["true"] for table in (one, other)]
    own = {name: 0.6 * one[name] + 0.8 * other[name] for name in ("true", "overall")}
    z = own["true"] - 0.3 * errors[0] + 0.91**0.5 * errors[1]
    table = one.assign(z=z, true_z=own["true"], overall_z=own["overall"]).astype({"env": int})
    table[["y", "z"]] = table[["y", "z"]].where(rng.random((len(table), 2)) < kept)
    return table, genotypes


JOINT = {
    "150 lines with markers, `--joint`": (150, 1, True, 150),
    "40 lines in 4, no markers, `--joint`": (40, 4, False, 80),
    "40 lines in 3, with markers, `--joint`": (40, 3, True, 50),
}


def joint():
    """The index is y - z."""
    model = {"trait": ["y", "z"], "joint": True, "index": "y=1,z=-1", "index_scale": "units"}
    for design, (lines, envs, markers, sets) in JOINT.items():
        command = "met" if envs > 1 else "gblup"
        table, genotypes = traits(sets, lines, envs, markers, kept=0.9)
        result = getattr(picnc_r, command)(table, genotypes, by="set", **QUIET | model)
        truth = table.rename(columns={"set": "group"})
        if envs == 1:  # what is particular to the only environment is then part of a line's value
            own = truth[["true", "true_z"]]
            truth[["overall", "overall_z"]] = own - own.groupby(truth["group"]).transform("mean")
        truth = truth[["group", "id", "overall", "overall_z"]].drop_duplicates()
        values = result.tables.get("hybrids", result.predictions).query("trait == 'y'").merge(truth)
        covered = within(values["genetic_value"] - values["overall"], values["se"])
        coverage(command, "`se` of a genetic value", design, each(values, "group", covered))
        if envs > 1 and markers:
            truth_of_cells = table.rename(columns={"set": "group"})[["group", "id", "env", "true"]]
            cells = result.predictions.query("trait == 'y'").astype({"env": int})
            cells = cells.merge(truth_of_cells)
            covered = within(cells["predicted"] - cells["true"], cells["se"])
            coverage(command, "`se` of a prediction", design, each(cells, "group", covered))
        index = result.index.merge(truth)
        covered = within(index["index"] - index["overall"] + index["overall_z"], index["se"])
        coverage(command, "`se` of the index", design, each(index, "group", covered))
        if markers:
            pairs = pd.DataFrame(genotypes["id"].to_numpy().reshape(-1, 2), columns=PARENTS)
            crosses = picnc_r.predict(result, genotypes, pairs=pairs, quiet=True).index
            true = index.set_index(["group", "id"]).eval("overall - overall_z")
            sides = (true.reindex(pd.MultiIndex.from_frame(crosses[["group", p]])) for p in PARENTS)
            error = crosses["index"] - np.mean(list(sides), axis=0)
            covered = within(error, crosses["se"])
            coverage("predict", "`se` of a cross's index", design, each(crosses, "group", covered))


def programme(years=8, entering=25, gain=0.3, seed=0):
    """Each line is grown at three locations, for three years."""
    rng = np.random.default_rng(seed)
    line, age, loc = np.indices((years * entering, 3, 3)).reshape(3, -1)
    year, count = line // entering + age, years * entering
    true = gain * (np.arange(count) // entering) + rng.normal(size=count)
    y = true[line] + rng.normal(0, 0.7, (count, 3))[line, loc]
    y += rng.normal(0, 0.5, (count, 3))[line, age]
    y += rng.normal(0, 2, (years + 2, 3))[year, loc] + rng.normal(0, 0.7, len(y))
    names = [f"L{k:03}" for k in line]
    records = pd.DataFrame({"id": names, "loc": loc, "year": 2000 + year, "y": y})
    return records.assign(env=records["year"] * 10 + loc), true


def trend(count=150):
    design = "8 new lines a year for 5 years, at 3 locations"
    sets = [programme(5, 8, seed=seed) for seed in range(count)]
    records = pd.concat(table.assign(set=f"s{k}") for k, (table, _) in enumerate(sets))
    result = fitted([records], location="loc", year="year")
    slopes = result.fixed_effects.query("term == 'first_year'")
    covered = within(slopes["estimate"] - 0.3, slopes["se"], slopes["df"])
    coverage("met", "`se` of the genetic trend", design, covered)
    found = result.hybrids.sort_values("id").groupby("group")
    lines = [(found.get_group(f"s{k}"), true - true.mean()) for k, (_, true) in enumerate(sets)]
    covered = [within(own["genetic_value"] - true, own["se"]) for own, true in lines]
    coverage("met", "`se` of an overall value", design, covered)


def likelihood_ratios(count=300):
    design = "30 lines in 4, with markers"
    result = fitted(trials(count, 30, 4, gxe=0))
    for term in ("additive:env", "line"):
        null_p("met", f"p of `{term}`", design, result.tests.loc[result.tests["term"] == term, "p"])
    result = fitted(trials(count, 30, 4, main=0, gxe=0), protocol="paper")
    null_p("met", "p of `additive`, paper", design, result.tests.query("term == 'additive'")["p"])
    alone = result.environments
    null_p("met", "p in one environment", design, each(alone, "group", alone["p_additive"]))
    for envs, sets in ((6, count // 2), (16, count // 5)):
        tests = fitted(trials(sets, 60, envs), gxe="fa1").tests.query("term == 'line'")
        null_p("met", "p of `line`, `fa1`", f"60 lines in {envs}", tests["p"])
    tests = fitted(trials(count // 4, 60, 6, gxe=0), gxe="diag").tests
    null_p(
        "met",
        "p of `additive:env`, `diag`",
        "60 lines in 6",
        tests.query("term == 'additive:env'")["p"],
    )


def validation(count=400):
    """The truth is the mean over the data sets."""
    design, schemes = "80 lines in 4, with markers", ["cv1", "cv2-50", "cv0"]
    models = ["gblup", "gaussian"]
    result = fitted(trials(count, 80, 4), cv=schemes, repeats=2, models=models)
    for what, table, column in (
        ("mean accuracy", result.mean_accuracy.query("model == 'gblup'"), "r"),
        ("accuracy in an environment", result.accuracy.query("model == 'gblup'"), "r"),
        ("mean difference", result.differences.query("env == 'mean'"), "difference"),
        ("difference in an environment", result.differences.query("env != 'mean'"), "difference"),
    ):
        for scheme, rows in table.groupby("scheme"):
            covered = within(rows[column] - rows[column].mean(), rows["se"])
            coverage("met", f"`se` of the {what}, {scheme}", design, each(rows, "group", covered))


def main(parts=()):
    warnings.simplefilter("ignore", picnc_r.PicncWarning)
    for part in (blues, transformed, met, scales, joint, trend, likelihood_ratios, validation):
        if not parts or part.__name__ in parts:
            part()


if __name__ == "__main__":
    main(sys.argv[1:])
