"""Slips, a site without the disease, and a trial that is there twice, on simulated trials."""

import numpy as np
import pandas as pd
import pytest

import picnc_r
from benchmarks.calibration.genomic import families, table_of
from picnc_r import PicncError
from tests.breeding.helpers import met, options
from tests.support import need_r


def trial(scale, size=25):
    """The records and errors of E0 are multiplied by `scale`."""
    rng = np.random.default_rng(1)
    dosages = families(rng, size)[0]
    scores = (dosages - dosages.mean(axis=0)) @ rng.normal(size=(dosages.shape[1], 6))
    scores /= scores.std(axis=0)
    values, scales = 0.7 * scores[:, :1] + 0.3 * scores[:, 1:], np.r_[scale, 1, 1, 1, 1]
    line, env = np.indices(values.shape).reshape(2, -1)
    records = pd.DataFrame({"id": line, "env": env}).astype(str).radd(["L", "E"])
    y = (values + rng.normal(0, 0.7, values.shape)) * scales
    return records.assign(y=y.ravel(), se=0.7 * scales[env], true=values.ravel()), table_of(dosages)


@pytest.mark.parametrize("slip", [0, 100])
def test_a_slip_is_named_and_kept(slip):
    records, genotypes = trial(1, size=60)
    records["y"] += 10
    assert not met(records, genotypes).record["warnings"]
    records.loc[7, "y"] = slip
    result = met(records, genotypes)
    assert "of 'L1 in E2' stand far apart" in result.record["warnings"][0]
    assert slip in result.predictions["observed"].tolist()
    alone = records.query("env == 'E2'")[["id", "y"]]
    result = picnc_r.gblup(alone, genotypes, trait="y", **options())
    assert "of 'L1' stand far apart" in result.record["warnings"][0]


@pytest.mark.parametrize("settings", [{"se": "se"}, {"gxe": "auto"}])
def test_a_site_that_hardly_varies_does_not_spoil_the_others(settings):
    records, genotypes = trial(0.05, size=60)
    others = records.query("env != 'E0'")
    beside, without = (
        met(each, genotypes, **settings).predictions.merge(others[["id", "env", "true"]])
        for each in (records, others)
    )
    missed = [cells["predicted"] - cells["true"] for cells in (beside, without)]
    assert missed[0].std() < 1.2 * missed[1].std()
    assert (missed[0].abs() < 1.96 * beside["se"]).mean() > 0.9


def test_that_site_is_named_and_is_fitted_alone_with_its_own_errors(tmp_path):
    need_r("MASS")
    (flat, genotypes), usual = trial(0.05), trial(1)[0]
    flat.to_csv(tmp_path / "means.csv", index=False)
    result = met(tmp_path / "means.csv", se="se", out=tmp_path / "out")
    assert any("far less in 'E0'" in warning for warning in result.record["warnings"])
    assert picnc_r.crosscheck(tmp_path / "out", quiet=True).passed
    alone = (met(each, genotypes, se="se").environments["h2"] for each in (flat, usual))
    np.testing.assert_allclose(*alone, atol=1e-3)


def test_a_site_that_varies_far_more_has_wider_errors(tmp_path):
    need_r("MASS")
    records, _ = trial(4, size=60)
    records.drop(index=range(0, 300, 15)).to_csv(tmp_path / "means.csv", index=False)
    cells = met(tmp_path / "means.csv", out=tmp_path / "out").predictions.query("env == 'E0'")
    cells = cells.merge(records[["id", "env", "true"]])
    assert ((cells["predicted"] - 4 * cells["true"]).abs() < 1.96 * cells["se"]).mean() > 0.9
    assert picnc_r.crosscheck(tmp_path / "out", quiet=True).passed


def test_a_precise_site_keeps_its_weight():
    records, genotypes = trial(1)
    is_precise = records["env"] == "E0"
    records.loc[is_precise, "y"], records.loc[is_precise, "se"] = records["true"], 0.01
    cells = met(records, genotypes, se="se").predictions.query("env == 'E0'")
    np.testing.assert_allclose(cells["predicted"], cells["observed"], atol=0.01)


def test_diag_is_passed_over_where_one_site_holds_the_main_effect_down():
    data = trial(0.05)
    assert met(*data, gxe="auto").gxe_models["gxe"].tolist() == ["cs", "fa1"]
    assert any("holds it down" in each for each in met(*data, gxe="diag").record["warnings"])
    assert not any("holds it" in each for each in met(*trial(1), gxe="diag").record["warnings"])


def test_a_site_that_does_not_vary_has_no_variance_of_its_own():
    data = trial(0, size=60)
    assert met(*data, gxe="auto").gxe_models["gxe"].tolist() == ["cs"]
    with pytest.raises(PicncError, match="does not vary in 'E0'"):
        met(*data, gxe="fa1")


def test_a_trial_that_is_there_twice_is_refused_but_scores_may_agree():
    records = trial(1)[0]
    twice = pd.concat([records, records.query("env == 'E2'")[:15].assign(env="Ames")])
    with pytest.raises(PicncError, match="'Ames', 'E2' have the same value"):
        met(twice)
    assert len(met(twice.assign(y=twice["y"].round())).environments) == 6
