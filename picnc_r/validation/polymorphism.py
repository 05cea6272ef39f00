"""Each gene's nonsynonymous SNPs against its synonymous ones."""

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from picnc_r.io.lines import flags
from picnc_r.io.tables import table_blocks
from picnc_r.running import journal
from picnc_r.validation.scores import Scores

LEAST_MAF, LEAST_SYNONYMOUS = 0.01, 5  # the paper's filters for Pn and Ps


def polymorphism(scores: Scores) -> pd.DataFrame:
    """Pn/Ps and Pn/(Pn+Ps) of the genes with enough synonymous SNPs; no columns if none has."""
    table = pd.DataFrame(index=scores.genes.index)
    path = scores.beside("skipped.tsv")
    ps = pd.Series(0, table.index)
    for block in table_blocks(path, may_be_empty=True) if path else ():
        synonymous = flags(pc.equal(block.strings("reason"), "synonymous").combine_chunks())
        genes = block.strings("gene").filter(synonymous & ~(block.numbers("maf") < LEAST_MAF))
        ps += genes.to_pandas().value_counts().reindex(table.index, fill_value=0)
    if not ps.any():
        return table
    is_rare = scores.sites.get("maf", pd.Series(np.nan, scores.sites.index)) < LEAST_MAF
    pn, ps = np.bincount(scores.gene_of_site, ~is_rare), ps.where(ps >= LEAST_SYNONYMOUS)
    journal.count("genes with enough synonymous SNPs", ps.count())
    ratios = {"Pn/Ps": pn / ps, "Pn/(Pn+Ps)": pn / (pn + ps)}
    return table.assign(**ratios).dropna(axis=1, how="all")
