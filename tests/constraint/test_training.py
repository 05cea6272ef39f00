import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from xopen import xopen

import picnc_r
from picnc_r import PicncError
from picnc_r.methods.genome.conservation import Conservation, Cutoffs, SiteClass
from picnc_r.methods.genome.training_sites import make_folds


def read_rates(options):
    return {file.stem: np.loadtxt(file) for file in sorted(options["conservation"].iterdir())}


def write_rates(rates, folder):
    folder.mkdir()
    for name, values in rates.items():
        np.savetxt(folder / f"{name}.rates.gz", values, "%.3g", "\t")
    return folder


def test_the_planted_signal_is_found_and_the_table_follows_from_the_scores(finished):
    accuracy, held_out = finished[0].accuracy.set_index("fold"), finished[0].held_out
    assert list(accuracy.index) == ["chr1", "chr2", "chr3", "chr4", "all"]
    assert accuracy.at["all", "n"] == 4000
    assert accuracy.at["all", "auc"] > 0.85
    for column, other in (("auc", "unaligned"), ("auc_aligned", "variable")):
        sites = held_out[held_out["class"].isin(["conserved", other])]
        theirs = roc_auc_score(sites["class"] == "conserved", sites["picnc"])
        assert accuracy.at["all", column] == pytest.approx(theirs, abs=1e-4)
    labelled = held_out[held_out["class"] != "variable"]
    right = (labelled["picnc"] > 0.5) == (labelled["class"] == "conserved")
    by_cell = right.groupby([labelled["chrom"], labelled["class"]]).mean()
    assert accuracy.at["all", "accuracy"] == pytest.approx(by_cell.mean())


def test_training_sites_are_monomorphic_nonsynonymous_and_rightly_labelled(finished, options):
    result, rates = finished[0], read_rates(options)
    held_out = result.held_out
    assert held_out.merge(pd.concat([result.scores, result.skipped]), on=["chrom", "pos"]).empty
    assert not held_out.duplicated(["chrom", "pos"]).any()
    n, rs = np.array([rates[site.chrom][site.pos - 1] for site in held_out.itertuples()]).T
    np.testing.assert_array_equal(held_out["class"] == "unaligned", n == 0)
    np.testing.assert_array_equal(held_out["class"] == "conserved", (n > 5) & (rs > 0.95 * n))


@pytest.mark.parametrize("engine", ["fast", "r"])
def test_no_variant_is_scored_by_a_forest_that_saw_its_chromosome(engine, options, tmp_path):
    """Swap the classes on chr2: every score may change, except chr2's."""
    rates = read_rates(options)
    n, rs = rates["chr2"].T
    conserved, unaligned = (n > 5) & (rs > 0.95 * n), n == 0
    rates["chr2"][conserved], rates["chr2"][unaligned] = 0, 9
    changes = [{}, {"conservation": write_rates(rates, tmp_path / "swapped")}]
    small = {**options, "engine": engine, "tree_sites": 1000}
    before, after = (picnc_r.run(**{**small, **change}).scores for change in changes)
    both = before.merge(after, on=["chrom", "pos", "alt"])
    same, on_chr2 = both["picnc_x"] == both["picnc_y"], both["chrom"] == "chr2"
    assert same[on_chr2].all()
    assert same[~on_chr2].mean() < 0.2
    assert (before["left_out"] == before["chrom"]).all()


def test_shuffled_labels_give_chance(options, tmp_path):
    rng = np.random.default_rng(0)
    shuffled = {name: rng.permutation(values) for name, values in read_rates(options).items()}
    folder = write_rates(shuffled, tmp_path / "shuffled")
    overall = picnc_r.train(**{**options, "conservation": folder, "sites": 10_000}).accuracy.iloc[
        -1
    ]
    assert overall[["accuracy", "auc", "auc_aligned"]].tolist() == pytest.approx(
        [0.5] * 3, abs=0.03
    )


def test_threads_change_nothing_and_the_seed_does(finished, options):
    pd.testing.assert_frame_equal(picnc_r.run(**options, threads=3).scores, finished[0].scores)
    assert not picnc_r.run(**options, seed=2).scores.equals(finished[0].scores)


@pytest.mark.parametrize("form", ["bigwig", "bed", "by base", "aliases"])
def test_every_form_of_conservation_gives_the_same_model(form, finished, options, tmp_path):
    rates = read_rates(options)
    table = pd.concat(
        pd.DataFrame({"chrom": name, "pos": np.arange(len(v)) + 1, "N": v[:, 0], "RS": v[:, 1]})
        for name, v in rates.items()
    ).query("N > 0")
    bed = table.assign(start=table["pos"] - 1)[["chrom", "start", "pos", "N", "RS"]]
    source = table
    if form == "bigwig":
        pybigtools = pytest.importorskip("pybigtools")
        source = [tmp_path / "n.bw", tmp_path / "rs.bw"]
        for path, column in zip(source, ("N", "RS"), strict=True):
            rows = bed[["chrom", "start", "pos", column]].itertuples(index=False, name=None)
            pybigtools.open(str(path), "w").write({k: len(v) for k, v in rates.items()}, rows)
        with pytest.raises(PicncError, match="N comes first"):
            picnc_r.train(**{**options, "conservation": source[::-1]})
    elif form == "bed":
        source = tmp_path / "c.bed.gz"
        source.write_bytes(gzip.compress(bed.to_csv(sep="\t", header=False, index=False).encode()))
    elif form == "aliases":
        source = write_rates({f"Chr0{k[3:]}": v for k, v in rates.items()}, tmp_path / "aliases")
    accuracy = picnc_r.train(**{**options, "conservation": source}).accuracy
    pd.testing.assert_frame_equal(accuracy, finished[0].accuracy)


def test_bad_conservation(options, tmp_path):
    rates = read_rates(options)
    cases = {
        "lines, but its sequence has": {**rates, "chr2": rates["chr2"][:-1]},
        r"no conserved site .* in the fold chr2; N runs from 0 to 1": {
            **rates,
            "chr2": rates["chr2"] * 0,
        },
        "at least 2 sequences": {"chr1": rates["chr1"]},
    }
    for number, (message, broken) in enumerate(cases.items()):
        with pytest.raises(PicncError, match=message):
            picnc_r.train(
                **{**options, "conservation": write_rates(broken, tmp_path / str(number))}
            )


def test_cutoffs_are_strict_in_single_precision():
    scores = np.float32([[20, 19], [20, 19.1], [0.15, 0.15], [0, 0], [np.nan, np.nan], [3.4, 3.23]])
    classes = Conservation(scores, Cutoffs(0.15, 0.95)).classes(slice(None))
    names = ["VARIABLE", "CONSERVED", "SHALLOW", "UNALIGNED", "UNKNOWN", "VARIABLE"]
    assert [SiteClass(kind).name for kind in classes] == names


def test_scaffolds_join_a_chromosomes_fold_and_stratum():
    folds = make_folds(["s1", "a", "b", "empty", "s2"], np.array([2, 900, 1000, 0, 1]), None)
    assert folds.names == ["a+2 more", "b"]
    assert list(folds.fold) == [0, 0, 1, -1, 0]
    assert list(folds.stratum[[0, 1, 2, 4]]) == [1, 1, 2, 1]
    draft = make_folds([f"s{i}" for i in range(500)], np.full(500, 7), None)
    assert list(np.bincount(draft.fold)) == [50] * 10


def test_the_ladders_error_allows_for_overlapping_training_sets(options):
    result = picnc_r.train(**options, ladder=True)
    of_four_folds = result.accuracy["accuracy"][:4].std() * (1 / 4 + 1 / 3) ** 0.5
    assert result.ladder["accuracy_se"].iloc[-1] == pytest.approx(of_four_folds)


def test_tuning_ladder_and_importance(options, tmp_path):
    asked = {"tune": True, "ladder": True, "importance": True, "trees": 120, "tree_sites": 500}
    result = picnc_r.train(**{**options, **asked}, out=tmp_path / "out")
    tuning = result.tuning
    assert len(tuning) == 5 * 4 * 2
    chosen = tuning[tuning["chosen"]]
    assert list(chosen["accuracy"]) == list(tuning.groupby("fold", sort=False)["accuracy"].max())
    assert list(chosen["trees"]) == list(map(len, result.model.forests))
    assert list(result.ladder["columns"]) == [3, 9]
    assert result.ladder["auc"].is_monotonic_increasing
    assert result.importance["feature"][0] == "sift_score"
    assert result.group_importance["importance"].sum() == pytest.approx(
        result.importance["importance"].sum()
    )


def test_feature_groups_can_be_left_out(options):
    model = picnc_r.train(**options, without=["sift", "transposons"]).model
    assert list(model.features) == ["mutation_type", "gc", "kmer"]


@pytest.mark.parametrize("negatives", ["unconserved", "variable"])
def test_training_on_variable_sites(negatives, options):
    result = picnc_r.train(**options, negatives=negatives)
    assert result.accuracy["n"].iloc[-1] == len(result.held_out) == 4000
    assert ("unaligned" in set(result.held_out["class"])) == (negatives == "unconserved")


@settings(max_examples=2, phases=[Phase.generate])
@given(st.randoms(use_true_random=True))
def test_order_and_other_content_change_no_score(finished, options, tmp_path_factory, random):
    folder, changed = tmp_path_factory.mktemp("shuffled"), {}
    for name in ("genes", "vcf"):
        with xopen(options[name]) as file:
            lines = list(file)
        rows = [line for line in lines if not line.startswith("#")]
        changed[name] = folder / options[name].name.removesuffix(".gz")
        header = [line for line in lines if line.startswith("#")]
        changed[name].write_text("".join(header + random.sample(rows, len(rows))))
    with xopen(options["genome"]) as file:
        changed["genome"] = folder / "genome.fa"
        changed["genome"].write_text(file.read() + ">unplaced\nACGTACGT\n")
    scores = (
        result.scores.sort_values(["chrom", "pos", "alt", "gene"], ignore_index=True)
        for result in (picnc_r.run(**{**options, **changed}), finished[0])
    )
    pd.testing.assert_series_equal(*(table["picnc"] for table in scores))
