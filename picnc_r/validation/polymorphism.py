"""Each gene's nonsynonymous SNPs against its synonymous ones."""

import numpy as np
import pandas as pd

from picnc_r.io.tables import read_table
from picnc_r.running import journal
from picnc_r.validation.scores import Scores

LEAST_MAF, LEAST_SYNONYMOUS = 0.01, 5  # the paper's filters for Pn and Ps


def polymorphism(scores: Scores) -> pd.DataFrame:
    """Pn/Ps and Pn/(Pn+Ps) of the genes with enough synonymous SNPs; no columns if none has."""
    table = pd.DataFrame(index=scores.genes.index)
    path = scores.beside("skipped.tsv")
    if path is None or "synonymous" not in pd.read_csv(path, sep="\t", usecols=["reason"]).values:
        return table
    skipped = read_table(path)
    synonymous = (skipped.text("reason") == "synonymous") & ~(skipped.numbers("maf") < LEAST_MAF)
    ps = pd.Series(skipped.text("gene")[synonymous]).value_counts().reindex(table.index)
    is_rare = scores.sites.get("maf", pd.Series(np.nan, scores.sites.index)) < LEAST_MAF
    pn, ps = np.bincount(scores.gene_of_site, ~is_rare), ps.where(ps >= LEAST_SYNONYMOUS)
    journal.count("genes with enough synonymous SNPs", ps.count())
    return table.assign(**{"Pn/Ps": pn / ps, "Pn/(Pn+Ps)": pn / (pn + ps)}).dropna(
        axis=1, how="all"
    )
