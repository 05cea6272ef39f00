"""Score annotated variants from the evidence that is present, and rank them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from picnc_r.constraint.annotation import Annotation, annotate_changes
from picnc_r.constraint.evidence import Evidence, EvidenceSource, sources_of
from picnc_r.constraint.harm import harm, missense_log_odds, shipped_weights, vote_shares
from picnc_r.constraint.loads import sample_loads
from picnc_r.constraint.model import Model
from picnc_r.constraint.targets import edit_targets
from picnc_r.homology.relatives import Relatives
from picnc_r.io.scored_vcf import write_scored_sites, write_scored_vcf
from picnc_r.io.vcf import Vcf
from picnc_r.proteins.embedder import Embedder
from picnc_r.report.variants import annotation_sections, score_sections
from picnc_r.running import journal
from picnc_r.running.result import Result
from picnc_r.variants.conservation import Conservation
from picnc_r.variants.mutations import Mutations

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
        sources: Sequence[EvidenceSource] = sources_of(**vars(self))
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
    table = annotation.table.assign(**dict(columns.items()), percentile=100 * picnc.rank(pct=True))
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
