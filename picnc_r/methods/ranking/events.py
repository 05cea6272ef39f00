"""Tables of scored alleles: a row for each event, a row for each gene, and targets for editing."""

import numpy as np
import pandas as pd

from picnc_r.methods.effects.score import HARMFUL
from picnc_r.methods.genome.linkage import JOINT_PHASES
from picnc_r.methods.genome.variants import CodingVariants

_FEWEST_FOR_A_FREQUENCY = 5  # samples


def same_events(variants: CodingVariants) -> pd.DataFrame:
    """Each `row` that repeats the event of another, its `lead`, and the `reason`.

    That is `joint_change` for alleles that always make one change together, and `duplicate` for
    another spelling of an allele. The spelling with most carriers leads. A `same_change` is another
    allele that differs only outside the gene: it is an event of its own, but counts once in a load.
    """
    rows = variants.table.reindex(
        columns=["hgvs_c", "hgvs_p", "phase", "alt_frequency", "pos", "ref"]
    )
    rows = rows.assign(gene=variants.mutations.gene, allele=variants.allele, row=rows.index)
    joint = rows[rows["phase"].isin(JOINT_PHASES)]
    leads = joint.rename(columns={"allele": "by", "row": "lead"})
    pairs = joint.merge(variants.covered).merge(leads, on=["gene", "by"], suffixes=("", "_lead"))
    # The lead's carriers all have the other allele, so at one frequency they are the same ones.
    pairs = pairs.query("hgvs_p == hgvs_p_lead or alt_frequency == alt_frequency_lead")
    pairs = pairs[~pairs["lead"].isin(pairs["row"])].drop_duplicates("row")
    again = rows[rows.duplicated(["gene", "hgvs_c"], keep=False)]
    again = again.sort_values(["alt_frequency", "pos", "ref"], ascending=[False, True, True])
    again = again.assign(lead=again.groupby(["gene", "hgvs_c"])["row"].transform("first"))
    spelled = again.groupby([again["lead"], variants.extent[again.index]])["row"].transform("first")
    parts = (
        again.assign(lead=spelled, reason="duplicate").query("row != lead"),
        pairs.assign(reason="joint_change"),
        again.assign(reason="same_change").query("row != lead"),
    )
    return pd.concat(parts)[["row", "lead", "reason"]].drop_duplicates("row")


def known_frequency(table: pd.DataFrame, samples: int) -> pd.Series:
    """Of ALT. In a VCF of very few samples it says nothing of which allele is the common one."""
    frequency = table.reindex(columns=["alt_frequency"])["alt_frequency"]
    return frequency * np.nan if 0 < samples < _FEWEST_FOR_A_FREQUENCY else frequency


def derived_harm(table: pd.DataFrame, frequency: pd.Series) -> pd.DataFrame:
    """Whether `alt`, or else `ref`, is a harmful derived allele, and whether that is a sure `lof`.

    Where nothing says which is derived, ALT is, unless it is the commoner allele and no sure loss.
    """
    known = table.reindex(columns=["derived", "ref_harm", "lof"])
    is_likely = (known["lof"] == "high") | ~(frequency > 0.5)
    is_derived = (known["derived"] == "alt") | (known["derived"].isna() & is_likely)
    alt, ref = is_derived & (table["picnc"] >= HARMFUL), known["ref_harm"] >= HARMFUL
    return pd.DataFrame({"alt": alt, "ref": ref, "lof": (alt | ref) & is_sure_loss(table)})


def is_sure_loss(table: pd.DataFrame) -> pd.Series:
    """The paper's protocol gives no `lof`, so there the class decides."""
    if "lof" in table:
        return table["lof"] == "high"
    return table["consequence"].isin(["stop_gained", "start_lost"])


def with_companions(rows: pd.DataFrame) -> pd.Series:
    """`hgvs_c`, and the other alleles without which it would not give `hgvs_p`."""
    if "phase" not in rows:
        return rows["hgvs_c"]
    joint = rows["hgvs_c"] + " with " + rows["linked_to"]
    return joint.where(rows["phase"].isin(JOINT_PHASES), rows["hgvs_c"])


def gene_scores(ranked: pd.DataFrame, counted: pd.DataFrame) -> pd.DataFrame:
    """A row for each gene, in the order of its best variant.

    Parameters
    ----------
    ranked : scored variants, highest `harm` first.
    counted : what `derived_harm` gives for them.
    """
    counted = counted.loc[ranked.index]
    rows = ranked.assign(
        harmful=counted["alt"],
        lof=counted["alt"] & counted["lof"],
        harmful_in_reference=counted["ref"],
    )
    genes = rows.groupby("gene", sort=False)
    best = rows.drop_duplicates("gene").set_index("gene").assign(hgvs_c=with_companions)
    best = best[["gene_name", "transcript", "chrom", "pos", "consequence", "hgvs_c", "hgvs_p"]]
    summary = genes["harm"].agg(highest="max", mean="mean", variants="size")
    counts = genes[["harmful", "lof", "harmful_in_reference"]].sum()
    of_reference = genes[list({"ref_harm"} & set(rows))].max().add_prefix("highest_")
    return pd.concat([best, summary, counts, of_reference], axis=1).reset_index()


# A base editor makes C to T or A to G; on the other strand these read G to A and T to C.
_EDITS = pd.DataFrame(
    {"editor": ["CBE", "CBE", "ABE", "ABE"], "strand": ["+", "-", "+", "-"]},
    index=["C>T", "G>A", "A>G", "T>C"],
)
_SHOWN = ["chrom", "pos", "ref", "alt", "id", "gene", "consequence", "picnc", "percentile", "maf"]
_SHOWN += ["gene_name", "hgvs_c", "hgvs_p", "alt_frequency", "derived", "ref_harm", "harm"]


def edit_targets(
    ranked: pd.DataFrame, frequency: pd.Series, percentile: float, restore: bool
) -> pd.DataFrame:
    """Harmful alleles that a base editor can undo or, unless `restore`, top changes it can make.

    An edit never installs the rarer allele, nor one that the relatives show to be derived.
    """
    is_top = ranked["percentile"] >= percentile
    to_ref, to_alt = is_top & restore, is_top & (not restore)
    if restore:
        known = ranked.reindex(columns=["derived", "phase"])
        # One edit would not undo a change that several alleles make together.
        is_alone = ~known["phase"].isin(JOINT_PHASES)
        frequency, is_ref = frequency[ranked.index], ranked["harmful_allele"] == "ref"
        to_ref &= is_alone & (known["derived"] != "ref") & ~(frequency > 0.5)
        to_alt = is_top & is_alone & is_ref & (ranked["harm"] >= HARMFUL) & ~(frequency < 0.5)
    edits = ranked[to_ref | to_alt].filter(_SHOWN)
    ref, alt = _without_spare_bases(edits["ref"], edits["alt"])
    edits = edits.assign(edit=(ref + ">" + alt).where(to_alt, alt + ">" + ref))
    return edits.join(_EDITS, on="edit", how="inner").reset_index(drop=True)


def _without_spare_bases(ref: pd.Series, alt: pd.Series) -> tuple[pd.Series, pd.Series]:
    """A SNV that shares its record with a longer allele is written with bases that stay."""
    ref, alt = ref.copy(), alt.copy()
    for row in ref.index[(ref.str.len() > 1) & (ref.str.len() == alt.str.len())]:
        changed = [pair for pair in zip(ref[row], alt[row], strict=True) if pair[0] != pair[1]]
        ref[row], alt[row] = map("".join, zip(*changed, strict=True))
    return ref, alt
