"""Records reach the right genotypes with the right values, or the run says why not."""

import numpy as np
import pandas as pd
import pytest

import picnc_r
from picnc_r import PicncError
from picnc_r.io.names import aliases
from tests.breeding.helpers import hybrid_trial, options, panel

GENOTYPES, PHENOTYPES = panel(size=30, markers=40)


def gblup(phenotypes, genotypes=GENOTYPES, **settings):
    return picnc_r.gblup(phenotypes, genotypes, trait="y", **settings, **options())


def assert_same_fit(found, expected):
    np.testing.assert_allclose(found.predictions["predicted"], expected.predictions["predicted"])


def test_minus_nine_is_missing_in_plinks_layout_and_queried_elsewhere():
    gaps = PHENOTYPES.assign(y=PHENOTYPES["y"].mask(PHENOTYPES.index < 4))
    coded, expected = gaps.fillna(-9), gblup(gaps)
    plink = pd.DataFrame({"FID": coded["family"], "IID": coded["id"], "y": coded["y"]})
    assert_same_fit(gblup(plink), expected)
    assert_same_fit(gblup(coded, missing=-9), expected)
    for code in (-9, -99, 999):
        with pytest.raises(PicncError, match=f"missing={code}`"):
            gblup(gaps.fillna(code))


def test_row_numbers_do_not_pass_for_numbered_lines(tmp_path):
    genotypes = GENOTYPES.assign(line=range(1, 31))
    lines = pd.DataFrame({"line": genotypes["line"], "y": PHENOTYPES["y"]})
    lines[::-1].set_axis(range(1, 31)).to_csv(tmp_path / "p.csv")
    with pytest.raises(PicncError, match=r"row numbers.*`id` .*'line'"):
        gblup(tmp_path / "p.csv", genotypes)
    expected = gblup(PHENOTYPES)
    assert_same_fit(gblup(tmp_path / "p.csv", genotypes, id="line"), expected)
    lines.set_index("line").rename_axis(None).to_csv(tmp_path / "named.csv")
    assert_same_fit(gblup(tmp_path / "named.csv", genotypes), expected)


def test_names_as_r_rewrites_them_or_in_another_case_are_matched():
    given = PHENOTYPES.replace({"id": {"L0": "TX-0", "L1": "18001", "L2": "l2"}})
    result = gblup(given, GENOTYPES.replace({"line": {"L0": "TX.0", "L1": "X18001"}}))
    assert_same_fit(result, gblup(PHENOTYPES))
    assert "'18001 as X18001'" in " ".join(result.record["notes"])
    assert "from 30 records" in result.summary
    with pytest.raises(PicncError, match="more than one record of 'L3', 'l3'"):
        gblup(PHENOTYPES.replace({"id": {"L4": "l3"}}))


def test_a_doubtful_spelling_is_not_matched():
    assert (
        aliases(["TX-0", "TX/0", "ab", "b 1", "a1", "A1"], ["TX.0", "Ab", "AB", "b-1", "A1", "a1"])
        == {}
    )


def test_parents_in_another_case_are_matched():
    genotypes, records = hybrid_trial(envs=1, kept=1)
    typed, parents = records.assign(mother=records["mother"].str.lower()), ("mother", "father")
    assert_same_fit(*(gblup(table, genotypes, parents=parents) for table in (typed, records)))


def test_folds_without_genetic_variance_are_flagged():
    noise = PHENOTYPES.assign(y=np.random.default_rng(3).normal(size=30))
    result = gblup(noise, fold="family")
    flags = result.folds.query("component == 'additive'").set_index("fold")["at_boundary"]
    for family, flag in flags.items():
        assert gblup(noise[noise["family"] != family]).variances["at_boundary"][0] == flag
    assert result.accuracy["folds_at_boundary"][0] == flags.sum() > 0
    assert f"In {flags.sum()} of 4 training folds" in result.summary
    assert "zero in some training folds" in result.record["warnings"][0]


def test_the_summary_pools_only_folds_too_small_for_an_accuracy_of_their_own():
    families = gblup(PHENOTYPES, fold="family")
    assert f"within folds: {families.accuracy['r_within'][0]:.3f}" in families.summary
    threes = gblup(PHENOTYPES.assign(three=np.arange(30) // 3), fold="three")
    assert f"over all folds: {threes.accuracy['r'][0]:.3f}" in threes.summary


def test_an_identity_kinship_gets_advice_that_can_be_followed():
    identity = pd.DataFrame(np.eye(30), PHENOTYPES["id"], PHENOTYPES["id"].to_numpy())
    with pytest.raises(PicncError, match=r"identity matrix.*accuracy is 0. Give .genotypes"):
        gblup(PHENOTYPES, None, kinship=identity)


def test_an_environment_without_standard_errors_does_not_vanish():
    genotypes, records = hybrid_trial(envs=3)
    records["se"] = np.where(records["env"] == "E2", np.nan, 0.5)
    with pytest.raises(PicncError, match="no record of 'E2'"):
        picnc_r.met(
            records, genotypes, trait="y", parents=("mother", "father"), se="se", **options()
        )
