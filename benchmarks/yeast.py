"""The yeast data set, as the benchmarks of the main job use it."""

from tests.checkout import DATA

FOLDER = DATA / "variants" / "yeast_s288c"
FILES = {
    "genome": FOLDER / "genome.fa.gz",
    "genes": FOLDER / "genes.gff3.gz",
    "vcf": FOLDER / "snps.vcf.gz",
}
ABSENT = "the reference data ../shared/data/variants/yeast_s288c is absent"
