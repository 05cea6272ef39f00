import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from picnc_r import PicncError
from picnc_r.workflows.constraint.annotation import GenomeInputs, load_reference
from tests.variants import toy

SENSE = [codon for codon, residue in toy.CODE.items() if residue != "*"]


def random_gene(seed):
    """A sequence, its CDS pieces (1-based) and first phase; exons may be a single base."""
    rng = random.Random(seed)
    phase = rng.choice([0, 0, 1, 2])
    cds = "C" * phase + "ATG" + "".join(rng.choices(SENSE, k=rng.randint(2, 9))) + "TGA"
    cuts = [0, *sorted(rng.sample(range(1, len(cds)), rng.randint(0, 4))), len(cds)]
    sequence, pieces = "", []
    for start, end in itertools.pairwise(cuts):
        sequence += "".join(rng.choices("ACGT", k=rng.randint(1, 5)))
        pieces.append((len(sequence) + 1, len(sequence) + end - start, (phase - start) % 3))
        sequence += cds[start:end]
    return sequence + "CC", pieces, phase


def plain_translation(sequence, pieces, phase):
    places = [pos for start, end, _ in pieces for pos in range(start, end + 1)][phase:]
    found = set()
    for index, pos in enumerate(places):
        codon = [sequence[p - 1] for p in places[index - index % 3 :][:3]]
        for alt in "ACGT":
            changed = [alt if i == index % 3 else base for i, base in enumerate(codon)]
            before, after = toy.CODE["".join(codon)], toy.CODE["".join(changed)]
            kind = "start_lost" if index < 3 and phase == 0 else "missense"
            kind = "stop_gained" if after == "*" else "stop_lost" if before == "*" else kind
            if before != after:
                found.add((pos, alt, kind, index // 3 + 1, before, after))
    return found


@given(st.integers(0, 2**32))
def test_both_strands_equal_a_plain_translation(tmp_path_factory, seed):
    sequence, pieces, phase = random_gene(seed)
    expected, folder = plain_translation(sequence, pieces, phase), tmp_path_factory.mktemp("toy")
    rows = [("c1", "CDS", start, end, "+", p, "Parent=t") for start, end, p in pieces]
    assert toy.changes(toy.annotate(*toy.write(folder, sequence, rows))) == expected

    flip = len(sequence) + 1
    rows = [("c1", "CDS", flip - end, flip - start, "-", p, "Parent=t") for start, end, p in pieces]
    random.Random(seed).shuffle(rows)
    mirrored = toy.changes(toy.annotate(*toy.write(folder, toy.reverse_complement(sequence), rows)))
    assert {(flip - p, toy.reverse_complement(a), *rest) for p, a, *rest in mirrored} == expected


GTF = 'gene_id "g"; transcript_id "t";'
FORMS = {
    "gtf": [("c1", "CDS", 6, 14, "+", 0, GTF), ("c1", "stop_codon", 15, 17, "+", 0, GTF)],
    "stop outside, with no row": [("c1", "CDS", 6, 14, "+", 0, "Parent=t")],
    "stop inside, with a row": [*toy.GENE, ("c1", "stop_codon", 15, 17, "+", 0, "Parent=t1")],
    "no parent": [("c1", "CDS", 6, 17, "+", ".", "ID=t")],
    "repeated rows": toy.GENE * 2,
    "a shorter isoform": [
        *(("c1", "mRNA", 6, 17, "+", ".", f"ID={name};Parent=g") for name in ("t0", "t1")),
        ("c1", "CDS", 6, 11, "+", 0, "Parent=t0"),
        *toy.GENE,
    ],
    "gffread": [
        *(("c1", "mRNA", 6, 17, "+", ".", f"ID={name};geneID=g") for name in ("t0", "t1")),
        ("c1", "CDS", 9, 17, "+", 0, "Parent=t0"),
        *toy.GENE,
    ],
    "fasta tail": toy.gff_text(toy.GENE) + "##FASTA\n>c1\nACGT\n",
    "windows": "\ufeff##gff-version 3\r\n" + toy.gff_text(toy.GENE).replace("\n", "\r\n\r\n"),
    "alias": [("C1", *toy.GENE[0][1:])],
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_gene(form, tmp_path):
    expected = plain_translation(toy.SEQUENCE, [(6, 17, 0)], 0)
    assert toy.changes(toy.annotate(*toy.write(tmp_path, genes=FORMS[form]))) == expected


def test_a_listed_transcript_beats_the_longest(tmp_path):
    (tmp_path / "list.txt").write_text("t0\n")
    files = toy.write(tmp_path, genes=FORMS["a shorter isoform"])
    assert set(toy.annotate(*files, transcripts=tmp_path / "list.txt").variants["transcript"]) == {
        "t0"
    }


def test_genes_left_out_are_listed_with_their_alleles(tmp_path):
    sequences = {"c1": toy.SEQUENCE.lower(), "Mt": toy.SEQUENCE, "c2": "ATGNAATGGTAATGATAA"}
    genes = [
        *toy.GENE,
        ("Mt", "CDS", 6, 17, "+", 0, "Parent=organelle"),
        ("c2", "CDS", 1, 18, "+", 0, "Parent=stops"),
        ("c2", "CDS", 1, 12, "+", 0, "Parent=masked"),
    ]
    records = [("c1", 9, "A", "C"), ("Mt", 9, "A", "C"), ("c2", 5, "A", "C"), ("c2", 4, "A", "C")]
    result = toy.annotate(*toy.write(tmp_path, sequences, genes, records))
    assert list(result.variants["chrom"]) == ["c1"]
    reasons = ["organelle_gene", "untranslatable_codon", "broken_gene_model", "unknown_base"]
    assert list(result.skipped["reason"]) == reasons
    assert result.genes.set_index("gene").at["stops", "problem"] == "inner_stop"
    with pytest.raises(PicncError, match="gene_without_utrs"):
        toy.annotate(*toy.write(tmp_path), require_utrs=True)


def test_a_lone_inner_stop_reads_as_x(tmp_path):
    result = toy.annotate(*toy.write(tmp_path, genes=[("c1", "CDS", 6, 26, "+", 0, "Parent=t")]))
    assert set(result.variants["aa_pos"]) == {1, 2, 3, 5, 6, 7}
    assert list(result.genes["problem"]) == ["inner_stop"]


@pytest.mark.parametrize("minus", [False, True])
@pytest.mark.parametrize(("exons", "expected"), [([], "AD"), ([(6, 17), (21, 30)], "D")])
def test_a_lost_stop_reads_on_along_the_transcript(minus, exons, expected, tmp_path):
    sequence, flip = toy.SEQUENCE, len(toy.SEQUENCE) + 1
    parts = [("CDS", 6, 17), *(("exon", *exon) for exon in exons)]
    if minus:
        sequence, parts = (
            toy.reverse_complement(sequence),
            [(k, flip - e, flip - s) for k, s, e in parts],
        )
    rows = [("c1", *part, "+-"[minus], 0, "Parent=t") for part in parts]
    coding = load_reference(GenomeInputs(*toy.write(tmp_path, sequence, rows)[:2]), None).coding
    assert (coding.proteins([0]), coding.read_through(0)) == (["MKW"], expected)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"genes": [("other", *toy.GENE[0][1:])]}, r"'other'.*'c1'"),
        ({"genes": [("c1", "CDS", 6, 170, "+", 0, "Parent=t")]}, "different assemblies"),
        ({"genes": [("c1", "CDS", 6, 26, "+", 0, f"Parent=t{i}") for i in range(5)]}, "translate"),
        ({"genes": [("c1", "exon", 6, 17, "+", 0, "Parent=t")]}, "no CDS rows"),
        ({"genes": "c1 . CDS 6 17 . + 0 Parent=t\n"}, "fewer than 9 fields"),
        ({"sequence": "MKWLEF"}, "not a base"),
    ],
)
def test_files_that_do_not_fit(inputs, message, tmp_path):
    with pytest.raises(PicncError, match=message):
        toy.annotate(*toy.write(tmp_path, **inputs))
