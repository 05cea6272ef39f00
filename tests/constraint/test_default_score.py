"""The default protocol, on a simulated genome with a planted constraint."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import picnc_r
from picnc_r import PicncError
from picnc_r.methods.forest.design import DESIGNS, choose_engine
from picnc_r.methods.proteins.loading import NoEmbedder
from tests.variants import toy

SMALL = {"sites": 4000, "trees": 20, "node_size": 20, "embedder": "none", "engine": "fast"}


@pytest.fixture(scope="module")
def files(simulated):
    return {name: simulated[name] for name in ("genome", "genes", "vcf")} | {"quiet": True}


@pytest.fixture(scope="module")
def default(files, simulation, tmp_path_factory):
    folder = tmp_path_factory.mktemp("default")
    known = {"relatives": simulation.relatives, "sift": simulation.files["sift"]}
    return picnc_r.run(**files, **known, **SMALL, out=folder), folder, known


@pytest.fixture(scope="module")
def every_change(files, simulation):
    given = {**files, "vcf": None, "all_sites": True, "chromosomes": "chr1"}
    result = picnc_r.score(**given, relatives=simulation.relatives)
    scores = result.scores
    return scores.query("splice_risk.isna()")


def recovery(scores, simulation):
    both = scores.query("consequence == 'missense'").merge(simulation.effects, on=["chrom", "pos"])
    planted = "constraint_y" if "constraint" in scores else "constraint"
    return both["picnc"].corr(both[planted], method="spearman")


def test_each_route_recovers_the_planted_constraint(default, files, simulation):
    quick = picnc_r.score(**files, relatives=simulation.relatives)
    assert "constraint" not in quick.scores and quick.record["details"]["embedder"] == "none"
    observed = picnc_r.run(**files, conservation=simulation.files["conservation"], **SMALL)
    nothing = picnc_r.score(**files, embedder="none")
    assert "sequence alone" in nothing.record["warnings"][0]
    # The quick route can know nothing of the planted constraint where no relative aligns.
    # That constraint ignores the new residue, so a site counts by the mean of its substitutions.
    every = picnc_r.score(**{**files, "vcf": None}, all_sites=True, relatives=simulation.relatives)
    by_site = every.scores.query("consequence == 'missense'").groupby(["gene", "aa_pos"])["picnc"]
    aligned = quick.scores.query("homologs > 0").drop(columns="picnc")
    aligned = aligned.join(by_site.mean(), on=["gene", "aa_pos"])
    for scores in (default[0].scores, aligned, observed.scores):
        assert recovery(scores, simulation) > max(0.6, recovery(nothing.scores, simulation))
    each_change = recovery(quick.scores.query("homologs > 0"), simulation)
    assert each_change > recovery(nothing.scores, simulation)
    for result in (default[0], quick, observed):
        assert result.scores["picnc"].between(0, 1).all()
        assert result.evidence["share"].sum() == pytest.approx(1)


def test_forests_learn_from_relatives_and_carry_the_unaligned_sites(default, simulation):
    result, folder, _ = default
    assert result.accuracy["auc"].iloc[-1] > 0.8
    alone = result.scores.query("homologs == 0")
    assert recovery(alone, simulation) > 0.4
    assert f"{len(alone)} have no aligned relative" in result.summary
    assert f"{len(alone)} variants (" in (folder / "report.html").read_text()


def test_a_saved_model_scores_as_the_run_did_and_says_that_it_is_simulated(default, files):
    result, folder, known = default
    again = picnc_r.score(folder / "model", **files, **known)
    pd.testing.assert_frame_equal(again.scores, result.scores)
    assert "trained on simulated data" in again.summary
    assert "trained on simulated data" in again.record["warnings"][0]
    with pytest.raises(PicncError, match='trained with `embedder="none"`'):
        picnc_r.score(folder, **files, embedder="esm2")


def test_simulated_forests_have_no_say_in_another_genome(default, tmp_path):
    genome, genes, vcf = toy.write(tmp_path)
    with_model = picnc_r.score(default[1], genome, genes, vcf, quiet=True)
    without = picnc_r.score(None, genome, genes, vcf, embedder="none", quiet=True)
    assert list(with_model.scores["picnc"]) == list(without.scores["picnc"])


def test_forests_no_better_than_chance_say_so_and_have_no_say(files, simulated, tmp_path):
    rng = np.random.default_rng(0)
    for file in simulated["conservation"].iterdir():
        np.savetxt(tmp_path / file.name, rng.permutation(np.loadtxt(file)), "%.3g")
    trained = picnc_r.train(**files, conservation=tmp_path, **SMALL)
    trained.save(tmp_path / "trained")
    scored = picnc_r.score(tmp_path / "trained", **files)
    assert all("no better than chance" in result.summary for result in (trained, scored))
    assert scored.evidence.set_index("source").at["forests", "share"] == 0


def test_neither_frequency_nor_base_change_enters_the_score(
    every_change, files, simulation, tmp_path
):
    same_change = every_change.groupby(["gene", "aa_pos", "alt_aa"])["picnc"]
    assert same_change.size().max() > 1 and same_change.nunique().max() == 1
    by_base = every_change.query("consequence == 'missense'").groupby(["pos", "gene"])
    assert (by_base["picnc"].nunique() == by_base["alt_aa"].nunique()).mean() > 0.95
    (tmp_path / "common.vcf").write_text(files["vcf"].read_text().replace("0/0", "1/1"))
    for vcf in (files["vcf"], tmp_path / "common.vcf"):
        given = {**files, "vcf": vcf, "chromosomes": "chr1"}
        scores = picnc_r.score(**given, relatives=simulation.relatives).scores
        scores = scores.query("splice_risk.isna()")
        assert len(scores.merge(every_change, on=["pos", "alt", "picnc"])) == len(scores)


def test_the_engine_follows_from_the_size_of_the_job():
    def chosen(engine="auto", **options):
        return choose_engine(
            engine, NoEmbedder(), replace(DESIGNS[options.get("protocol", "default")], **options)
        ).name

    assert [chosen(trees=10), chosen(trees=5000), chosen("r", trees=5000)] == [
        "ranger",
        "fast",
        "ranger",
    ]
    assert chosen(protocol="paper", trees=5000) == "ranger"


def test_the_papers_protocol_ranks_by_the_forests_alone(finished):
    scores = finished[0].scores
    assert scores["picnc"].equals(scores["constraint"])


def test_training_needs_labels(files):
    with pytest.raises(PicncError, match=r"Give `relatives` .*`conservation`"):
        picnc_r.run(**files)
    with pytest.raises(TypeError, match="genome"):
        picnc_r.score(vcf=files["vcf"])


def test_the_papers_protocol_counts_harmful_stops_and_lost_starts_as_losses(finished):
    result, _ = finished
    scores = result.scores.query("picnc >= 0.5 and alt_frequency <= 0.5")
    losses = scores["consequence"].isin(["stop_gained", "start_lost"]).sum()
    assert result.gene_scores["lof"].sum() == losses > 0
    assert result.load[["lof_homozygous", "lof_heterozygous"]].to_numpy().sum() >= losses
