"""Genomic results depend on neither the order nor the units of a file, and own up to doubt."""

import numpy as np
import pandas as pd
import pytest

import picnc_r
from picnc_r import PicncError
from tests.breeding.helpers import dense_reml, dosage_table, options, panel, vanraden

pytestmark = pytest.mark.filterwarnings("ignore::picnc_r.PicncWarning")


def linked(seed=0, size=90, markers=160, missing=0.15):
    """Inbred mosaics of three founders, whose markers' names say nothing of their order."""
    rng = np.random.default_rng(seed)
    founders = 2.0 * rng.binomial(1, 0.5, (3, markers))
    origin = rng.integers(3, size=(size, markers // 10)).repeat(10, axis=1)
    whole = np.take_along_axis(founders, origin, axis=0)[:, rng.permutation(markers)]
    genotypes = dosage_table(np.where(rng.random(whole.shape) < missing, np.nan, whole))
    genetic = whole @ rng.normal(size=markers)
    y = genetic / genetic.std() + rng.normal(0, 0.7, size)
    records = pd.DataFrame({"id": genotypes["line"], "y": y, "family": np.arange(size) % 3})
    return whole, genotypes, records.assign(x=rng.normal(size=size))


_, GENOTYPES, RECORDS = linked()
GENOTYPES["m0"] = 2.0 * (RECORDS.index % 5 < 2)
RECORDS["y"] += GENOTYPES["m0"]  # a major gene
WEIGHTS = pd.DataFrame({"marker": GENOTYPES.columns[1:], "weight": np.linspace(0, 1, 160) ** 4})


@pytest.fixture(scope="module", autouse=True)
def screened_as_if_the_markers_were_many():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("picnc_r.methods.genomic.large_effects._ALL_UP_TO", 0)
        patch.setattr("picnc_r.methods.genomic.large_effects._SHORTLIST", 40)
        yield


def everything(records, genotypes, weights, traits, others=None):
    is_new = genotypes["line"].str.endswith("7")
    model = {"trait": traits, "covariates": "x", "fold": "family", "marker_weights": weights}
    fit = picnc_r.gblup(records, genotypes[~is_new], **model, **options())
    tested = picnc_r.prioritize(
        records, genotypes, **model, percentile=50, permutations=2, **options()
    )
    new = picnc_r.predict(fit, pd.concat([others, genotypes[is_new]]), quiet=True).predictions
    tables = [fit.predictions, new[new["id"].isin(genotypes["line"])], tested.accuracy, fit.tests]
    tables += [fit.fixed_effects, tested.tables["gains"], fit.tables["loci"].sort_values("marker")]
    own = (table[table["trait"] == "y"] for table in tables)
    return [(t.sort_values("id") if "id" in t else t).reset_index(drop=True) for t in own]


@pytest.fixture(scope="module")
def plain():
    return everything(RECORDS, GENOTYPES, WEIGHTS, ["y"])


@pytest.mark.parametrize(
    ("seed", "origin", "unit"), [(0, 0, 1e-4), (1, 20_240_615, 1), (2, -50, 1e5)]
)
def test_order_other_content_and_units_change_nothing(plain, seed, origin, unit):
    rng = np.random.default_rng(seed)
    other = np.where(rng.random(90) < 0.2, np.nan, RECORDS["y"] + rng.normal(size=90))
    records = RECORDS.assign(y=origin + unit * RECORDS["y"], other=other, note="a")
    records = records[rng.permutation(records.columns)]
    genotypes = GENOTYPES[["line", *rng.permutation(GENOTYPES.columns[1:])]]
    shuffled = (table.sample(frac=1, random_state=seed) for table in (records, genotypes, WEIGHTS))
    found = everything(*shuffled, ["other", "y"], genotypes[:3].assign(line=list("abc")))
    for ours, theirs in zip(found[:2], plain, strict=False):
        np.testing.assert_allclose(
            (ours["predicted"] - origin) / unit, theirs["predicted"], atol=1e-3
        )
        np.testing.assert_allclose(ours["se"] / unit, theirs["se"], rtol=1e-3)
    np.testing.assert_allclose(found[2][["r", "p"]], plain[2][["r", "p"]], atol=1e-3)
    np.testing.assert_allclose(found[3]["p"], plain[3]["p"], rtol=1e-3)
    np.testing.assert_allclose(found[4]["p"][1:], plain[4]["p"][1:], rtol=1e-3)
    np.testing.assert_allclose(found[5][["gain", "se"]], plain[5][["gain", "se"]], atol=1e-3)
    assert list(found[6]["marker"]) == list(plain[6]["marker"]) != []
    np.testing.assert_allclose(found[6]["probability"], plain[6]["probability"], atol=1e-3)


def test_imputation_is_chosen_by_hiding_calls():
    whole, genotypes, _ = linked(size=200)
    errors = {}
    for method in ("auto", "mean"):
        result = picnc_r.kinship(genotypes, dominance=False, impute=method, **options())
        errors[method] = np.std(result.additive.iloc[:, 1:].to_numpy() - vanraden(whole))
    assert errors["auto"] < 0.7 * errors["mean"]
    unlinked = genotypes.assign(
        **{
            m: genotypes[m].sample(frac=1, random_state=k).to_numpy()
            for k, m in enumerate(genotypes.columns[1:])
        }
    )
    assert picnc_r.kinship(unlinked, **options()).record["details"]["imputation"]["window"] is None


def test_imputed_calls_lower_a_fitted_lines_reliability():
    genotypes, records = panel()
    gapped = genotypes.astype(dict.fromkeys(genotypes.columns[1:], float))
    gapped.iloc[0, 1:100] = np.nan
    whole, part = (
        picnc_r.gblup(records[1:], g, trait="y", **options()) for g in (genotypes, gapped)
    )
    assert part.predictions["se"][0] > whole.predictions["se"][0]
    assert part.predictions["reliability"][0] < whole.predictions["reliability"][0] / 2


def test_a_backcross_is_never_doubled():
    whole, _, records = linked()
    fit = picnc_r.gblup(records, dosage_table(whole), trait="y", **options())
    backcross = dosage_table(whole[:9] / 2, "BC")
    with pytest.raises(PicncError, match="as in a backcross"):
        picnc_r.predict(fit, backcross, quiet=True)
    found = picnc_r.predict(fit, backcross, coding="dosage", counted_allele="alt", quiet=True)
    by_effects = whole[:9] / 2 @ fit.marker_effects["effect"]
    assert np.ptp(found.predictions["predicted"] - by_effects) < 1e-8


def test_a_line_under_two_names_does_not_predict_itself():
    genotypes, records = panel()
    copies = genotypes.assign(line="copy of " + genotypes["line"])
    again = records.assign(id=copies["line"], family=np.roll(records["family"], 1))
    both = pd.concat([records, again]), pd.concat([genotypes, copies])
    fit = picnc_r.gblup(*both, trait="y", fold="family", **options())
    assert fit.record["counts"]["records of y with a copy in another fold"] == 120
    assert fit.accuracy["r"][0] < 0.6


def test_the_headline_p_allows_for_the_choice_of_score():
    genotypes, records = panel()
    scores = pd.DataFrame(np.random.default_rng(3).random((120, 8))).add_prefix("noise")
    weights = scores.assign(marker=genotypes.columns[1:])
    tried = {"marker_weights": weights, "scores": list(scores), "percentile": 90, "fold": "family"}
    result = picnc_r.prioritize(records, genotypes, trait="y", **tried, **options())
    best = result.accuracy.dropna(subset="p").nlargest(1, "r").iloc[0]
    rivals = result.permutations.groupby("permutation")["r"].max()
    assert best["p_adjusted"] == pytest.approx((1 + (rivals >= best["r"] - 1e-6).sum()) / 21)
    assert best["p_adjusted"] > best["p"]
    assert f"p = {best['p_adjusted']:.3f}" in result.summary


@pytest.mark.parametrize("noise", [0, 0.5, 30])
def test_a_small_trials_errors_are_averaged_over_its_heritabilities(noise):
    genotypes, records = panel(size=40)
    y = records["y"].to_numpy() + np.random.default_rng(4).normal(0, noise, 40)
    found = picnc_r.gblup(records.assign(y=y), genotypes, trait="y", **options()).predictions
    k, rows = vanraden(genotypes.iloc[:, 1:].to_numpy()), []
    # The two standard deviations are summed over in polar coordinates, with no prior.
    for angle in (np.arange(200) + 0.5) / 400 * np.pi:
        g = np.sin(angle) ** 2 * k / k.diagonal().mean()
        v = g + np.cos(angle) ** 2 * np.eye(40)
        loglik, _, p = dense_reml(y, np.ones((40, 1)), [v], [1])
        squares, moved = y @ p @ y, g @ p @ y - found["genetic_value"].to_numpy()
        usual = (g - g @ p @ g).diagonal()
        for radius in np.sqrt(squares / 39) * np.geomspace(0.3, 5, 60):
            scaled = loglik + squares / 2 * (1 - radius**-2) - 39 * np.log(radius)
            rows.append(np.r_[scaled + 2 * np.log(radius), radius**2 * usual + 2 * moved**2])
    loglik, errors = np.split(np.array(rows), [1], axis=1)
    expected = np.average(errors, axis=0, weights=np.exp(loglik - loglik.max())[:, 0])
    np.testing.assert_allclose(found["se"] ** 2, expected, rtol=1e-6)
