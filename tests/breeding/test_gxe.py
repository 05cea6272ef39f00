"""met without markers, with a pedigree, and with environments that differ, on simulated trials."""

import subprocess

import numpy as np
import pandas as pd
import pytest

import picnc_r
from picnc_r import PicncError
from picnc_r.methods.genomic import population
from picnc_r.methods.mixed.engines import FastReml
from picnc_r.methods.trials.cross_validation import Plan
from picnc_r.workflows.breeding import fitting
from picnc_r.workflows.breeding.figures import shortened
from tests.breeding.helpers import dosage_table, met, options, tabular_pedigree
from tests.support import need_r

ALIKE, TWO_GROUPS = np.ones((1, 6)), np.array([[1.0, 1, 1, 1, 1, 1], [1, 1, 1, -1, -1, -1]])


def trial(loadings=ALIKE, seed=0, size=60, kept=0.8):
    rng = np.random.default_rng(seed)
    dosages = 2 * rng.binomial(1, 0.5, (size, 40))
    effects = rng.normal(size=(40, len(loadings))) @ loadings + rng.normal(0, 0.3, (40, 6))
    values = (dosages - 1) @ effects / 40**0.5 + rng.normal(0, 0.5, (size, 1))
    line, env = np.nonzero(rng.random(values.shape) < kept)
    y = 10 + env + values[line, env] + rng.normal(0, 0.5, len(env))
    records = pd.DataFrame({"id": line, "env": env}).astype(str).radd(["L", "E"])
    return records.assign(y=y, se=0.5), dosage_table(dosages)


def family(size=60):
    rng = np.random.default_rng(0)
    parents = np.where(np.arange(size)[:, None] < 6, -1, rng.integers(6, size=(size, 2)))
    names = np.array([*(f"L{i}" for i in range(size)), ""])
    table = pd.DataFrame(
        {"id": names[:-1], "mother": names[parents[:, 0]], "father": names[parents[:, 1]]}
    )
    return table, pd.DataFrame(tabular_pedigree(parents), names[:-1], names[:-1])


def assert_same(found, expected, atol=1e-5):
    for name, keys in {
        "variances": "component",
        "hybrids": "id",
        "predictions": ["id", "env"],
    }.items():
        one, other = (r.tables[name].set_index(keys).sort_index() for r in (found, expected))
        pd.testing.assert_frame_equal(one, other, atol=atol, rtol=1e-4)


def test_without_markers_a_balanced_trial_has_the_textbook_answers():
    records = trial(kept=1)[0]
    result, cells = met(records), records.pivot(index="id", columns="env", values="y")
    means = cells.mean(axis=1)
    error = ((cells - cells.mean()).sub(means - means.mean(), axis=0) ** 2).sum().sum() / 59 / 5
    np.testing.assert_allclose(result.variances["variance"], [means.var() - error / 6, error], 1e-5)
    ranked, h2 = result.hybrids.set_index("id").sort_index(), 1 - error / 6 / means.var()
    np.testing.assert_allclose(ranked["genetic_value"], h2 * (means - means.mean()), atol=1e-5)
    np.testing.assert_allclose(ranked["reliability"], h2, atol=1e-5)


def test_lme4_fits_a_trial_without_markers():
    need_r("lme4")
    result = met(trial()[0], engine="r")
    assert result.record["steps"]["REML"]["package"].startswith("lme4")
    assert_same(result, met(trial()[0]))


@pytest.mark.parametrize("route", ["dense", "sparse", "AGHmatrix"])
@pytest.mark.parametrize("settings", [{}, {"gxe": "fa2", "se": "se"}], ids=["cs", "fa2"])
def test_a_pedigree_gives_what_its_matrix_does(route, settings, monkeypatch):
    records, (pedigree, matrix) = trial(TWO_GROUPS)[0].query("id != 'L0'"), family()
    if route == "sparse":
        monkeypatch.setattr(population, "_LARGEST_DENSE", 0)
    engine = options("r" if route == "AGHmatrix" else "fast")
    found = met(records, pedigree=pedigree, **settings, **engine)
    assert_same(found, met(records, kinship=matrix, **settings), atol=1e-4)


def test_a_pedigree_is_read_as_breeders_write_it():
    records, clean = trial()[0], family()[0]
    written = clean.iloc[:2:-1].replace("", "0").set_axis(["Line", "Dam", "Sire"], axis=1)
    written = pd.concat([written, written[:1]])[["Sire", "Dam", "Line"]].replace(
        {"Dam": {"0": "NA"}}
    )
    assert_same(met(records, pedigree=written), met(records, pedigree=clean))
    result = met(records, pedigree=clean[:-2])
    assert "('L58', 'L59') are not in" in result.record["warnings"][0]


PEDIGREE = family()[0]
BAD_PEDIGREES = {
    "its own ancestor": PEDIGREE.assign(mother=["L9", *PEDIGREE["mother"][1:]], father="L0"),
    "with other parents, more than once: 'L9'": pd.concat(
        [PEDIGREE, PEDIGREE[9:10].assign(father="X")]
    ),
    "called '0'": PEDIGREE.replace({"id": {"L9": "0"}}),
    "Spell them alike": PEDIGREE.replace("L", "X", regex=True),
    "its two parents": PEDIGREE.drop(columns="father"),
}


@pytest.mark.parametrize("message", BAD_PEDIGREES)
def test_faults_of_a_pedigree_are_named(message):
    with pytest.raises(PicncError, match=message):
        met(trial()[0], pedigree=BAD_PEDIGREES[message])


def test_lines_that_never_recur_get_no_line_term_unless_errors_are_known():
    records, genotypes = trial(size=120)
    once = records.sample(frac=1, random_state=0).drop_duplicates("id")
    assert "line" not in set(met(once, genotypes).variances["component"])
    known = met(once, genotypes, se="se").variances.set_index("component")["variance"]
    assert list(known.index) == ["additive", "additive:env", "line", "residual"]
    assert known["residual"] == 0.25
    with pytest.raises(PicncError, match="no genotype has records in two environments"):
        met(once)


def test_two_groups_of_environments_contradict_symmetry_and_get_factors():
    assert "contradict" not in met(*trial()).summary
    assert "differ in correlation" in met(*trial(TWO_GROUPS)).summary
    result = met(*trial(TWO_GROUPS), gxe="auto")
    assert result.gxe_models.query("chosen")["gxe"].iloc[0].startswith("fa")
    pairs = result.genetic_correlations
    together = (pairs["env1"] < "E3") == (pairs["env2"] < "E3")
    assert pairs["correlation"][together].min() > pairs["correlation"][~together].max() + 0.3
    cells = result.predictions.pivot(index="id", columns="env", values="predicted")
    grown = result.predictions.dropna().pivot(index="id", columns="env", values="predicted")
    assert result.winners.query("rank == 1")["id"].tolist() == grown.idxmax().tolist()
    crossover = (cells.iloc[:, :3].mean(axis=1) - cells.iloc[:, 3:].mean(axis=1) + 3).abs()
    assert result.hybrids.set_index("id")["stability"].corr(crossover) > 0.8
    lower = met(*trial(TWO_GROUPS), lower="y")
    assert lower.winners["predicted"].mean() < lower.predictions["predicted"].mean() - 1


def test_symmetry_is_seldom_rejected_when_it_holds():
    p = pd.concat(met(trial(seed=seed)[0]).symmetry for seed in range(12))["p"]
    assert (p <= 0.01).sum() <= 2
    assert 0.25 < p.mean() < 0.75


def test_new_environments_are_hidden_whole():
    individual, env = np.nonzero(np.random.default_rng(0).random((30, 4)) < 0.7)
    folds = list(Plan(["cv0", "cv00"], 3, 2).draw(individual, env, 0 * env))
    for fold in folds:
        assert not set(env[fold.predicted]) & set(env[~fold.hidden])
        unseen = not set(individual[fold.predicted]) & set(individual[~fold.hidden])
        assert unseen == (fold.scheme == "cv00")
    assert (sum(fold.predicted * 1 for fold in folds) == 1 + 2).all()


@pytest.mark.parametrize("gxe", ["cs", "auto"])
def test_nothing_of_a_new_environment_reaches_its_predictions(gxe):
    records, genotypes = trial(TWO_GROUPS)
    settings = {"cv": "cv0", "gxe": gxe} | (
        {"cv": ["cv0", "cv00"], "models": ["gblup", "boosting"], "trees": 5} if gxe == "cs" else {}
    )
    spoilt = records.assign(y=records["y"].where(records["env"] != "E2", -3 * records["y"]))
    one, other = (met(r, genotypes, repeats=1, folds=2, **settings) for r in (records, spoilt))
    same = (r.held_out.query("env == 'E2'").drop(columns="observed") for r in (one, other))
    pd.testing.assert_frame_equal(*same, check_exact=True)
    assert one.mean_accuracy["r"].iloc[0] > 0.3


def test_factors_are_confirmed_in_base_r_and_replay(tmp_path):
    need_r()
    records, genotypes = trial(TWO_GROUPS, size=30)
    files = tmp_path / "records.csv", tmp_path / "genotypes.csv"
    for table, file in zip((records, genotypes), files, strict=True):
        table.to_csv(file, index=False)
    met(files[0], gxe="fa2", out=tmp_path / "fast")
    assert picnc_r.crosscheck(tmp_path / "fast", quiet=True).passed
    met(files[0], gxe="fa2", engine="r", keep_r=True, out=tmp_path / "r")
    replay = subprocess.run(["Rscript", tmp_path / "r/r/replay.R"], capture_output=True, text=True)
    assert replay.returncode == 0
    assert "picnc_reml.rds reproduced" in replay.stdout


def test_too_few_factors_do_not_cost_the_breeding_values():
    data = trial(TWO_GROUPS)
    assert "one more factor" in met(*data, gxe="fa1").record["warnings"][0]
    result = met(*data, gxe="auto")
    assert result.gxe_models.query("chosen")["gxe"].iloc[0] == "fa2"
    assert result.hybrids["breeding_value"].corr(result.hybrids["genetic_value"]) > 0.8


def test_without_genetic_variance_the_records_order_the_genotypes():
    records = trial(kept=1)[0]
    records["y"] -= 0.95 * records.groupby("id")["y"].transform("mean")
    result = met(records, lower="y")
    assert "estimated as zero" in result.record["warnings"][0]
    assert result.hybrids["id"].tolist() == list(
        records.groupby("id")["y"].mean().sort_values().index
    )
    lowest = records["id"][records.groupby("env")["y"].idxmin()]
    assert result.winners.query("rank == 1")["id"].tolist() == lowest.tolist()


def test_the_papers_protocol_ranks_every_pair_from_one_mean():
    records, genotypes = trial()
    number = records["id"].str[1:].astype(int)
    records = records.assign(
        a="L" + (number // 3).astype(str), b="L" + (20 + number % 3).astype(str)
    )
    result = met(records, genotypes[:23], parents=("a", "b"), protocol="paper", dominance=False)
    crosses = result.crosses
    assert len(crosses) == 23 * 22 / 2
    assert np.ptp(crosses["predicted"] - crosses["gca1"] - crosses["gca2"]) < 1e-9


def test_the_choice_of_engine_counts_every_trait(monkeypatch):
    asked = []
    monkeypatch.setattr(fitting, "reml_engine", lambda *job: asked.append(job[-1]) or FastReml())
    records = trial()[0].assign(z=lambda table: table["y"] ** 2)
    met(records), met(records, trait=["y", "z"])
    assert asked[1] == 2 * asked[0]


@pytest.mark.filterwarnings("error::UserWarning")
def test_long_names_leave_room_for_the_pictures_and_stay_distinct(tmp_path):
    records = trial()[0]
    records["env"] = "Advanced yield trial, irrigated, " * 3 + records["env"] + " of 2021"
    result = met(records, gxe="fa1", out=tmp_path / "out")
    assert "stability" not in result.hybrids  # one factor alone leaves nothing to stray by
    labels = shortened(records["env"].unique())
    assert len(set(labels)) == 6
    assert max(map(len, labels)) == 24


def test_crosses_that_all_tie_are_named():
    result = met(trial(TWO_GROUPS)[0], pedigree=family()[0], crosses="all")
    assert np.ptp(result.crosses["predicted"]) < 1e-9
    assert "crosses are predicted alike" in result.record["warnings"][0]
