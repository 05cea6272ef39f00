"""A Categorical or an R factor stays a factor, with its order of levels."""

import numpy as np
import pandas as pd
import pytest

import picnc_r
from picnc_r import PicncError
from picnc_r.io.table_formats import read_table
from tests.breeding.helpers import options, panel
from tests.support import rscript

DOSE = pd.Categorical([10, 2, None, 30.5], [30.5, 7, 2, 10])


def test_each_typed_source_keeps_its_factors(tmp_path):
    frame = pd.DataFrame({"dose": DOSE, "code": ["1", "NA", None, "3"], "n": [1, None, 3, 4]})
    rscript(
        "d <- data.frame(dose = factor(c(10, 2, NA, 30.5), c(30.5, 7, 2, 10)),"
        'code = c("1", "NA", NA, "3"), n = c(1L, NA, 3L, 4L)); '
        "saveRDS(d, args, version = 2)",
        tmp_path / "gaps.rds",
    )
    for source in (frame, tmp_path / "gaps.rds"):
        found = read_table(source).frame()
        assert list(found["dose"].cat.categories) == ["30.5", "2", "10"]
        assert list(found["dose"].cat.codes) == [2, 1, -1, 0]
        assert list(found["code"].fillna("gap")) == ["1", "NA", "gap", "3"]
        np.testing.assert_array_equal(found["n"], [1, np.nan, 3, 4])


def test_a_text_file_is_typed_by_its_cells(tmp_path):
    (tmp_path / "t.csv").write_text("id;y;kind;slip\n007;1,5;-;1\n7;NA;NA;2\n8;2;b;3o\n")
    table = read_table(tmp_path / "t.csv")
    found = table.frame(["id", "y", "kind"], text=["id"])
    assert list(found["id"]) == ["007", "7", "8"]
    np.testing.assert_array_equal(found["y"], [1.5, np.nan, 2])
    assert list(found["kind"].fillna("gap")) == ["-", "gap", "b"]
    with pytest.raises(PicncError, match="'3o' is not a plain number"):
        table.frame()


def test_a_categorical_of_numbers_is_no_slope():
    genotypes, records = panel(size=40, markers=50)
    records["batch"] = np.arange(40) % 4
    records["y"] += np.array([0, 5, -5, 1])[records["batch"]]
    typed = records.astype({"batch": pd.CategoricalDtype([2, 0, 1, 3])})
    found = picnc_r.gblup(typed, genotypes, trait="y", covariates="batch", **options())
    expected = picnc_r.gblup(records, genotypes, trait="y", factors="batch", **options())
    np.testing.assert_allclose(found.variances["variance"], expected.variances["variance"], 1e-5)

    records["id"] = np.arange(40) % 5
    typed["id"] = records["id"]
    found = picnc_r.blues(typed, trait="y", covariates="batch", quiet=True)
    expected = picnc_r.blues(records, trait="y", factors="batch", quiet=True)
    pd.testing.assert_frame_equal(found.blues, expected.blues)


def test_another_traits_errors_do_not_matter():
    genotypes, records = panel(size=30, markers=40)
    own = records.rename(columns={"y": "blue"}).assign(trait="y", se=0.5)
    both = pd.concat([own, own.assign(trait="constant", se=0.0), own.assign(trait="big", se=1e14)])
    fits = (picnc_r.gblup(t, genotypes, trait="y", se="se", **options()) for t in (own, both))
    pd.testing.assert_frame_equal(*(fit.variances for fit in fits))
    with pytest.raises(PicncError, match="'se' is zero, next to it or below it in data rows '31'"):
        picnc_r.gblup(both, genotypes, trait="constant", se="se", **options())
