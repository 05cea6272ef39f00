import shutil

import pandas as pd
import pytest

import picnc_r
from picnc_r import PicncError
from r_bridge.session import package_version
from tests.checkout import EXAMPLES
from tests.support import need_r, picnc, shared

MODEL = {"id": "hybrid", "parents": ("line", "tester"), "trait": "yield", "quiet": True}


def alter(path, column, factor):
    table = pd.read_csv(path, sep="\t")
    table.loc[0, column] *= factor
    table.to_csv(path, sep="\t", index=False, na_rep="NA")


def test_forests_agree_within_their_own_spread_until_a_number_is_altered(simulated, tmp_path):
    sizes = {"sites": 3000, "trees": 30, "tree_sites": 1000}
    picnc_r.run(**simulated, **sizes, embedder="none", engine="fast", out=tmp_path, quiet=True)
    checked = picnc_r.crosscheck(tmp_path, quiet=True)
    assert checked.passed and len(checked.agreement) == 3 * 5 + 2
    alter(tmp_path / "accuracy.tsv", "auc", 0.9)
    done = picnc("crosscheck", tmp_path)
    assert done.returncode == 1 and "1 of 17 quantities DIFFER" in done.stdout


@pytest.mark.parametrize("engine", ["fast", "r"])
def test_a_trial_agrees_until_a_variance_is_altered(engine, tmp_path):
    need_r("qgg", "AGHmatrix")
    files = EXAMPLES / "trial.tsv", EXAMPLES / "parents.tsv"
    picnc_r.met(*files, **MODEL, cv="cv1", repeats=1, folds=2, engine=engine, out=tmp_path)
    assert picnc_r.crosscheck(tmp_path, quiet=True).passed
    alter(tmp_path / "variances.tsv", "variance", 1.001)
    agreement = picnc_r.crosscheck(tmp_path, quiet=True).agreement
    assert list(agreement.query("verdict == 'DIFFER'")["quantity"]) == ["variances: variance"]


def test_it_shows_where_plain_qgg_goes_wrong(tmp_path):
    need_r("qgg", "AGHmatrix")
    folder = shared("breeding/cimmyt_wheat599")
    small = pd.read_csv(folder / "phenotypes.csv.gz").query("env == 'E1'").eval("y = `yield` / 100")
    small.to_csv(tmp_path / "y.csv", index=False)
    markers = pd.read_csv(folder / "markers.csv.gz", index_col=0) * 2
    markers.to_csv(tmp_path / "markers.csv")
    files = tmp_path / "y.csv", tmp_path / "markers.csv"
    picnc_r.gblup(*files, trait="y", engine="fast", out=tmp_path / "run", quiet=True)
    checked = picnc_r.crosscheck(tmp_path / "run", quiet=True)
    assert checked.passed
    assert list(checked.uncorrected_qgg["verdict"]) == ["would differ"] * 2


def test_nothing_checked_is_never_a_pass(tmp_path):
    phenotypes = shutil.copy(EXAMPLES / "hybrids.tsv", tmp_path)
    picnc_r.gblup(phenotypes, EXAMPLES / "parents.tsv", **MODEL, engine="fast", out=tmp_path / "a")
    if package_version("qgg") is None:
        done = picnc("crosscheck", tmp_path / "a")
        assert done.returncode == 2 and "Nothing was checked. The R package qgg" in done.stderr
    frame = pd.read_csv(phenotypes, sep="\t")
    picnc_r.gblup(frame, EXAMPLES / "parents.tsv", **MODEL, engine="fast", out=tmp_path / "b")
    with pytest.raises(PicncError, match="Nothing was checked: 'phenotypes' came from a DataFrame"):
        picnc_r.crosscheck(tmp_path / "b")
    alter(phenotypes, "yield", 2)
    with pytest.raises(PicncError, match=r"moved or changed: .*hybrids\.tsv"):
        picnc_r.crosscheck(tmp_path / "a")
