"""What a breeder can do with the ranks: edit the top variants, and compare the samples' loads."""

import numpy as np
import pandas as pd

from picnc_r.io.vcf import Vcf

# A base editor makes C to T or A to G; on the other strand these read G to A and T to C.
_EDITS = pd.DataFrame(
    {"editor": ["CBE", "CBE", "ABE", "ABE"], "strand": ["+", "-", "+", "-"]},
    index=["C>T", "G>A", "A>G", "T>C"],
)
_SHOWN = ["chrom", "pos", "ref", "alt", "id", "gene", "consequence", "picnc", "percentile"]


def edit_targets(scores: pd.DataFrame, percentile: float, restore: bool) -> pd.DataFrame:
    """Top variants that a base editor can turn back to REF or, unless `restore`, can make."""
    top = scores[scores["percentile"] >= percentile]
    before, after = (top["alt"], top["ref"]) if restore else (top["ref"], top["alt"])
    edits = top[[*_SHOWN, *top.columns.intersection(["maf"])]].assign(edit=before + ">" + after)
    return edits.join(_EDITS, on="edit", how="inner").reset_index(drop=True)


def sample_loads(vcf: Vcf, by_allele: pd.DataFrame, percentile: float) -> pd.DataFrame:
    """Scores summed over the ALT copies that each sample has, and over its minor-allele copies.

    A missing call counts as the panel's mean, so that a poorly typed sample does not look clean.
    """
    totals = np.zeros((4, len(vcf.samples)))
    for block, alleles, rows in vcf.blocks_with(by_allele.index.to_numpy()):
        picnc, ranks = by_allele.iloc[rows].to_numpy().T
        copies, called = block.genotypes(alleles)
        ploidy = called.max(axis=1, keepdims=True)
        frequency = copies.sum(axis=1, keepdims=True) / called.sum(axis=1, keepdims=True).clip(1)
        alt = copies + np.where(called == 0, ploidy * frequency, 0)
        minor = np.where(frequency > 0.5, np.where(called == 0, ploidy, called) - alt, alt)
        totals += [
            picnc @ alt,
            picnc @ minor,
            (ranks >= percentile) @ minor,
            (called > 0).sum(axis=0),
        ]
    loads = pd.DataFrame(totals.T, columns=["load", "minor_load", "top_minor_copies", "called"])
    loads.insert(0, "sample", vcf.samples)
    return loads.assign(called=loads["called"] / len(by_allele))
