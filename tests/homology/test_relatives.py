"""The search, with the real DIAMOND."""

import gzip
import os

import pandas as pd
import pytest

import picnc_r
from picnc_r import PicncError
from picnc_r.io.fasta import read_proteome
from picnc_r.methods.homology import search
from picnc_r.workflows.constraint.annotation import GenomeInputs, load_reference
from tests.checkout import flags
from tests.support import picnc


def quick(simulation, relatives, **options):
    files = {name: simulation.files[name] for name in ("genome", "genes", "vcf")}
    return picnc_r.score(**files, relatives=relatives, quiet=True, **options)


def fasta(proteins):
    return "".join(f">p{number}\n{protein}\n" for number, protein in enumerate(proteins))


@pytest.fixture(scope="module")
def plain(simulation):
    return quick(simulation, simulation.relatives)


@pytest.fixture
def own(simulated):
    coding = load_reference(GenomeInputs(simulated["genome"], simulated["genes"]), None).coding
    return coding.proteins(coding.usable.nonzero()[0])


def test_proteomes_as_people_save_them_give_the_same_ranks(simulation, plain, tmp_path):
    for number, file in enumerate(sorted(simulation.relatives.iterdir())):
        proteins = [p.decode() for p in read_proteome(file)]
        text = fasta(f"{p[:50].lower()}\r\n{p[50:]}{'*.'[number % 2]}\r" for p in proteins)
        (tmp_path / f"GCF_{number}").mkdir()
        (tmp_path / f"GCF_{number}/protein.faa.gz").write_bytes(gzip.compress(text.encode()))
    (tmp_path / "README.md").write_text("Downloaded proteomes")
    pd.testing.assert_frame_equal(quick(simulation, tmp_path).scores, plain.scores)


def test_a_copy_of_the_own_species_changes_nothing(simulation, plain, own, tmp_path):
    (tmp_path / "own.fa").write_text(fasta([*own, *(protein[:70] for protein in own)]))
    result = quick(simulation, [simulation.relatives, tmp_path / "own.fa"])
    pd.testing.assert_frame_equal(result.scores, plain.scores)
    assert any("own species" in note and "own.fa" in note for note in result.record["notes"])
    with pytest.raises(PicncError, match="only this genome's own species"):
        quick(simulation, tmp_path / "own.fa")


def test_a_mixed_database_with_the_own_species_and_isoforms(simulation, plain, own, tmp_path):
    others = [p.decode() for file in simulation.relatives.iterdir() for p in read_proteome(file)]
    (tmp_path / "mixed.fa").write_text(fasta([*own, *others, *(p[:-9] for p in others)]))
    both = quick(simulation, tmp_path / "mixed.fa").scores.merge(plain.scores, on="id")
    assert both["picnc_x"].corr(both["picnc_y"], method="spearman") > 0.99
    assert (both["homologs_x"] == both["homologs_y"]).mean() > 0.8


def test_only_needed_proteins_are_searched_once_and_shards_change_nothing(
    simulation, plain, tmp_path, monkeypatch
):
    monkeypatch.setenv("PICNC_CACHE", str(tmp_path))
    monkeypatch.setattr(search, "_RESIDUES_A_SHARD", 8000)

    def searched(result):
        return [int(n.split()[1]) for n in result.record["notes"] if n.startswith("Searching")]

    part = quick(simulation, simulation.relatives, chromosomes="chr2")
    assert searched(part) == [part.scores["gene"].nunique()]
    next(tmp_path.glob("relatives/*/??/*")).write_bytes(b"damaged")
    whole = quick(simulation, simulation.relatives, threads=1)
    assert searched(whole) == [whole.scores["gene"].nunique() - searched(part)[0] + 1]
    pd.testing.assert_frame_equal(whole.scores, plain.scores)
    assert len(part.scores.merge(whole.scores, on=["id", "picnc"])) == len(part.scores)
    assert searched(quick(simulation, simulation.relatives)) == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (">cds\nATGGCCAAGTTGACCAGTGCCNNTTAA\n", "holds nucleotide sequences"),
        ("", "holds no sequence"),
        ("<html>Not found</html>\n", "not FASTA"),
        (">p\nMKT 12 AY\n", "'p' holds '1'"),
    ],
)
def test_what_is_not_a_proteome_is_named(text, message, simulation, tmp_path):
    with pytest.raises(PicncError, match="holds no protein FASTA"):
        quick(simulation, tmp_path)
    (tmp_path / "bad.fa").write_text(text)
    with pytest.raises(PicncError, match=f"bad.fa.*{message}"):
        quick(simulation, [simulation.relatives, tmp_path])


def test_without_diamond_the_remedy_is_given(simulation, tmp_path):
    files = {name: simulation.files[name] for name in ("genome", "genes", "vcf")}
    words = flags({**files, "relatives": simulation.relatives, "out": tmp_path / "out"})
    done = picnc("score", *words, env={**os.environ, "PATH": ""})
    assert done.returncode == 2 and "apt-get install diamond-aligner" in done.stderr


def test_annotate_shows_the_same_counts(simulation, plain):
    files = (simulation.files[name] for name in ("genome", "genes", "vcf"))
    found = picnc_r.annotate(*files, relatives=simulation.relatives, embedder="none", quiet=True)
    columns = ["id", "homologs", "same_as_ref", "same_as_alt"]
    assert len(found.variants.merge(plain.scores, on=columns)) == len(plain.scores)
