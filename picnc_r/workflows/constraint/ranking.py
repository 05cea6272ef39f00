"""What `score` and `run` return: the ranked variants, their files and their report."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from picnc_r.core import log
from picnc_r.io.scored_vcf import write_scored_sites, write_scored_vcf, write_track
from picnc_r.methods.effects.score import HARMFUL, Scorer, rests_on
from picnc_r.methods.forest.model import Model, follows_the_paper
from picnc_r.methods.genome.choice import Choice
from picnc_r.methods.genome.conservation import Conservation
from picnc_r.methods.genome.features import Annotation
from picnc_r.methods.genome.hgvs import UNKNOWN_PROTEIN
from picnc_r.methods.ranking.harm import SHOWN, score_alleles
from picnc_r.methods.ranking.load import outgroup_alleles
from picnc_r.methods.ranking.ranks import best_rows, rank_alleles
from picnc_r.runtime.command import command_line
from picnc_r.runtime.results import Result
from picnc_r.runtime.tasks import import_while_waiting
from picnc_r.workflows.constraint.candidates import candidate_sections
from picnc_r.workflows.constraint.evidence import conservation_columns, forest_evidence
from picnc_r.workflows.constraint.figures import annotation_sections, pool_section, score_sections
from picnc_r.workflows.constraint.options import Samples
from picnc_r.workflows.constraint.reasons import evidence_in_words

_IN_WORDS = ["repeat_copies", "lacking"]  # shown only within `evidence`
_ROUNDED = ["gene_harm", "share_lost", "same_as_ref", "same_as_alt", "splice_risk"]


@dataclass(frozen=True)
class Sources:
    scorer: Scorer
    model: Model | None = None
    conservation: Conservation | None = None

    def columns(
        self, changes: Annotation, outgroup: list[int]
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The scores and each source's own columns; and how much each source counted."""
        variants, mutations, extra, own = changes.variants, changes.mutations, [], dict[str, Any]()
        if self.model:
            forests, own = forest_evidence(self.model, changes)
            extra = [forests]
        if self.conservation:
            own |= conservation_columns(self.conservation, mutations.site)
        ancestral = None
        if variants and outgroup:
            ancestral = outgroup_alleles(variants.panel, variants.allele, outgroup)
        if not follows_the_paper(self.model):
            found = score_alleles(self.scorer, variants or mutations, extra, ancestral)
            self.scorer.review(mutations.coding.proteins(np.unique(mutations.gene)), found)
            return shown(found).join(found[_IN_WORDS]).assign(**own), rests_on(found)
        scores = {"picnc": own["constraint"], "harm": own["constraint"], "harmful_allele": "alt"}
        table = pd.DataFrame(own | scores)
        if self.scorer.structures:
            log.warn("The paper's score is the forests' alone, so ``structures`` is not used.")
        if self.scorer.relatives or outgroup:
            table = table.join(described(self.scorer, changes, ancestral))
        return table, pd.DataFrame({"source": ["forests"], "variants": len(table), "share": 1.0})


def shown(found: pd.DataFrame) -> pd.DataFrame:
    table = found.filter(SHOWN)
    kinds = dict.fromkeys(table.filter(["restart"]), "Int64")
    kinds |= dict.fromkeys(table.filter(["homologs"]), "int64")
    return table.astype(kinds | dict.fromkeys(table.filter(_ROUNDED), "float64")).round(
        dict.fromkeys(_ROUNDED, 4)
    )


def described(
    scorer: Scorer, changes: Annotation, ancestral: np.ndarray | None = None
) -> pd.DataFrame:
    """What the relatives show of each change, without a score."""
    found = score_alleles(scorer, changes.variants or changes.mutations, (), ancestral)
    return shown(found).filter(["homologs", "same_as_ref", "same_as_alt", "derived"])


def rank(
    sources: Sources, annotation: Annotation, choice: Choice, samples: Samples, shortlist: float
) -> Result:
    variants, is_paper = annotation.variants, follows_the_paper(sources.model)
    import_while_waiting("matplotlib.backends.backend_svg", "matplotlib.figure", "jinja2", "pysam")
    columns, evidence = sources.columns(annotation, samples.outgroup)
    table = annotation.table.join(columns)
    if variants:
        table["evidence"] = evidence_in_words(table, annotation, is_paper)
        best = table.iloc[best_rows(table["harm"], variants.allele)]
        by_allele = best.set_axis(variants.allele[best.index])
        write_vcf = partial(write_scored_vcf, variants.panel.vcf, by_allele, whole=not choice)
    else:
        coordinate = annotation.reference.coding.coordinates_of(annotation.mutations.site)
        change = coordinate << 2 | annotation.mutations.forward_base
        write_vcf = partial(write_scored_sites, table.iloc[best_rows(table["harm"], change)])
    table = table.drop(columns=_IN_WORDS, errors="ignore")
    ranking = rank_alleles(table, variants, shortlist=shortlist, **vars(samples))
    scores = ranking.scores.reset_index(drop=True)
    tables = {"scores": scores, **ranking.tables, "evidence": evidence}
    if variants and not is_paper:
        tables["set_apart"] = ranking.set_apart.reset_index(drop=True)
    sections = annotation_sections(scores, variants, ranking.set_apart["reason"])
    if len(scores):
        top = candidate_sections(ranking.scores, annotation, sources.scorer.relatives, choice)
        sections = [*top, *score_sections(tables, is_paper), *sections]
    if variants and variants.pools is not None and choice.samples:
        sections.insert(0, pool_section(variants.pools, scores, *choice.samples))
    return Result(
        _summary(scores, ranking.set_apart, sources.model, choice),
        {**tables, **annotation.side_tables()},
        sections,
        {
            "scores.vcf.gz": partial(write_vcf, command=command_line()),
            "scores.bed": lambda path: write_track(_track(ranking.scores, annotation), path),
            "features": annotation.write_protein_features,
        },
    )


def _track(table: pd.DataFrame, annotation: Annotation) -> pd.DataFrame:
    """A browser knows the sequences by the genome's names, which the VCF's may not be."""
    coding, gene = annotation.reference.coding, annotation.mutations.gene[table.index]
    name = table["hgvs_p"].where(table["hgvs_p"] != UNKNOWN_PROTEIN, table["hgvs_c"])
    track = table[["pos", "ref", "harm"]].assign(
        chrom=coding.genes["chrom"].astype("str").array.take(gene),
        label=table["gene_name"] + ":" + name,
    )
    return track.take(np.lexsort([table["pos"].to_numpy(), coding.column("sequence")[gene]]))


def _summary(
    scores: pd.DataFrame, others: pd.DataFrame, model: Model | None, choice: Choice
) -> str:
    """Also counts, for run.json, what the ranks rest on."""
    genes = scores["gene"].nunique()
    text = f"Ranked {len(scores):,} nonsynonymous variants in {genes:,} "
    text += ("gene" if genes == 1 else "genes") + choice.words
    if "left_out" in scores:
        unseen = int(scores["left_out"].isna().sum())
        log.count("scored by a forest that left their chromosome out", len(scores) - unseen)
        log.count("scored by the forest on all training chromosomes", unseen)
    if "homologs" in scores and (alone := int((scores["homologs"] == 0).sum())):
        log.count("variants with no aligned relative", alone)
        text += f"; {alone:,} have no aligned relative"
        share = (scores["homologs"][scores["consequence"] == "missense"] == 0).mean()
        if share > 0.5:
            log.warn(
                f"No relative aligns at {share:.0%} of the missense variants, whose scores "
                "are therefore weak. Give ``relatives`` whole proteomes of closer species."
            )
    if "ref_harm" in scores and (harmful := int((scores["ref_harm"] >= HARMFUL).sum())):
        log.count("variants whose derived, harmful allele is REF", harmful)
        text += f". In {harmful:,}, the reference itself has the derived, harmful allele"
    if absent := int((others["reason"] == "no_carrier").sum()):
        text += f". set_apart.tsv has {absent:,} more, which no sample carries"
    return " ".join([f"{text}.", *(model.caveats if model else [])])
