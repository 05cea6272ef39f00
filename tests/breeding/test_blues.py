"""Adjusted means of simulated plots."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import picnc_r
from picnc_r import PicncError


def plots(seed=0):
    """Two replicates of two sets that the genotype G0 links, less a few plots."""
    rng = np.random.default_rng(seed)
    entries = [(f"G{g}", g % 2) for g in range(10)] + [("G0", 1)]
    rows = [(e, g, r, s) for e in "AB" for r in (1, 2, 3) for g, s in entries]
    table = pd.DataFrame(rows, columns=["env", "id", "rep", "set"])
    table["y"] = table["rep"] + 2 * table["set"] + rng.uniform(size=len(table))
    table.loc[rng.choice(len(table), 2), "y"] = np.nan
    return table


def blues(table, **settings):
    return picnc_r.blues(table, **{"trait": "y", "env": "env", "quiet": True, **settings})


@given(st.integers(0, 1000))
def test_blues_are_least_squares_with_contrasts_that_sum_to_zero(seed):
    table = plots(seed)
    found = blues(table, design=["rep", "set"]).blues.query("env == 'A'")
    rows = table.query("env == 'A'").dropna()
    genotypes, reps, sets = (pd.get_dummies(rows[c]).to_numpy(float) for c in ("id", "rep", "set"))
    x = np.c_[genotypes, reps[:, 1:] - reps[:, :1], sets[:, 1:] - sets[:, :1]]
    effects, (squares,), *_ = np.linalg.lstsq(x, rows["y"])
    se = np.sqrt(np.linalg.inv(x.T @ x).diagonal() * squares / (len(x) - x.shape[1]))
    np.testing.assert_allclose(found[["blue", "se"]], np.c_[effects, se][:10], atol=1e-10)


def test_outliers_are_listed_and_dropped_only_when_asked():
    table = plots()
    table.loc[3, "y"] = 80
    kept, dropped = (blues(table, design="rep", drop_outliers=drop) for drop in (False, True))
    assert kept.outliers[["id", "data_row", "value"]].to_numpy().tolist() == [["G3", 4, 80]]
    assert kept.blues["blue"].max() > 20
    pd.testing.assert_frame_equal(dropped.blues, blues(table.drop(3), design="rep").blues)


def test_descriptions_and_several_traits_are_carried():
    table = plots().assign(z=1.0, mother=lambda t: "M" + t["id"], water=lambda t: t["env"] + "W")
    found = blues(table, trait=["y", "z"], design="rep").blues
    assert found["trait"].value_counts().to_dict() == {"y": 20, "z": 20}
    assert (found["mother"] == "M" + found["id"]).all()
    assert (found["water"] == found["env"] + "W").all()
    assert "set" not in found


def test_a_level_that_may_mean_missing_is_queried():
    table = plots().astype({"rep": str}).replace({"rep": {"3": "NA"}})
    assert "'NA' is taken as a level" in blues(table, design="rep").record["warnings"][0]


def test_a_disconnected_design_is_refused_with_its_sets():
    with pytest.raises(PicncError, match=r"'set' fall into 2 groups .*: '0' \| '1'"):
        blues(plots().query("id != 'G0'"), design=["rep", "set"])


def test_block_numbers_that_recur_in_each_replicate_are_queried():
    table = plots().drop_duplicates(["env", "id", "rep"])
    table["block"] = np.random.default_rng(1).integers(4, size=len(table))
    assert "--design rep:block" in blues(table, design=["rep", "block"]).record["warnings"][0]
    assert not blues(plots(), design=["rep", "set"]).record["warnings"]


def test_unreplicated_plots_have_no_standard_error():
    result = blues(plots().query("rep == 1").drop_duplicates(["env", "id"]))
    assert result.blues["se"].isna().all()
    assert "No replication" in result.record["warnings"][0]
