"""That `blues` and `met` ignore the order, units and origins of their records."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import picnc_r
from benchmarks.calibration.trials import field, patches, traits, trials
from tests.breeding.helpers import met, options
from tests.support import need_r


def assert_alike(one, other, name, keys, scale, scaled=(), shifted=(), same=(), shift=0.0):
    both = one.tables[name].merge(other.tables[name], on=keys)
    assert len(both) == len(one.tables[name])
    for column in (*scaled, *shifted, *same):
        found = both[f"{column}_y"].astype(float)
        found = found if column in same else found / scale - shift * (column in shifted)
        np.testing.assert_allclose(
            found, both[f"{column}_x"].astype(float), 2e-3, 2e-4, err_msg=column
        )


def disturbed(table, seed, scale, shift):
    """In another order and other units, beside another trait with gaps of its own."""
    other = np.where(np.arange(len(table)) % 3, np.arange(len(table)) % 7, np.nan)
    table = table.assign(y=scale * (table["y"] + shift), z=other)
    return table.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)


CHANGES = st.integers(0, 99), st.sampled_from([1e-5, 1.0, 1e4]), st.sampled_from([20_240_615, -7])


@settings(max_examples=4, phases=[Phase.generate])
@given(*CHANGES, st.sampled_from([{"blocks": "block"}, {"row": "row", "col": "col"}]))
def test_blues_ignores_order_other_columns_origin_and_units(seed, scale, shift, model):
    plots = field(seed, 40, 2, 10, blocks=1.0, trend=patches).drop(columns="true")
    one, other = (
        picnc_r.blues(table, trait=trait, design="rep", covariates="stand", **model, quiet=True)
        for table, trait in ((plots, "y"), (disturbed(plots, seed, scale, shift), "y"))
    )
    columns = ["se", "se_relative"], ["blue", "blup"], ["reliability"]
    assert_alike(one, other, "blues", "id", scale, *columns, shift)
    assert_alike(one, other, "anova", "term", scale, same=["F", "den_df", "p"])


@settings(max_examples=5, phases=[Phase.generate])
@given(*CHANGES, st.booleans(), st.sampled_from(["cs", "fa1"]))
def test_met_ignores_order_other_traits_origin_and_units(seed, scale, shift, markers, gxe):
    records, genotypes = trials(1, 30 + seed % 5, 4, markers=markers, kept=0.9)
    model = {"covariates": "stand", "gxe": gxe, "cv": "cv0"}
    one = met(records, genotypes, **model)
    other = met(disturbed(records, seed, scale, shift), genotypes, **model, trait=["z", "y"])
    cells = ["trait", "id", "env"]
    assert_alike(one, other, "predictions", cells, scale, ["se"], ["predicted"], shift=shift)
    assert_alike(
        one,
        other,
        "environments",
        ["trait", "env"],
        scale,
        same=list(one.environments.filter(like="p_")),
    )
    limits = ["scaled", "lower", "upper"]
    assert_alike(one, other, "heritability", ["trait", "parameter"], scale, same=limits)
    assert_alike(one, other, "tests", ["trait", "term"], scale, same=["lrt"])
    assert_alike(one, other, "anova", ["trait", "term"], scale, same=["F", "den_df", "p"])
    assert_alike(one, other, "mean_accuracy", "trait", scale, same=["r", "se"])


@pytest.mark.parametrize("origin", [4.5e5, 20_240_615, 1.7e9], ids=["easting", "date", "seconds"])
@pytest.mark.parametrize("command", ["gblup", "met"])
def test_a_covariates_origin_moves_only_the_means(command, origin):
    need_r()
    records, genotypes = trials(1, 30, 4)
    records = records.query("env == '0'").drop(columns="env") if command == "gblup" else records
    model = {"trait": "y", "covariates": "stand", **options()}
    one, other = (
        getattr(picnc_r, command)(records.assign(stand=records["stand"] + at), genotypes, **model)
        for at in (0, origin)
    )
    assert_alike(one, other, "anova", "term", 1, same=["F", "den_df", "p"])
    cells = (r.predictions[["predicted", "se"]] for r in (one, other))
    np.testing.assert_allclose(*cells, atol=1e-5)
    (*means, slope), (*moved, _) = (r.fixed_effects["estimate"] for r in (one, other))
    np.testing.assert_allclose(moved, np.array(means) - slope * origin, 1e-5)
    assert picnc_r.crosscheck(other, quiet=True).passed


def test_a_joint_fit_ignores_order_and_the_origins_of_traits_and_covariates():
    records = traits(1, 30, 3, markers=False, kept=0.9)[0]
    moved = disturbed(records, 0, 1e4, 20_240_615).assign(
        z=records["z"], stand=records["stand"] + 2021
    )
    model = {"trait": ["y", "z"], "joint": True, "covariates": "stand"}
    one, other = (met(table, **model) for table in (records, moved))
    pairs = ["trait1", "component"]
    assert_alike(
        one, other, "trait_correlations", pairs, 1, same=["correlation", "se", "lower", "upper"]
    )
    assert_alike(one, other, "anova", ["trait", "term"], 1, same=["F", "p"])
    cells = (r.predictions.query("trait == 'z'")[["predicted", "se"]] for r in (one, other))
    np.testing.assert_allclose(*cells, atol=1e-4)
