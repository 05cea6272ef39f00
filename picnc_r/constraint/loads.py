"""Each sample's predicted load."""

import numpy as np
import pandas as pd

from picnc_r.io.vcf import Vcf


def sample_loads(vcf: Vcf, by_allele: pd.DataFrame, percentile: float) -> pd.DataFrame:
    """Scores summed over the ALT copies that each sample has, and over its minor-allele copies.

    A missing call counts as the panel's mean, so that a poorly typed sample does not look clean.
    """
    totals = np.zeros((4, len(vcf.samples)))
    for block, alleles, rows in vcf.blocks_with(by_allele.index.to_numpy()):
        picnc, ranks = by_allele.iloc[rows].to_numpy().T
        copies, called, _ = block.carriers(alleles)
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
