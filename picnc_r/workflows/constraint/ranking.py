"""Rank annotated variants: their scores, each sample's load, and targets for base editors."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from picnc_r.core import journal
from picnc_r.io.scored_vcf import write_scored_sites, write_scored_vcf
from picnc_r.io.vcf import Vcf
from picnc_r.methods.genome.conservation import Conservation
from picnc_r.methods.genome.variants import Mutations
from picnc_r.methods.homology.relatives import Relatives
from picnc_r.methods.proteins.embedder import Embedder
from picnc_r.runtime.results import Result
from picnc_r.workflows.constraint.annotation import Annotation, annotate_changes
from picnc_r.workflows.constraint.evidence import Evidence, sources_of
from picnc_r.workflows.constraint.figures import annotation_sections, score_sections
from picnc_r.workflows.constraint.harm import harm, missense_log_odds, shipped_weights, vote_shares
from picnc_r.workflows.constraint.model import Model

# --- Score annotated variants from the evidence that is present, and rank them.

_LEADING = ["chrom", "pos", "ref", "alt", "id", "gene", "transcript", "consequence"]


@dataclass(frozen=True)
class Scorer:
    embedder: Embedder
    model: Model | None
    relatives: Relatives | None
    conservation: Conservation | None

    @property
    def is_paper(self) -> bool:
        return self.model is not None and self.model.protocol == "paper"

    def evidence(self, changes: Annotation) -> list[Evidence]:
        sources = sources_of(self.embedder, self.model, self.relatives, self.conservation)
        return [part for source in sources for part in source.evidence(changes)]

    def score(self, changes: Annotation) -> tuple[pd.DataFrame, pd.DataFrame]:
        """`picnc` and the sources' own columns; and how much each source counted."""
        evidence, weights = self.evidence(changes), shipped_weights()
        columns = pd.DataFrame({k: v for part in evidence for k, v in part.columns.items()})
        if self.is_paper:
            rests_on = {"source": ["forests"], "variants": len(columns), "share": 1.0}
            return columns.assign(picnc=columns["constraint"]), pd.DataFrame(rests_on)

        def probe(others: Mutations) -> np.ndarray:
            probes = annotate_changes(changes.reference, self.embedder, others, None, "probes")
            return missense_log_odds(self.evidence(probes), weights)

        picnc = harm(changes.mutations, missense_log_odds(evidence, weights), probe)
        shares = vote_shares(evidence, weights)
        rests_on = {
            "source": [part.name for part in evidence],
            "variants": np.count_nonzero(shares, axis=1),
            "share": shares.mean(axis=1),
        }
        by_share = pd.DataFrame(rests_on).sort_values("share", ascending=False, ignore_index=True)
        return columns.reindex(range(len(picnc))).assign(picnc=picnc), by_share


def rank(scorer: Scorer, annotation: Annotation, vcf: Vcf | None, shortlist: float) -> Result:
    columns, rests_on = scorer.score(annotation)
    picnc = columns["picnc"]
    named = {name: columns[name] for name in columns.columns}
    table = annotation.table.assign(**named, percentile=100 * picnc.rank(pct=True))
    order = annotation.file_order[
        np.argsort(-picnc.to_numpy()[annotation.file_order], kind="stable")
    ]
    first = [*_LEADING, "picnc", "percentile"]
    scores = table[[*first, *table.columns.drop(first)]].take(order).reset_index(drop=True)

    variants = annotation.variants
    tables = {"scores": scores, "edits": edit_targets(scores, shortlist, restore=bool(variants))}
    if vcf and variants:
        by_allele = table.groupby(variants.alleles["allele"])[["picnc", "percentile"]].max()
        write_vcf = partial(write_scored_vcf, vcf, by_allele["picnc"])
        if vcf.samples:
            tables["load"] = sample_loads(vcf, by_allele, shortlist)
    else:
        write_vcf = partial(write_scored_sites, table, annotation.file_order)
    tables["evidence"] = rests_on
    return Result(
        _summary(scores, scorer.model),
        {**tables, **annotation.side_tables()},
        score_sections(tables, shortlist, scorer.is_paper)
        + annotation_sections(scores, variants.reasons if variants else None),
        {"scores.vcf.gz": write_vcf, "features": annotation.write_protein_features},
    )


def _summary(scores: pd.DataFrame, model: Model | None) -> str:
    """Also counts, for run.json, what the ranks rest on."""
    text = f"Ranked {len(scores):,} nonsynonymous variants in {scores['gene'].nunique():,} genes"
    if "left_out" in scores:
        unseen = int(scores["left_out"].isna().sum())
        journal.count("scored by a forest that left their chromosome out", len(scores) - unseen)
        journal.count("scored by the forest on all training chromosomes", unseen)
    if "homologs" in scores:
        alone = int((scores["homologs"] == 0).sum())
        journal.count("variants with no aligned relative", alone)
        text += f"; {alone:,} have no aligned relative"
        if alone > len(scores) / 2:
            journal.warn(
                f"No relative aligns at {alone / len(scores):.0%} of the variants, whose scores "
                "are therefore weak. Give --relatives whole proteomes of closer species."
            )
    return " ".join([f"{text}.", *(model.caveats if model else [])])


# --- Each sample's predicted load.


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


# --- The top variants that a base editor can reach.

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
