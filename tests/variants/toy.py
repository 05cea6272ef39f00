"""Tiny made-up genomes, and a plain statement of translation to check against."""

import itertools

import picnc_r

CODE = dict(
    zip(
        map("".join, itertools.product("TCAG", repeat=3)),
        "FFLLSSSSYY**CC*WLLLLPPPPHHQQRRRRIIIMTTTTNNKKSSRRVVVVAAAADDEEGGGG",
        strict=True,
    )
)
VCF_HEADER = "##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO"
# M K W * on bases 6 to 17, then (after the stop) A D *
SEQUENCE = "CCCCC" + "ATGAAATGGTAA" + "GCTGATTGA" + "CCCCCCCCCC"
GENE = [("c1", "CDS", 6, 17, "+", 0, "Parent=t1")]


def reverse_complement(sequence):
    return sequence[::-1].translate(str.maketrans("ACGT", "TGCA"))


def gff_text(rows):
    line = "{}\t.\t{}\t{}\t{}\t.\t{}\t{}\t{}\n"
    return "".join(line.format(*row) for row in rows)


def vcf_text(records, samples=()):
    """Records are (chrom, pos, ref, alt), then optionally INFO and a call for each sample."""
    lines = [VCF_HEADER + "".join(f"\t{name}" for name in ("FORMAT", *samples) if samples)]
    for chrom, pos, ref, alt, *rest in records:
        info, *calls = rest or ["."]
        fields = [chrom, pos, ".", ref, alt, ".", ".", info, *(["GT:DP", *calls] if calls else [])]
        lines.append("\t".join(map(str, fields)))
    return "\n".join(lines) + "\n"


def every_snp(sequence, chrom="c1"):
    return [
        (chrom, pos + 1, ref, alt)
        for pos, ref in enumerate(sequence)
        for alt in "ACGT"
        if alt != ref
    ]


def write(folder, sequence=SEQUENCE, genes=GENE, records=None, samples=()):
    sequences = sequence if isinstance(sequence, dict) else {"c1": sequence}
    texts = {
        "genome.fa": "".join(f">{name} text\n{bases}\n" for name, bases in sequences.items()),
        "genes.gff3": genes if isinstance(genes, str) else gff_text(genes),
        "snps.vcf": vcf_text(records or every_snp(sequences["c1"]), samples),
    }
    for name, text in texts.items():
        (folder / name).write_text(text)
    return [folder / name for name in texts]


def annotate(*files, **options):
    return picnc_r.annotate(*files, embedder="none", quiet=True, **options)


def changes(result):
    columns = ["pos", "alt", "consequence", "aa_pos", "ref_aa", "alt_aa"]
    return set(result.variants[columns].itertuples(index=False, name=None))
