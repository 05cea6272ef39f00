"""Forms that the GFF3 (1.26) and VCF (4.5) specifications allow, or forbid."""

import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import picnc_r
from picnc_r import PicncError
from picnc_r.io.genotypes.reading import read_genotypes
from picnc_r.io.scored_vcf import write_scored_vcf
from picnc_r.io.vcf import Vcf
from tests.variants import toy

# Two genes, M M W * and M K *
TWO_GENES = "CCCCC" + "ATGATGTGGTAA" + "CC" + "ATGAAATGA" + "CCCCC"


def row(kind, start, end, attributes, chrom="c1"):
    return chrom, kind, start, end, "+", 0, attributes


def lengths(folder, rows, sequence=TWO_GENES):
    genes = toy.annotate(*toy.write(folder, sequence, rows)).genes
    return dict(genes.loc[genes["excluded"].isna(), ["gene", "cds_length"]].to_numpy())


MRNA = row("mRNA", 1, 30, "ID=t;Parent=g")
GENE_MODELS = {
    "two starts in one mRNA": (
        [MRNA, row("CDS", 9, 17, "ID=b;Parent=t"), row("CDS", 6, 17, "ID=a;Parent=t")],
        {"g": 12},
    ),
    "two starts, spliced": (
        [
            MRNA,
            *(row("CDS", *span, "ID=b;Parent=t") for span in [(9, 11), (15, 17)]),
            *(row("CDS", *span, "ID=a;Parent=t") for span in [(6, 11), (15, 17)]),
        ],
        {"g": 9},
    ),
    "an ID for each row, and a row twice": (
        [MRNA, *(row("CDS", a, a + 5, f"ID=c{k};Parent=t") for k, a in enumerate([6, 12, 12]))],
        {"g": 12},
    ),
    "polycistronic": (
        [
            row("mRNA", 1, 30, "ID=t;Parent=g,h"),
            row("CDS", 6, 17, "Parent=t;Derives_from=g"),
            row("CDS", 20, 28, "Parent=t;Derives_from=h"),
        ],
        {"g": 12, "h": 9},
    ),
    "genes of an operon": (
        [
            *(row("gene", 1, 30, f"ID={gene};Parent=operon") for gene in "gh"),
            row("CDS", 6, 17, "Parent=g"),
            row("CDS", 20, 28, "Parent=h"),
        ],
        {"g": 12, "h": 9},
    ),
    "trans-spliced": (
        [row("mRNA", 1, 30, "ID=t;Parent=g,leader"), row("CDS", 6, 17, "Parent=t")],
        {"g": 12},
    ),
    "accessions and escapes": (
        [
            row("SO:0000234", 1, 30, "ID=t;Parent=g%2C1"),
            row("SO:0000316", 6, 17, "Parent=t", "c%31"),
        ],
        {"g,1": 12},
    ),
    "across the origin of a circle": (
        [
            row("region", 1, 33, "ID=c1;Is_circular=true"),
            row("CDS", 6, 17, "ID=g"),
            row("CDS", 20, 40, "ID=wrapping"),
        ],
        {"g": 12},
    ),
}


@pytest.mark.parametrize("form", GENE_MODELS)
def test_gene_models(form, tmp_path):
    rows, expected = GENE_MODELS[form]
    assert lengths(tmp_path, rows) == expected


def test_an_organelle_that_only_its_region_row_names(tmp_path):
    rows = [
        row("CDS", 6, 17, "ID=g"),
        row("region", 1, 33, "ID=r;genome=mitochondrion", "NC_037304.1"),
        row("CDS", 6, 17, "ID=cox", "NC_037304.1"),
    ]
    assert lengths(tmp_path, rows, {"c1": TWO_GENES, "NC_037304.1": TWO_GENES}) == {"g": 12}


def vcf(folder, calls, layout="GT", info=".", samples="xyz", alt="C"):
    text = toy.vcf_text([("c1", 9, "A", alt, info, *calls)], samples).replace("GT:DP", layout)
    (folder / "calls.vcf").write_text(text)
    return folder / "calls.vcf"


def test_a_leading_phase_mark_and_a_haploid_beside_a_half_call(tmp_path):
    (block,) = read_genotypes([vcf(tmp_path, ["|0|1", "1", "|1|."])]).blocks
    np.testing.assert_array_equal(block.dosages, [[1, 2, np.nan]])


ALLELES = st.sampled_from("012.")
PAIRS = st.lists(ALLELES, min_size=2, max_size=2)


@given(
    st.lists(PAIRS, min_size=3, max_size=3)
    | st.lists(st.lists(ALLELES, min_size=1, max_size=3), min_size=3, max_size=3),
    st.sampled_from("/|"),
)
def test_calls_equal_a_plain_count(tmp_path_factory, calls, mark):
    path = vcf(tmp_path_factory.mktemp("calls"), map(mark.join, calls), alt="C,G")
    found = next(Vcf(path).blocks()).genotypes(np.arange(2))
    assert found.copies.tolist() == [[call.count(allele) for call in calls] for allele in "12"]
    assert found.called[0].tolist() == [len(call) - call.count(".") for call in calls]
    assert found.has_gap[0].tolist() == ["." in call for call in calls]


def test_lines_without_genotypes_take_their_frequency_from_info(tmp_path):
    path = vcf(tmp_path, ["0.1", "1.9", "0"], "DS", "AF=0.3")
    assert list(toy.annotate(*toy.write(tmp_path)[:2], path).variants["maf"]) == [0.3]
    with pytest.raises(PicncError, match="no GT field"):
        picnc_r.kinship(path, engine="fast", quiet=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"calls": ["0/0", "0/2", "1/1"]}, "one genotype of its alleles"),
        ({"calls": ["0.0", "1.0", "0.0"]}, "one genotype of its alleles"),
        ({"layout": "DP:GT"}, "GT first"),
        ({"samples": "xyx"}, "samples more than once: 'x'"),
    ],
)
def test_calls_that_would_be_miscounted_are_refused(change, message, tmp_path):
    path = vcf(tmp_path, **{"calls": ["0/0", "0/1", "1/1"], **change})
    with pytest.raises(PicncError, match=message):
        toy.annotate(*toy.write(tmp_path)[:2], path)


def test_header_fields_in_any_order_and_a_record_commented_out(tmp_path):
    path = vcf(tmp_path, [], info="CSQ=C|t1|K/Q|deleterious(0.02)", samples="")
    described = '##INFO=<Description="Format: Allele|Feature|Amino_acids|SIFT",ID=CSQ>\n#CHROM'
    path.write_text(path.read_text().replace("#CHROM", described).replace("\nc1", "\n#c1\t3\nc1"))
    assert list(toy.annotate(*toy.write(tmp_path)[:2], path).variants["sift"]) == [0.02]
    write_scored_vcf(
        Vcf(path),
        pd.DataFrame({"picnc": [0.5], "gene": "a;b", "consequence": "missense"}),
        tmp_path / "scored.gz",
    )
    *_, titles, record = gzip.decompress((tmp_path / "scored.gz").read_bytes()).splitlines()
    assert titles.startswith(b"#CHROM") and b";PICNC=0.5;PICNC_GENE=a%3Bb;" in record


def test_a_record_fails_filter_unless_it_passed_or_was_never_filtered(tmp_path):
    verdicts = ["PASS", ".", "PASS;GENOTYPED", "LowQual", "q10;s50", "PASS;q10"]
    lines = [f"1\t{at + 1}\t.\tA\tC\t.\t{verdict}\t.\n" for at, verdict in enumerate(verdicts)]
    path = tmp_path / "a.vcf"
    path.write_text("#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n" + "".join(lines))
    assert next(Vcf(path).blocks()).failed.tolist() == [False] * 3 + [True] * 3
