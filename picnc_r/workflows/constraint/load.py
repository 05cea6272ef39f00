"""Who carries what: each variant's carriers, each sample's load, and its burden in each gene."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from picnc_r.io.vcf import Vcf, VcfBlock
from picnc_r.methods.genome.variants import CodingVariants
from picnc_r.workflows.constraint.harm import HARMFUL, is_loss_of_function

_FEWEST_FOR_A_FREQUENCY = 5  # samples
_CARRIERS_NAMED = 10
_COUNTS = ["load", "homozygous", "heterozygous", "lof_homozygous", "lof_heterozygous"]
_SUMS = ["alt_load", "minor_load", "top_minor_copies", "called"]


def known_frequency(table: pd.DataFrame, vcf: Vcf | None) -> pd.Series:
    """Of ALT. In a VCF of very few samples it says nothing of which allele is the common one."""
    is_known = vcf and not 0 < len(vcf.samples) < _FEWEST_FOR_A_FREQUENCY
    return table["alt_frequency"] if is_known else pd.Series(np.nan, table.index)


def derived_harm(table: pd.DataFrame, frequency: pd.Series) -> pd.DataFrame:
    """Whether `alt`, or else `ref`, is a harmful derived allele.

    Where the relatives do not say which is derived, ALT is, unless it is the commoner allele.
    """
    known = table.reindex(columns=["derived", "ref_harm"])
    is_derived = (known["derived"] == "alt") | (known["derived"].isna() & ~(frequency > 0.5))
    sides = {"alt": is_derived & (table["picnc"] >= HARMFUL), "ref": known["ref_harm"] >= HARMFUL}
    return pd.DataFrame(sides)


def count_carriers(
    vcf: Vcf,
    variants: CodingVariants,
    table: pd.DataFrame,
    counted: pd.DataFrame,
    best: pd.Index,
    percentile: float,
    between: tuple[int, int] | None,
) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
    """The columns of carriers, and the tables `load` and `burden`.

    `counted` is what `derived_harm` gives, and `best` has one row of each allele.
    """
    rows, covers = _rows_to_read(variants, table, counted, best, percentile)
    genes, gene = np.unique(rows["gene"], return_inverse=True)
    burden = np.zeros((len(genes), len(vcf.samples)), np.float32)
    totals, carriers = np.zeros((len(_COUNTS) + len(_SUMS), len(vcf.samples))), []
    read = partial(VcfBlock.carriers, in_longer=variants.snvs_alone)
    for some, (copies, called, has_gap) in vcf.whole_groups(rows["allele"].to_numpy(), gene, read):
        part = rows.iloc[some]
        named = _carriers(copies, vcf.samples)
        if between:
            share = copies[:, between] / called[:, between].clip(1)
            named["alt_in"] = pd.array(vcf.samples, "str").take(
                np.take(between, share.argmax(axis=1))
            )
        carriers.append(named.set_axis(part["row"]))
        own = (copies - covers[some][:, some] @ copies).clip(0)
        harmful, held = _harmful_copies(part, own, called)
        amounts = _amounts(held, called[harmful], has_gap[harmful])
        np.add.at(burden, gene[some][harmful], amounts[0])
        is_lof = part["is_lof"].to_numpy()[harmful]
        totals[: len(_COUNTS)] += np.r_[amounts.sum(axis=1), amounts[1:, is_lof].sum(axis=1)]
        once = part["is_best"].to_numpy()
        totals[len(_COUNTS) :] += _score_sums(part[once], own[once], called[once])
    load = pd.DataFrame(totals.T, columns=[*_COUNTS, *_SUMS]).round(dict.fromkeys(_COUNTS, 3))
    load.insert(0, "sample", vcf.samples)
    load["called"] /= len(best)
    is_scored = np.isin(genes, variants.mutations.gene)
    by_gene = pd.DataFrame(burden[is_scored].round(3), columns=vcf.samples)
    names = variants.mutations.coding.column("gene")[genes[is_scored]]
    by_gene.insert(0, "gene", pd.Series(names, dtype="str"), allow_duplicates=True)
    return pd.concat(carriers).drop(-1, errors="ignore"), {"load": load, "burden": by_gene}


def _rows_to_read(
    variants: CodingVariants,
    table: pd.DataFrame,
    counted: pd.DataFrame,
    best: pd.Index,
    percentile: float,
) -> tuple[pd.DataFrame, sparse.csr_array]:
    """In the VCF's order, the table's rows and the alleles that cover them, with `row` -1.

    The matrix has a 1 where a row's copies count in the column's row.
    """
    mutations, key = variants.mutations, ["gene", "allele"]
    rows = counted.assign(
        row=table.index,
        allele=variants.allele,
        gene=mutations.gene,
        codon=mutations.site // 3,
        is_lof=is_loss_of_function(table) | (counted["ref"] & (table["ref_aa"] == "*")),
        is_best=table.index.isin(best),
        is_top=table["percentile"] >= percentile,
        picnc=table["picnc"],
    )
    pairs = variants.covered.merge(rows[key]).drop_duplicates()
    covering = pairs[["gene", "by"]].set_axis(key, axis=1)
    flags = rows.select_dtypes(bool).columns
    blank = {str(name): False for name in flags} | {"row": -1, "codon": -1}
    rows = pd.concat([rows, covering.assign(**blank)]).drop_duplicates(key)
    rows = rows.sort_values(["allele", "gene"], ignore_index=True)
    known = pd.MultiIndex.from_frame(rows[key])
    ends = [known.get_indexer(pd.MultiIndex.from_frame(side)) for side in (pairs[key], covering)]
    ones = np.ones(len(pairs), np.int16)
    return rows, sparse.csr_array((ones, tuple(ends)), (len(rows), len(rows)))


def _carriers(copies: np.ndarray, samples: list[str]) -> pd.DataFrame:
    row, sample = np.nonzero(copies)
    count = np.bincount(row, minlength=len(copies))
    is_named = np.arange(len(row)) - (count.cumsum() - count)[row] < _CARRIERS_NAMED
    offsets = np.append(0, count.clip(max=_CARRIERS_NAMED).cumsum())
    lists = pa.ListArray.from_arrays(offsets, pa.array(samples).take(sample[is_named]))
    names = pd.Series(pc.binary_join(lists, ","), dtype="str")
    names = names.where(count <= _CARRIERS_NAMED, names + ",...").where(count > 0)
    return pd.DataFrame({"n_carriers": count, "carriers": names})


def _harmful_copies(
    rows: pd.DataFrame, own: np.ndarray, called: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that count, and each sample's copies of their harmful allele.

    A harmful REF counts once in its codon, on the chromosomes that have no change there.
    """
    codon, alts = rows["codon"].to_numpy(), np.flatnonzero(rows["alt"])
    refs = np.flatnonzero(rows["ref"])
    codons, first = np.unique(codon[refs], return_index=True)
    changed, beside = np.zeros((len(codons), own.shape[1]), np.int16), np.isin(codon, codons)
    np.add.at(changed, codons.searchsorted(codon[beside]), own[beside])
    refs = refs[first]
    return np.append(alts, refs), np.r_[own[alts], (called[refs] - changed).clip(0)]


def _amounts(held: np.ndarray, called: np.ndarray, has_gap: np.ndarray) -> np.ndarray:
    """Copies, being homozygous and being heterozygous, each as rows by samples.

    A missing call counts as the panel's mean, so that a poorly typed sample does not look clean.
    """
    is_fixed = (held > 0) & (held >= called) & ~has_gap
    amounts = np.array([held, is_fixed, (held > 0) & ~is_fixed], np.float32)
    typed = (called > 0).sum(axis=1, keepdims=True).clip(1)
    return np.where(called > 0, amounts, amounts.sum(axis=2, keepdims=True) / typed)


def _score_sums(rows: pd.DataFrame, copies: np.ndarray, called: np.ndarray) -> list[np.ndarray]:
    """Scores summed over each sample's ALT copies and over its minor-allele copies, and so on."""
    picnc, is_top = rows["picnc"].to_numpy(), rows["is_top"].to_numpy()
    ploidy = called.max(axis=1, keepdims=True)
    frequency = copies.sum(axis=1, keepdims=True) / called.sum(axis=1, keepdims=True).clip(1)
    alt = copies + np.where(called == 0, ploidy * frequency, 0)
    minor = np.where(frequency > 0.5, np.where(called == 0, ploidy, called) - alt, alt)
    return [picnc @ alt, picnc @ minor, is_top @ minor, (called > 0).sum(axis=0)]
