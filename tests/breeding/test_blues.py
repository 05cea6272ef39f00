"""Adjusted means of simulated plots."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import picnc_r
from picnc_r import PicncError
from picnc_r.cli.parser import parse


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


def test_a_missing_block_or_year_is_no_level_but_an_environment_may_be_called_na():
    table = plots().astype({"rep": str})
    with pytest.raises(PicncError, match="'rep' is blank or has no value"):
        blues(table.replace({"rep": {"3": "NA"}}), design="rep")
    with pytest.raises(PicncError, match="'env' is blank or has no value"):
        blues(table.replace({"env": {"A": "2024", "B": "NA"}}))
    named = blues(table.replace({"env": {"B": "NA"}}))
    assert "'NA' is taken as a level" in named.record["warnings"][0]


def test_sites_are_not_pooled_unless_asked():
    table, expected = plots(), blues(plots(), design="rep").blues
    pd.testing.assert_frame_equal(blues(table, env=None, design="rep").blues, expected)
    for heading in ("Location", "Ort"):
        with pytest.raises(PicncError, match=f'env="{heading}".*env="none"'):
            blues(table.rename(columns={"env": heading}), env=None, design="rep")
    for deliberate in ({"env": "none"}, {"env": None, "design": "env:rep"}):
        assert set(blues(table, **deliberate).blues["env"]) == {"all"}
    released = table.query("env == 'A'").assign(year=lambda t: t["id"].isin(["G1", "G2"]) + 2000)
    assert len(blues(released, env=None).blues) == 10


def test_a_slip_of_letter_case_is_joined_and_two_full_entries_are_queried():
    table, expected = plots(), blues(plots(), design="rep").blues
    table.loc[3, "id"], table.loc[5, "env"] = "g3", "a"
    pd.testing.assert_frame_equal(blues(table, design="rep").blues, expected)
    twins = plots().replace({"id": {"G4": "g3"}})
    with pytest.raises(PicncError, match=r"'G3', 'g3' differ only.*letter_case"):
        blues(twins)
    assert [len(blues(twins, letter_case=how).blues) for how in ("keep", "ignore")] == [20, 18]


def test_fillers_and_empty_plots_are_set_aside_and_rows_keep_their_numbers():
    extra = pd.DataFrame({"env": "A", "id": ["FILLER", "Border 2", ""], "y": [0.1, 0.2, np.nan]})
    table = pd.concat([extra, plots()], ignore_index=True)
    table.loc[6, "y"] = 80
    result = blues(table, design="rep")
    pd.testing.assert_frame_equal(result.blues, blues(table[3:], design="rep").blues)
    assert result.record["counts"]["filler plots"] == 2
    assert result.outliers["data_row"].tolist() == [7]
    assert "FILLER" in set(blues(table, keep_fillers=True).blues["id"])


def test_a_long_table_gives_one_trait_and_never_their_mean():
    wide = plots().assign(height=150.0)
    long = wide.melt(["env", "id", "rep", "set"], var_name="trait")
    expected = blues(wide, design="rep").blues["blue"]
    np.testing.assert_allclose(blues(long, design="rep").blues["blue"], expected)
    chosen = blues(long, trait="value", only="trait=y", design="rep")
    np.testing.assert_allclose(chosen.blues["blue"], expected)
    with pytest.raises(PicncError, match=r'several traits.*trait="y"'):
        blues(long, trait="value")


def test_an_unreplicated_trial_does_not_stop_the_others():
    table = plots().dropna().query("env == 'A' or rep == 1 and not (id == 'G0' and set == 1)")
    result = blues(table, design=["rep", "set"])
    alone = blues(table, design=["rep", "set"], only="env=A").blues["blue"]
    np.testing.assert_allclose(result.blues["blue"][:10], alone)
    assert result.environments["adjusted"].tolist() == [True, False]
    assert "'B' is not connected" in result.summary
    assert result.blues["unlinked_group"][10:].tolist() == ["1", "2"] * 5
    assert result.blues["blue"][10:].std() < 0.5  # the sets are 2 apart
    blank = table.assign(set=table["set"].where(table["env"] == "A"))
    np.testing.assert_allclose(
        blues(blank, design=["rep", "set"]).blues["blue"], [*alone, *table.query("env == 'B'")["y"]]
    )


def test_a_comma_within_a_heading_does_not_split_it(tmp_path):
    heading = "root weight, fresh|CO_000:0000012"
    plots().assign(z=1.0).rename(columns={"y": heading}).to_csv(tmp_path / "p.csv", index=False)
    words = ["--phenotypes", str(tmp_path / "p.csv"), "--trait", f"{heading},z", "--quiet"]
    found = picnc_r.blues(**parse("blues", picnc_r.blues, [*words, "--out", "x"]) | {"out": None})
    assert list(found.blues["trait"].unique()) == [heading, "z"]
    np.testing.assert_allclose(found.blues["blue"][:20], blues(plots()).blues["blue"])


def test_a_disconnected_design_is_refused_with_its_sets():
    with pytest.raises(PicncError, match=r"'set' fall into 2 groups .*: '0' \| '1'"):
        blues(plots().query("id != 'G0'"), design=["rep", "set"])


def test_block_numbers_that_recur_in_each_replicate_are_queried():
    table = plots().drop_duplicates(["env", "id", "rep"])
    table["block"] = np.random.default_rng(1).integers(4, size=len(table))
    with pytest.raises(PicncError, match='blocks="rep:block"'):
        blues(table, design="rep", blocks="block")
    assert not blues(table, design="rep", blocks=["block", "rep:block"]).record["warnings"]
    passes = table.rename(columns={"block": "pass"})
    assert 'design="rep:pass"' in blues(passes, design=["rep", "pass"]).record["warnings"][0]
    assert not blues(plots(), design=["rep", "set"]).record["warnings"]


def test_unreplicated_plots_have_no_standard_error():
    result = blues(plots().query("rep == 1").drop_duplicates(["env", "id"]))
    assert result.blues["se"].isna().all()
    assert "No replication" in result.record["warnings"][0]


def test_blues_starts_without_the_compiler():
    code = "import sys, picnc_r.workflows.breeding.blues; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_fits_come_back_from_processes(monkeypatch):
    """The trials are large enough for sparse factorisations."""
    rng, plot = np.random.default_rng(0), np.arange(1600)
    ids = np.concatenate([rng.permutation(400) for _ in range(4)])
    table = pd.DataFrame({"env": plot // 800, "rep": plot // 400, "block": plot // 10, "id": ids})
    table["y"] = ids % 3 + table["block"] % 3 + rng.normal(size=len(plot))
    settings = {"design": "rep", "blocks": "block"}
    expected = blues(table, threads=1, **settings)
    monkeypatch.setattr("picnc_r.runtime.tasks._PYTHON_SECONDS", 0)
    found = blues(table, threads=2, **settings)
    for name in ("blues", "variances"):
        pd.testing.assert_frame_equal(getattr(found, name), getattr(expected, name))
