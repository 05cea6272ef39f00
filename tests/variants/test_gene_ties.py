"""Gene models whose IDs repeat or are missing, or whose phases are wrong."""

import pytest

from picnc_r import PicncError
from picnc_r.workflows.constraint.annotation import GenomeInputs, load_reference
from tests.variants import toy

# Each 30 bases hold a gene of two exons, at 3 to 9 and at 15 to 25.
UNIT = "CC" + "ATGAAAT" + "GTAAG" + "GGCACGCCTAA" + "CCCCC"
PROTEIN = "MKWHA"
GENOME = {"c1": 3 * UNIT, "c2": 3 * UNIT}


def gene(number, first, second=None, above=(), phases=(0, 2)):
    """The rows of one of the six genes: `above` holds a type and attributes for each holder."""
    chrom, at = f"c{number // 3 + 1}", 30 * (number % 3)
    return [
        *((chrom, kind, at + 3, at + 25, "+", ".", text) for kind, text in above),
        (chrom, "CDS", at + 3, at + 9, "+", phases[0], first),
        (chrom, "CDS", at + 15, at + 25, "+", phases[1], second or first),
    ]


def six(rows_of):
    return [row for number in range(6) for row in rows_of(number)]


def coding(folder, rows, genome=GENOME, **options):
    return load_reference(
        GenomeInputs(*toy.write(folder, genome, rows)[:2], **options), None
    ).coding


def proteins(found):
    used = found.genes.index[found.usable]
    return dict(zip(found.genes["gene"][used], found.proteins(used), strict=True))


TIES = {
    "an ID each, and a locus_tag": lambda n: gene(
        n, f"ID=a{n};locus_tag=g{n}", f"ID=b{n};locus_tag=g{n}"
    ),
    "a locus_tag alone": lambda n: gene(n, f"locus_tag=g{n}", above=[("gene", f"locus_tag=g{n}")]),
    "a protein_id": lambda n: gene(n, f"ID=a{n};protein_id=g{n}", f"ID=b{n};protein_id=g{n}"),
    "a gene_id alone": lambda n: gene(n, f'gene_id "g{n}";'),
    "a gene's name": lambda n: gene(n, f"gene=g{n}"),
    "a bare name": lambda n: gene(n, f"g{n}"),
    "Exonerate's order": lambda n: gene(n, ".", above=[("gene", f"gene_id g{n} ; sequence q")]),
    "an ID each, below an mRNA": lambda n: gene(
        n, f"ID=a{n}", f"ID=b{n}", [("gene", f"ID=g{n}"), ("mRNA", f"ID=t{n};Parent=g{n}")]
    ),
    "one transcript_id for all": lambda n: gene(
        n, f'gene_id "g{n}"; transcript_id "unknown_transcript_1"; protein_id "p{n}";'
    ),
    "one ID for all": lambda n: gene(n, f"ID=cds;locus_tag=g{n}"),
    "an ID each, around a second CDS": lambda n: [
        *gene(n, f"ID=a{n};Parent=g{n}", f"ID=b{n};Parent=g{n}"),
        *[("c1", "CDS", 17, 22, "+", 0, "ID=inner;Parent=g0")] * (n == 0),
    ],
    "one transcript ID in every gene": lambda n: gene(
        n, "Parent=t1", above=[("gene", f"ID=g{n}"), ("mRNA", f"ID=t1;Parent=g{n}")]
    ),
}


@pytest.mark.parametrize("form", TIES)
def test_what_ties_cds_rows(form, tmp_path):
    assert proteins(coding(tmp_path, six(TIES[form]))) == {f"g{n}": PROTEIN for n in range(6)}


def augustus(name, number):
    attributes = f'transcript_id "{name}.t1"; gene_id "{name}";'
    return gene(number, attributes, above=[("gene", name), ("transcript", f"{name}.t1")])


def braker(name, number):
    above = [("gene", f"ID={name}"), ("mRNA", f"ID={name}.t1;Parent={name}")]
    return gene(number, f"ID=cds;Parent={name}.t1", above=above)


@pytest.mark.parametrize("dialect", [augustus, braker, lambda name, n: gene(n, f"Parent={name}")])
def test_ids_that_repeat_on_each_sequence(dialect, tmp_path):
    found = coding(tmp_path, six(lambda n: dialect(f"g{n % 3}", n)))
    assert proteins(found) == {f"g{n}@{chrom}": PROTEIN for chrom in GENOME for n in range(3)}
    assert found.genes["transcript"].is_unique


@pytest.mark.parametrize("dialect", [augustus, braker])
def test_ids_that_repeat_along_a_sequence(dialect, tmp_path):
    (tmp_path / "list.txt").write_text("g.t1\n")
    found = coding(tmp_path, six(lambda n: dialect("g", n)), transcripts=tmp_path / "list.txt")
    assert proteins(found) == {f"g@{c}:{at}": PROTEIN for c in GENOME for at in (3, 33, 63)}


def test_segments_of_one_mrna_and_cds_rows_that_isoforms_share_stay_together(tmp_path):
    segments = [("c1", "mRNA", *span, "+", ".", "ID=t;Parent=g") for span in [(3, 9), (15, 25)]]
    rows = [("c1", "gene", 3, 25, "+", ".", "ID=g"), *segments, *gene(0, "Parent=t")]
    assert proteins(coding(tmp_path, rows)) == {"g": PROTEIN}
    rows = [
        *(("c1", "CDS", *span, "+", 0, "ID=both;Parent=t,u") for span in [(3, 8), (23, 25)]),
        ("c1", "CDS", 17, 19, "+", 0, "ID=own;Parent=t"),
    ]
    assert proteins(coding(tmp_path, rows)) == {"t": "MKH", "u": "MK"}


@pytest.mark.parametrize(
    ("rows_of", "message"),
    [
        (lambda n: gene(n, f"ID=p{n};Parent=t") + gene(n, f"ID=q{n};Parent=u"), "IDs repeat"),
        (lambda n: gene(n, "."), "nothing ties to a gene.*'c1:3'"),
        (lambda n: gene(n, f"ID=a{n}", f"ID=b{n}"), "nothing to tie them together"),
        (
            lambda n: gene(n, f"Parent=t{n // 3}{n % 2}") + gene(n, f"Parent=u{n // 3}"),
            "IDs repeat",
        ),
    ],
)
def test_rows_that_cannot_be_tied_are_refused_with_that_cause(rows_of, message, tmp_path):
    with pytest.raises(PicncError, match=message):
        coding(tmp_path, six(rows_of))


MRNA = ("c1", "mRNA", 1, 90, "+", ".", "ID=t;Parent=g")
SECOND_CDS = {
    "within an exon": [("c1", "CDS", 17, 22, "+", 0, "ID=b;Parent=t")],
    "within an intron": [("c1", "CDS", 11, 13, "+", 0, "ID=b;Parent=t")],
    "two, apart": [("c1", "CDS", at, at + 2, "+", 0, f"ID={at};Parent=t") for at in (4, 18)],
    "after it": [("c1", "CDS", 33, 38, "+", 0, "ID=b;Parent=t")],
    "after it, under one ID": [
        ("c1", "CDS", *span, "+", 0, "ID=a;Parent=t") for span in [(33, 38), (53, 55)]
    ],
}


@pytest.mark.parametrize("form", SECOND_CDS)
def test_the_longest_cds_of_an_mrna_counts(form, tmp_path):
    rows = [MRNA, *SECOND_CDS[form], *gene(0, "ID=a;Parent=t")]
    assert proteins(coding(tmp_path, rows)) == {"g": PROTEIN}


@pytest.mark.parametrize("minus", [False, True])
@pytest.mark.parametrize(
    ("cds", "after", "phase", "protein", "problem"),
    [
        ("ATGAAATGGCACTAA", "", 1, "MKWH", "wrong_phase"),
        ("ATGCCCCACCACTAA", "", 2, "MPHH", "wrong_phase"),  # open in the wrong frame too
        ("ATGCCCCACCAC", "TAA", 1, "MPHH", "wrong_phase"),
        ("CCTAACTAACCACTAA", "", 2, "LTNH", "partial_codon"),  # 1 and 2 swapped
        ("CCTAACTAACCACTAA", "", 1, "LTNH", "partial_codon"),
        ("ATGCCCCACCACCAC", "", 1, "CPTT", "partial_codon"),  # no whole frame contradicts it
    ],
)
def test_a_whole_reading_frame_overrules_the_phase(
    cds, after, phase, protein, problem, minus, tmp_path
):
    sequence, start = f"CCC{cds}{after}CCC", 4 + minus * len(after)
    genome = toy.reverse_complement(sequence) if minus else sequence
    row = ("c1", "CDS", start, start + len(cds) - 1, "+-"[minus], phase, "Parent=t")
    found = coding(tmp_path, [row], genome)
    assert (proteins(found), list(found.genes["problem"])) == ({"t": protein}, [problem])


def test_genes_that_translate_by_chance_on_a_foreign_sequence_are_left_out(tmp_path):
    genome = {"c1": UNIT, "c2": 3 * UNIT.replace("ATGAAA", "TAATAA") + UNIT}
    rows = [row for n in range(15) for row in gene(0, f"Parent=t{n}")]
    rows += [("c2", "CDS", at + 3, at + 8, "+", 0, f"Parent=x{at}") for at in range(0, 120, 30)]
    found = coding(tmp_path, rows, genome)
    assert set(found.genes["chrom"][found.usable]) == {"c1"}
    assert found.genes["problem"].iat[-1] == "sequence_does_not_translate"
