"""A saved model predicts new candidates as a dense computation does, however they are written."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed

import picnc_r
from picnc_r import PicncError
from picnc_r.cli.main import execute
from tests.breeding.helpers import (
    dense_reml,
    dosage_table,
    hybrid_trial,
    options,
    vanraden,
    vitezica,
)

FITTED, SIZE, MARKERS = 70, 81, 150
RNG = np.random.default_rng(4)
DOSAGES = RNG.binomial(2, RNG.uniform(0.05, 0.6, MARKERS), (SIZE, MARKERS)).astype(float)
WEIGHTS = RNG.random(MARKERS) * (np.arange(MARKERS) % 10 == 0)
PARTS = [DOSAGES, DOSAGES == 1, DOSAGES * WEIGHTS]
PARTS = [codes @ RNG.normal(size=MARKERS) for codes in PARTS]
Y = 10 + sum(part / part.std() for part in PARTS) + RNG.normal(0, 0.8, SIZE)
GENOTYPES = dosage_table(DOSAGES)
RECORDS = pd.DataFrame({"id": GENOTYPES["line"], "y": Y})[: FITTED - 5]
NEW = GENOTYPES[FITTED:].reset_index(drop=True)
ALLELES = np.array([list(pair) for pair in ["AG", "CT", "GT", "AC", "AT"] * (MARKERS // 5)])
MAP = pd.DataFrame({"marker": GENOTYPES.columns[1:], "chrom": "1", "pos": np.arange(MARKERS) + 1})
MAP = MAP.assign(ref=ALLELES[:, 0], alt=ALLELES[:, 1])
KERNELS = {
    "additive": {"pcs": 2},
    "dominance": {"dominance": True},
    "weighted": {"marker_weights": MAP[["marker"]].assign(weight=WEIGHTS), "percentile": 92},
    "gaussian": {"kernel": "gaussian", "bandwidth": 0.2},
}


def predict(model, genotypes, **settings):
    return picnc_r.predict(model, genotypes, **{"quiet": True, **settings})


def as_vcf(path, dosages=DOSAGES[FITTED:], ids=NEW["line"], markers=MAP):
    head = ["#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT"]
    lines = ["##fileformat=VCFv4.2", "\t".join([*head, *ids])]
    for marker, calls in zip(markers.itertuples(), dosages.T, strict=True):
        written = [{0: "0/0", 1: "0/1", 2: "1/1"}.get(call, "./.") for call in calls]
        site = [marker.chrom, str(marker.pos), marker.marker, marker.ref, marker.alt]
        lines.append("\t".join([*site, ".", ".", ".", "GT", *written]))
    path.write_text("\n".join(lines) + "\n")
    return path


def as_bed(path, dosages, markers):
    columns = {"sid": "marker", "chromosome": "chrom", "bp_position": "pos"}
    columns |= {"allele_1": "alt", "allele_2": "ref"}
    properties = {name: list(markers[column]) for name, column in columns.items()}
    to_bed(path, dosages, {"iid": list(NEW["line"]), **properties})
    return path


def turned(markers, which):
    other = markers[["ref", "alt"]].map(dict(zip("ACGT", "TGCA", strict=True)).get)
    return markers.assign(**{name: other[name].where(which, markers[name]) for name in other})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    vcf = as_vcf(folder / "fitted.vcf", DOSAGES[:FITTED], GENOTYPES["line"][:FITTED])
    picnc_r.gblup(RECORDS, vcf, trait="y", dominance=True, out=folder / "fit", **options())
    vcf.unlink()
    return folder / "fit" / "model"


@pytest.fixture(scope="module")
def expected(model, tmp_path_factory):
    return predict(model, as_vcf(tmp_path_factory.mktemp("new") / "new.vcf")).predictions


@pytest.mark.parametrize("kernel", KERNELS)
def test_new_lines_are_predicted_as_by_a_dense_computation(kernel, monkeypatch):
    """With the variances taken as known, as in a large trial."""
    monkeypatch.setattr("picnc_r.methods.genomic.genetic_values.is_uncertain", lambda fit: False)
    fit = picnc_r.gblup(RECORDS, GENOTYPES[:FITTED], trait="y", **KERNELS[kernel], **options())
    variances = fit.variances.set_index("component")["variance"]
    assert variances[kernel] > 0

    p, seen = DOSAGES[:FITTED].mean(axis=0) / 2, slice(len(RECORDS))
    weights = WEIGHTS * (np.quantile(WEIGHTS, 0.92) <= WEIGHTS)
    distances = ((DOSAGES[:, None] - DOSAGES) ** 2).sum(axis=2)
    kernels = {
        "additive": vanraden(DOSAGES, p),
        "dominance": vitezica(DOSAGES, p),
        "weighted": DOSAGES * weights @ DOSAGES.T / weights.sum(),
        "gaussian": np.exp(-0.2 * distances / np.median(distances[np.triu_indices(FITTED, 1)])),
    }
    g = sum(size * kernels[name] for name, size in variances.drop("residual").items())
    axes = np.linalg.svd(DOSAGES[:FITTED] - 2 * p)[2][: KERNELS[kernel].get("pcs", 0)]
    x = np.c_[np.ones(SIZE), (DOSAGES - 2 * p) @ axes.T]
    v = g[seen, seen] + variances["residual"] * np.eye(len(RECORDS))
    projection = dense_reml(Y[seen], x[seen], [v], [1])[2]
    fixed = np.linalg.lstsq(x[seen], Y[seen] - v @ projection @ Y[seen])[0]
    values = (x @ fixed + g[:, seen] @ projection @ Y[seen])[FITTED:]
    contrast = np.c_[np.full((len(NEW), FITTED), -1 / FITTED), np.eye(len(NEW))]
    shared, variance = contrast @ g[:, seen], (contrast @ g @ contrast.T).diagonal()
    error = variance - (shared @ projection @ shared.T).diagonal()

    found = predict(fit, NEW).predictions
    assert list(found.columns[:4]) == ["id", "predicted", "se", "reliability"]
    dense = np.c_[values, np.sqrt(error), 1 - error / variance]
    np.testing.assert_allclose(found[["predicted", "se", "reliability"]], dense, rtol=0, atol=1e-10)
    quick = predict(fit, NEW, se=False).predictions
    np.testing.assert_allclose(quick["predicted"], values, rtol=0, atol=1e-10)
    if kernel in ("additive", "weighted"):
        by_effects = DOSAGES[FITTED:] @ fit.marker_effects["effect"]
        assert np.ptp(by_effects - values) < 1e-10


def in_another_order_counting_other_alleles(folder):
    order, swapped = np.arange(MARKERS)[::-1], np.arange(MARKERS) % 3 == 0
    markers = MAP.assign(ref=np.where(swapped, MAP["alt"], MAP["ref"]))
    markers = markers.assign(alt=np.where(swapped, MAP["ref"], MAP["alt"]))
    dosages = np.where(swapped, 2 - DOSAGES[FITTED:], DOSAGES[FITTED:])
    return as_bed(folder / "new.bed", dosages[:, order], markers.iloc[order])


def by_position_alone(folder):
    return as_vcf(folder / "new.vcf", markers=MAP.assign(marker=".", chrom="chr01"))


def on_another_assembly(folder):
    return as_vcf(folder / "new.vcf", markers=MAP.assign(pos=MAP["pos"] + 1000))


def all_on_the_other_strand(folder):
    return as_bed(folder / "new.bed", DOSAGES[FITTED:], turned(MAP, np.ones(MARKERS, bool)))


def as_letters(folder):
    calls = np.char.add(*(np.where(DOSAGES[FITTED:] > k, *ALLELES.T[::-1]) for k in range(2)))
    return dosage_table(calls).assign(line=NEW["line"])


def as_two_panels(folder):
    return [as_vcf(folder / "some.vcf", DOSAGES[FITTED : FITTED + 4], NEW["line"][:4]), NEW[4:]]


def as_a_turned_table_with_more_markers(folder):
    return NEW.assign(extra=1.0).set_index("line").T.rename_axis("name").reset_index()


@pytest.mark.parametrize(
    "write",
    [
        in_another_order_counting_other_alleles,
        by_position_alone,
        on_another_assembly,
        all_on_the_other_strand,
        as_letters,
        as_two_panels,
        as_a_turned_table_with_more_markers,
    ],
)
def test_the_way_that_candidates_are_written_changes_nothing(write, model, expected, tmp_path):
    genotypes = write(tmp_path)
    pd.testing.assert_frame_equal(predict(model, genotypes).predictions, expected, atol=1e-10)
    quick = predict(model, genotypes, se=False).predictions
    pd.testing.assert_frame_equal(quick, expected[quick.columns], atol=1e-10)


def test_a_candidate_is_predicted_alone_as_it_is_among_others(model, tmp_path):
    gaps = np.random.default_rng(1).random((len(NEW), MARKERS)) < 0.2
    dosages = np.where(gaps, np.nan, DOSAGES[FITTED:])
    dosages[3] = dosages[3].clip(0, 1)  # alone, it could pass for an inbred coded 0 and 1
    letters = as_letters(tmp_path).mask(np.c_[np.zeros(len(NEW), bool), gaps])
    for table in (letters, dosage_table(dosages).assign(line=NEW["line"])):
        together = predict(model, table).predictions.drop(columns="rank")
        alone = predict(model, table[3:4]).predictions.drop(columns="rank")
        pd.testing.assert_frame_equal(alone, together[3:4].reset_index(drop=True), atol=1e-10)


def test_an_allele_that_is_declared_but_not_carried_changes_nothing(model, expected, tmp_path):
    """HapMap files often declare a wrong second allele, which only its carriers would correct."""
    third = np.array([min(set("ACGT") - set(pair)) for pair in ALLELES])
    own = DOSAGES[FITTED]
    markers = MAP.assign(ref=np.where(own == 2, third, MAP["ref"]))
    markers = markers.assign(alt=np.where(own == 0, third, MAP["alt"]))
    vcf = as_vcf(tmp_path / "one.vcf", own[None], ["a"], markers)
    for se in (True, False):
        found = predict(model, vcf, se=se).predictions
        assert found["predicted"][0] == pytest.approx(expected["predicted"][0], abs=1e-10)


def test_where_strands_are_mixed_a_t_markers_count_as_absent(model, tmp_path):
    mixed = as_vcf(tmp_path / "mixed.vcf", markers=turned(MAP, np.arange(MARKERS) % 2 == 0))
    clear = (ALLELES != ["A", "T"]).any(axis=1)
    found = predict(model, mixed).predictions
    without = as_vcf(tmp_path / "without.vcf", DOSAGES[FITTED:, clear], markers=MAP[clear])
    pd.testing.assert_frame_equal(found, predict(model, without).predictions)
    np.testing.assert_allclose(found["missing"], 0.2)


def test_missing_calls_are_counted_and_lower_the_reliability(model, expected):
    gapped = NEW.copy()
    gapped.iloc[:, 1:61], gapped.iloc[0, 1:], gapped.iloc[1, 70] = np.nan, np.nan, 0.25
    result = predict(model, gapped)
    found, whole = result.predictions, expected[1:]
    assert list(found["id"]) == list(whole["id"])
    assert "have no call" in result.record["warnings"][0]
    assert result.record["counts"]["calls imputed"] == 60 * len(found)
    assert found["reliability"].mean() < 0.8 * whole["reliability"].mean()
    as_if_known = gapped[1:].fillna(GENOTYPES[:FITTED].mean(numeric_only=True))
    assert (found["se"] > 1.05 * predict(model, as_if_known).predictions["se"]).all()
    quick = predict(model, gapped, se=False).predictions
    np.testing.assert_allclose(quick["predicted"], found["predicted"], atol=1e-10)


def test_linked_markers_are_imputed_from_the_models_lines_and_never_from_candidates(tmp_path):
    rng = np.random.default_rng(5)
    founders = 2.0 * rng.binomial(1, 0.5, (3, MARKERS))
    origin = rng.integers(3, size=(SIZE, 3)).repeat(MARKERS // 3, axis=1)
    dosages = np.take_along_axis(founders, origin, axis=0)
    records = RECORDS.assign(y=(dosages @ WEIGHTS + rng.normal(size=SIZE))[: len(RECORDS)])
    order = rng.permutation(MARKERS)  # a file without gaps need not be sorted
    ids = GENOTYPES["line"][:FITTED]
    vcf = as_vcf(tmp_path / "fitted.vcf", dosages[:FITTED, order], ids, MAP.iloc[order])
    fit = picnc_r.gblup(records, vcf, trait="y", **options())
    whole = dosage_table(dosages)[FITTED:]
    gapped = dosage_table(np.where(rng.random(dosages.shape) < 0.3, np.nan, dosages))[FITTED:]
    truth, found, by_mean = (
        predict(fit, table, impute=impute).predictions["predicted"]
        for table, impute in [(whole, None), (gapped, None), (gapped, "mean")]
    )
    assert np.std(found - truth) < np.std(by_mean - truth) / 2
    assert predict(fit, gapped[4:5]).predictions["predicted"][0] == pytest.approx(found[4])


@pytest.mark.parametrize("impute", ["neighbours", "mean"])
def test_lines_of_the_fit_get_the_fits_own_predictions(impute):
    gaps = np.random.default_rng(2).random(DOSAGES.shape) < 0.1
    genotypes = dosage_table(np.where(gaps, np.nan, DOSAGES))
    fit = picnc_r.gblup(RECORDS, genotypes, trait="y", dominance=True, impute=impute, **options())
    columns = ["predicted", "se", "reliability"]
    found = predict(fit, genotypes).predictions
    assert found["in_model"].all()
    np.testing.assert_allclose(found[columns], fit.predictions[columns], atol=1e-6)
    quick = predict(fit, genotypes, se=False).predictions
    np.testing.assert_allclose(quick["predicted"], found["predicted"], atol=1e-10)
    namesakes = predict(fit, NEW.assign(line=GENOTYPES["line"][: len(NEW)]))
    assert not namesakes.predictions["in_model"].any()
    assert "other genotypes" in namesakes.record["warnings"][0]


@pytest.mark.parametrize("kernel", ["additive", "gaussian"])
def test_crosses_of_a_trials_parents_are_predicted_as_the_fit_ranked_them(kernel):
    parents, records = hybrid_trial()
    settings = {"parents": ("mother", "father"), "dominance": True, "kernel": kernel, "pcs": 1}
    fit = picnc_r.met(records, parents, trait="y", **settings, **options())
    found = predict(fit, parents, crosses="all")
    columns = fit.crosses.columns
    pd.testing.assert_frame_equal(found.predictions[columns], fit.crosses, atol=1e-5)
    pd.testing.assert_frame_equal(found.combining_abilities, fit.combining_abilities, atol=1e-8)
    best = fit.crosses[:3]
    listed = predict(fit, parents[:1], pairs=best[["parent1", "parent2"]]).predictions
    pd.testing.assert_frame_equal(listed[columns], best, atol=1e-5)


@pytest.mark.parametrize("gxe", ["cs", "fa1"])
def test_a_line_effect_belongs_to_the_tested_and_only_adds_to_the_error_of_others(gxe):
    rng = np.random.default_rng(6)
    own = Y[:FITTED] + rng.normal(0, 1.5, FITTED)
    y = own[:, None] * [1, 0.6, 1.3, 0.9] + rng.normal(0, 0.5, (FITTED, 4))
    records = pd.DataFrame(y, GENOTYPES["line"][:FITTED].rename("id")).melt(ignore_index=False)
    settings = {"trait": "value", "env": "variable", "gxe": gxe, **options()}
    fit = picnc_r.met(records.reset_index(), GENOTYPES, **settings)
    ranked = fit.hybrids.set_index("id").loc[GENOTYPES["line"]]
    assert ranked["environments"].eq(0).sum() == len(NEW)
    columns = ["predicted", "se", "reliability"]
    found = predict(fit, GENOTYPES).predictions
    np.testing.assert_allclose(found[columns], ranked[columns], atol=1e-9)
    clones = GENOTYPES.assign(line="clone " + GENOTYPES["line"])
    new = predict(fit, clones).predictions
    np.testing.assert_allclose(new["predicted"][FITTED:], found["predicted"][FITTED:], atol=1e-9)
    assert (new["se"] > found["se"]).all()
    assert np.std(new["predicted"] - found["predicted"]) > 0.1
    quick = predict(fit, clones, se=False).predictions
    np.testing.assert_allclose(quick["predicted"], new["predicted"], atol=1e-9)


def test_a_table_that_counts_the_other_allele_is_refused_until_it_says_so(model, expected):
    reversed_ = dosage_table(2 - DOSAGES[FITTED:]).assign(line=NEW["line"])
    with pytest.raises(PicncError, match='counted_allele="ref"'):
        predict(model, reversed_[:1])
    found = predict(model, reversed_, counted_allele="ref").predictions
    pd.testing.assert_frame_equal(found, expected, atol=1e-10)


def test_markers_that_cannot_be_trusted_are_refused(model, expected, tmp_path):
    with pytest.raises(PicncError, match=r"only 60 of the model's 150 markers.*min_markers"):
        predict(model, NEW.iloc[:, :61])
    with pytest.raises(PicncError, match="do not both name their alleles"):
        predict(model, NEW.iloc[:, :61], min_markers=0.3)
    found = predict(model, NEW.iloc[:, :61], min_markers=0.3, counted_allele="alt")
    assert len(found.predictions) == len(NEW)
    renumbered = as_vcf(tmp_path / "a.vcf", markers=MAP.assign(marker=np.roll(MAP["marker"], 5)))
    with pytest.raises(PicncError, match="match_by"):
        predict(model, renumbered)
    found = predict(model, renumbered, match_by="position").predictions
    pd.testing.assert_frame_equal(found, expected)
    varies = DOSAGES[FITTED] > 0
    variants = as_vcf(tmp_path / "b.vcf", DOSAGES[[FITTED]][:, varies], ["a"], MAP[varies])
    with pytest.raises(PicncError, match="not missing at random"):
        predict(model, variants, min_markers=0.3)


def test_a_model_that_cannot_be_used_says_why(model, tmp_path):
    kinship = picnc_r.kinship(GENOTYPES, **options()).additive
    fit = picnc_r.gblup(RECORDS, kinship=kinship, trait="y", **options())
    with pytest.raises(PicncError, match="fitted without markers"):
        predict(fit, NEW)
    copy = shutil.copytree(model, tmp_path / "copy")
    np.save(copy / "calls.npy", np.load(copy / "calls.npy")[1:])
    with pytest.raises(PicncError, match="is damaged"):
        predict(copy, NEW)
    described = json.loads((copy / "model.json").read_text())
    (copy / "model.json").write_text(json.dumps({**described, "format_version": 99}))
    with pytest.raises(PicncError, match="newer format"):
        predict(copy, NEW)


def test_the_command_writes_what_the_function_returns(model, expected, tmp_path):
    words = ["--model", model, "--genotypes", as_vcf(tmp_path / "new.vcf"), "--out", tmp_path / "a"]
    assert execute(["predict", *map(str, words), "--quiet"]) == 0
    written = pd.read_csv(tmp_path / "a/predictions.tsv", sep="\t")
    pd.testing.assert_frame_equal(written, expected, check_dtype=False)
    assert "Higher is taken as better for y" in (tmp_path / "a/report.html").read_text()


@pytest.mark.parametrize("count", [1, len(NEW)])
def test_the_report_shows_each_candidate_without_loading_matplotlib(count, tmp_path):
    picnc_r.gblup(RECORDS, GENOTYPES[:FITTED], trait="y", out=tmp_path / "fit", **options())
    NEW[:count].to_csv(tmp_path / "new.csv", index=False)
    code = """import sys, picnc_r
result = picnc_r.predict("fit", "new.csv", out="out", quiet=True)
assert "matplotlib" not in sys.modules
print(result.sections[0].drawing().count("h0"))
print(len(result.figures["Best predicted candidates"].axes[0].collections[0].get_offsets()))"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert done.stdout.split() == [b"%d" % count] * 2, done.stderr
