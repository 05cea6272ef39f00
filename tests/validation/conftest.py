import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def world():
    """Simulated scores of 600 genes of very unequal length, and those genes."""
    rng = np.random.default_rng(1)
    length = rng.lognormal(7, 0.8, 600).round()
    genes = pd.DataFrame({"gene": [f"g{i:03}" for i in range(600)], "cds_length": length})
    genes = genes.assign(gene_name=[f"Y{i}W" for i in range(600)], constraint=rng.random(600))
    gene = np.repeat(np.arange(600), 1 + rng.poisson(length / 150))
    picnc = (genes["constraint"].to_numpy()[gene] + rng.random(len(gene))) / 2
    tree_size = rng.choice([0.0, 8.0], len(gene), p=[0.2, 0.8])
    sites = genes.loc[gene, ["gene", "gene_name"]].reset_index(drop=True)
    sites = sites.assign(
        chrom=[f"chr{g // 200 + 1}" for g in gene],
        pos=10 * np.arange(1, len(gene) + 1),
        aa_pos=sites.groupby("gene").cumcount() + 1,
        ref="A",
        alt="C",
        picnc=picnc,
        maf=(1 + rng.binomial(4, 1 - picnc)) / 10,
        sift=np.where(gene < 400, (1 - picnc + rng.normal(0, 0.3, len(gene))).clip(0, 1), np.nan),
        tree_size=tree_size,
        conserved=((tree_size > 0) & (rng.random(len(gene)) < picnc / 2)).astype(int),
    )
    return sites, genes
