"""The search, with the real DIAMOND."""

import gzip
import os
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pytest

import picnc_r
from picnc_r import PicncError, PicncWarning
from picnc_r.io.proteomes import read_proteins
from picnc_r.methods.effects.score import Scorer
from picnc_r.methods.homology import search
from picnc_r.methods.homology.relatives import Relatives
from picnc_r.methods.proteins.amino_acids import AMINO_ACIDS, GAP
from picnc_r.methods.proteins.esm2 import Esm2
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
        proteins = [p.decode() for _, p in read_proteins(file)]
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
    others = [p.decode() for file in simulation.relatives.iterdir() for _, p in read_proteins(file)]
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

    def genes(result):
        return pd.concat([result.scores, result.set_apart])["gene"].nunique()

    part = quick(simulation, simulation.relatives, chromosomes="chr2")
    assert searched(part) == [genes(part)]
    empty, damaged, *_ = tmp_path.glob("relatives/*/??/*")
    empty.write_bytes(b"")
    damaged.write_bytes(b"damaged")  # found out, and searched again, only when it is read
    whole = quick(simulation, simulation.relatives, threads=1)
    assert searched(whole) == [genes(whole) - searched(part)[0] + 1]
    pd.testing.assert_frame_equal(whole.scores, plain.scores)
    assert len(part.scores.merge(whole.scores, on=["id", "picnc"])) == len(part.scores)
    assert searched(quick(simulation, simulation.relatives)) == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (">cds\nATGGCCAAGTTGACCAGTGCCNNTTAA\n", "nucleotide sequences"),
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


# --- Small made-up families, searched through the library.


def family(seed=0, length=320):
    """A protein, and a function that gives a copy in which a share of the residues is redrawn."""
    rng = np.random.default_rng(seed)
    protein = rng.choice(list(AMINO_ACIDS), length)

    def diverged(share):
        redrawn = rng.choice(list(AMINO_ACIDS), length)
        return "".join(np.where(rng.random(length) < share, redrawn, protein))

    return "".join(protein), diverged


def homologs(paths, protein, own=()):
    relatives = Relatives.open(paths, own or [protein])
    relatives.search([protein])
    return relatives.alignment(protein).distance[1:]


def test_links_archives_and_any_ending_are_read_and_the_rest_is_named(tmp_path):
    protein, diverged = family()
    (given := tmp_path / "given").mkdir()
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/a.fa").write_text(first := fasta(["GTGG", diverged(0.2)]))
    (given / "linked").symlink_to(tmp_path / "elsewhere")
    (given / "loop").symlink_to(given)
    (given / "b.prot").write_text(fasta([diverged(0.2)]))
    (given / "a again.faa.gz").write_bytes(gzip.compress(first.lower().encode()))
    (given / "notes.txt").write_text("Downloaded")
    with zipfile.ZipFile(given / "c.zip", "w") as archive:
        archive.writestr("data/GCF_1/protein.faa", fasta([diverged(0.2)]))
        archive.writestr("data/GCF_1/cds.fna", fasta(["ACGT" * 9]))
    (tmp_path / "d.faa").write_text(fasta([diverged(0.2)]))
    with tarfile.open(given / "d.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "d.faa", "./d.faa")
    (tmp_path / "p.fa").write_text(fasta([protein]))
    result = picnc_r.scan(tmp_path / "p.fa", given, quiet=True)
    assert result.scores["homologs"].max() == 4
    read = str(result.record["read"])
    for words in ("notes.txt", "not FASTA", "cds.fna", "nucleotide", "the same sequences"):
        assert words in read

    (given / "e.fna").write_text(fasta(["ACGT" * 9]))
    with pytest.warns(PicncWarning, match=r"no proteins in .*e\.fna"):
        Relatives.open([given])
    (given / "cut.zip").write_bytes((given / "c.zip").read_bytes()[:90])
    with pytest.raises(PicncError, match=r"cut\.zip cannot be unpacked"):
        Relatives.open([given])


def test_relatives_that_share_the_only_gene_are_no_copies_of_the_own_species(tmp_path):
    protein, _ = family()
    for number in range(4):
        (tmp_path / f"{number}.fa").write_text(fasta([protein, family(number + 1)[0]]))
    assert list(homologs([tmp_path], protein)) == [0] * 4


def test_distant_homologs_are_found_behind_a_crowd_of_near_copies(tmp_path):
    protein, diverged = family()
    (tmp_path / "strains.fa").write_text(fasta(diverged(0.03) for _ in range(1100)))
    (tmp_path / "distant.fa").write_text(fasta(diverged(0.3) for _ in range(10)))
    assert (homologs([tmp_path], protein) > 0.15).sum() == 10


def test_the_large_model_brings_a_search_that_finds_more_and_is_cached_apart(tmp_path):
    protein, diverged = family()
    (tmp_path / "distant.fa").write_text(fasta(diverged(0.65) for _ in range(30)))
    quick = len(homologs([tmp_path], protein))
    large = Esm2("unused", "", layers=33, width=1280, device="cpu", numbers="float32")
    relatives = Scorer(Relatives.open([tmp_path]), embedder=large).relatives
    relatives.search([protein])
    assert len(relatives.alignment(protein).distance[1:]) > quick + 5
    assert len(homologs([tmp_path], protein)) == quick


@pytest.mark.parametrize("name", ["proteins.dmnd", "parts.json"])
def test_a_damaged_index_is_built_again(name, tmp_path, monkeypatch):
    monkeypatch.setenv("PICNC_CACHE", str(tmp_path / "cache"))
    protein, diverged = family()
    (tmp_path / "a.fa").write_text(fasta([diverged(0.2)]))
    Relatives.open([tmp_path / "a.fa"])
    (file,) = tmp_path.glob(f"cache/relatives/*/index/{name}")
    file.write_bytes(bytes(file.stat().st_size))
    assert len(homologs([tmp_path / "a.fa"], protein)) == 1
    assert not list(tmp_path.glob("cache/work/*"))


def test_a_ready_alignment_serves_the_protein_that_holds_its_first_row(tmp_path):
    protein, diverged = family()
    rows = [protein[100:200], *(diverged(0.9)[100:200] for _ in range(5))]  # too far for a search
    (tmp_path / "domain.a3m").write_text("#100\t1\n" + fasta(rows) + "\0")
    relatives, other = Relatives.open([tmp_path]), family(1)[0]
    aligned = (relatives.alignment(protein).residues[1:] < GAP).sum(axis=0)
    assert list(aligned) == [0] * 100 + [5] * 100 + [0] * 120
    assert relatives.unused_alignments([other]) == ["domain"]
    (tmp_path / "domain.a3m").write_text(fasta([*rows, protein]))
    with pytest.raises(PicncError, match=r"domain\.a3m is not one alignment.*'p6'"):
        Relatives.open([tmp_path])
