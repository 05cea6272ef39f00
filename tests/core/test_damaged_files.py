"""Whatever bytes a reader is given, it returns or raises our own error."""

import contextlib
import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from picnc_r import PicncError
from picnc_r.io.gene_models import read_gene_models
from picnc_r.io.gene_sets import read_go, read_obo, read_pathways
from picnc_r.io.genotypes.reading import read_genotypes
from picnc_r.io.gff import transposon_blocks
from picnc_r.io.kinship_matrix import read_kinship
from picnc_r.io.site_scores import conservation_rows, read_rates
from picnc_r.io.table_formats import read_table
from picnc_r.methods.genome.annotations import load_sift
from picnc_r.methods.proteins.amino_acids import AMINO_ACIDS
from picnc_r.workflows.breeding.marker_weights import read_weights
from picnc_r.workflows.constraint.annotation import GenomeInputs, load_reference
from tests.variants import toy
from tests.variants.toy import gff_text, vcf_text


def genotypes(path):
    return list(read_genotypes([path]).blocks)


def with_sift(path):
    return load_sift(path, toy_genes(path.parent))


@functools.cache
def toy_genes(folder):
    return load_reference(GenomeInputs(*toy.write(folder)[:2]), None).coding


GENE_ROWS = [
    ("c", "mRNA", 1, 30, "+", ".", "ID=t;Parent=g,h"),
    ("c", "CDS", 6, 17, "+", 0, "ID=a;Parent=t;Derives_from=g"),
    ("c", "CDS", 9, 17, "+", 0, "ID=b;Parent=t,u"),
]
SIFT_TABLE = (
    "CHROM POS ALT_ALLELE TRANSCRIPT_ID REF_AMINO ALT_AMINO SIFT_SCORE\nc1 9 C t1 K Q 0.04\n"
)
SIFT_BY_RESIDUE = f"transcript,aa_pos,ref_aa,{','.join(AMINO_ACIDS)}\nt1,2,K{',0.5' * 20}\n"
SIFT_VCF = "##INFO=<ID=SIFTINFO,Number=.>\n" + vcf_text(
    [("c1", 9, "A", "C", "SIFTINFO=C|t1|g|g|CDS|NONSYNONYMOUS|K/Q|2|0.04|3")]
)
HAPMAP = "rs#\talleles\tchrom\tpos\tstrand\tassembly#\tcenter\tprotLSID\tassayLSID\tpanel\tQCcode"
GAF = "DB\tP1\tG1\t\tGO:0000003\tREF\tIDA\t\tP\tname\tG1|G2\tprotein\ttaxon:1\t2003\tSGD\t\t\n"
FILES = {
    "t.csv": ('id,y\na,1.5\n"b",2\nc,NA\n', lambda path: read_table(path).numbers("y")),
    "c.rates": (
        "0\t0\n1.5\t-2\n3\t3\n",
        lambda path: read_rates(path, np.arange(3), np.zeros(3, bool)),
    ),
    "c.bed": ("c\t0\t2\t9\t9\nc\t2\t4\t9\t1\n", lambda path: list(conservation_rows(path))),
    "r.out": ("504 0 5 0 c 13 14 (9) + x LTR 2 7 (0) 1\n", lambda p: list(transposon_blocks(p))),
    "d.csv": ("id,m1,m2,m3\na,0,1,2\nb,2,NA,0\n", genotypes),
    "h.hmp.txt": (HAPMAP + "\ta\tb\nm\tA/C\t1\t5\t+\tv\tc\tNA\tNA\tp\tNA\tAA\tAC\n", genotypes),
    "g.vcf": (vcf_text([("c", 9, "A", "C,G", ".", "0/1", "2|2")], "xy"), genotypes),
    "o.obo": ("[Term]\nid: GO:0000003\nname: a\nnamespace: b\nis_a: GO:0008150 ! c\n", read_obo),
    "a.gaf": ("!gaf-version: 2.1\n" + GAF * 2, lambda path: read_go(path, ())),
    "k.csv": ("id,a,b\na,1,0.5\nb,0.5,1\n", read_kinship),
    "w.csv": ("chrom,pos,ref,alt,weight\nc,9,A,C,0.5\nc,12,T,G,2\n", lambda p: read_weights(p, ())),
    "g.gff3": (gff_text(GENE_ROWS), read_gene_models),
    "sift.tsv": (SIFT_TABLE, with_sift),
    "sift.csv": (SIFT_BY_RESIDUE, with_sift),
    "sift.vcf": (SIFT_VCF, with_sift),
    "p.gmt": ("P1\tfirst\tG1\tG2\nP2\tsecond\tG3\n", read_pathways),
}
JUNK = [b"", *(bytes([byte]) for byte in b'\t\n\r\0\xff-,;"#!:/ '), b"9" * 30, "é".encode()]


@pytest.mark.parametrize("name", FILES)
def test_the_undamaged_file_is_read(name, tmp_path):
    (text, read), path = FILES[name], tmp_path / name
    path.write_text(text)
    assert read(path) is not None


@pytest.mark.parametrize("name", FILES)
@settings(max_examples=120)
@given(
    edits=st.lists(
        st.tuples(st.integers(0, 200), st.integers(0, 9), st.sampled_from(JUNK)),
        min_size=1,
        max_size=3,
    )
)
def test_damage_never_gives_a_traceback(name, edits, tmp_path_factory):
    (text, read), path = FILES[name], tmp_path_factory.getbasetemp() / name
    data = text.encode()
    for place, cut, junk in edits:
        place %= len(data) + 1
        data = data[:place] + junk + data[place + cut :]
    path.write_bytes(data)
    with contextlib.suppress(PicncError):
        assert read(path) is not None
