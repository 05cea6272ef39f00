"""Changes to the input that must change no conclusion, and the data sets' original files."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import picnc_r
from tests.checkout import EXAMPLES
from tests.support import shared

QUICK = {"engine": "fast", "quiet": True}


def fit(trial, parents):
    model = {"id": "hybrid", "parents": ("line", "tester"), "trait": "yield", "dominance": True}
    return picnc_r.met(trial, parents, **model, crosses="none", **QUICK)


@pytest.fixture(scope="module")
def plain():
    tables = [pd.read_csv(EXAMPLES / name, sep="\t") for name in ("trial.tsv", "parents.tsv")]
    return tables[0], tables[1].set_index("line"), fit(*tables)


@settings(max_examples=5)
@given(st.integers(0, 2**32 - 1), st.sampled_from([1e-4, -3.0, 1e5]))
def test_row_order_the_counted_allele_and_the_traits_unit(plain, seed, scale):
    trial, parents, expected = plain
    rng = np.random.default_rng(seed)
    flipped = abs(2 * rng.integers(2, size=parents.shape[1]) - parents)
    rescaled = trial.assign(**{"yield": scale * (trial["yield"] + 7)})
    result = fit(*(table.sample(frac=1, random_state=seed) for table in (rescaled, flipped)))
    variances = result.variances["variance"] / scale**2
    np.testing.assert_allclose(variances, expected.variances["variance"], rtol=1e-5, atol=1e-8)
    np.testing.assert_allclose(result.tests["p"], expected.tests["p"], rtol=1e-4)
    both = result.predictions.merge(expected.predictions, on=["id", "env"])
    np.testing.assert_allclose(both["predicted_x"] / scale - 7, both["predicted_y"], atol=1e-5)


def test_rdata_and_hapmap_originals():
    def additive(source, **options):
        table = picnc_r.kinship(source, dominance=False, **options, **QUICK).additive
        return table.drop(columns="id").to_numpy()

    wheat, inbred = shared("breeding/cimmyt_wheat599"), {"coding": "inbred"}
    with pytest.raises(picnc_r.PicncError, match=r"'wheat\.X'.*Name one"):
        additive(wheat / "wheat.RData")
    with pytest.raises(picnc_r.PicncError, match="names"):
        additive(f"{wheat}/wheat.RData::wheat.X", **inbred)
    technow = shared("breeding/technow_maize_hybrids")
    dent = pd.read_csv(technow / "parents.csv.gz").query("group == 'dent'")
    assert additive(f"{technow}/DT_technow.RData::Md_technow", **inbred).shape == (len(dent),) * 2
    hapmap = additive(shared("breeding/maize282_hapmap/mdp_genotype.hmp.txt.gz"))
    assert hapmap.shape == (281, 281) and 1.9 < hapmap.diagonal().mean() <= 2
