"""The reasons for a variant's score, in words, for the column `evidence`."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from picnc_r.io.files import constant_text, joined_text
from picnc_r.methods.genome.features import Annotation
from picnc_r.methods.genome.reading_frame import IN_FRAME, SPLICE_SITES
from picnc_r.methods.proteins.amino_acids import BLOSUM62, GAP, RESIDUE_NUMBER
from picnc_r.runtime.tasks import command_workers

_NUMBERS = ["gene_harm", "share_lost", "homologs", "same_as_ref", "same_as_alt", "ref_harm", "sift"]
_NUMBERS += ["constraint", "esm_llr", "conserved", "restart", "splice_risk", "repeat_copies"]
_NUMBERS += ["lacking", "isoforms", "isoforms_hit"]
_PHASES = {
    "together": "judged with {}, which every carrier has on the same chromosome",
    "likely_together": "judged with {}, which is on the same chromosome wherever that is known",
    "partly": "judged alone, but some carriers have {} on the same chromosome",
    "unknown": "judged alone, since its phase with {} is unknown",
}


def evidence_in_words(table: pd.DataFrame, annotation: Annotation, is_paper: bool) -> pd.Series:
    """Each row's clauses, joined. A clause is left out where one of its values is missing."""
    assert annotation.variants
    value = table.reindex(columns=_NUMBERS).astype(float)
    words = table.reindex(columns=["derived", "phase", "linked_to", "lof"])
    kind, effects = table["consequence"], annotation.variants.effects.reindex(table.index)
    is_missense = (kind == "missense") & annotation.is_single
    is_spared = kind.isin(SPLICE_SITES) & (effects["first"] == effects["end"])
    is_loss, is_ref, homologs = words["lof"].notna(), words["derived"] == "ref", value["homologs"]
    old, new = (RESIDUE_NUMBER[side].clip(max=GAP - 1) for side in annotation.mutations.residues)
    lost, same, changed, risk = (
        (100 * value[name]).round()
        for name in ("share_lost", "same_as_ref", "same_as_alt", "splice_risk")
    )
    isoforms, hit = value["isoforms"], value["isoforms_hit"]
    is_restored = is_loss & (table["harmful_allele"] == "ref")
    reads_on = is_loss & ~is_restored & ((kind == "stop_lost") | (table["ref_aa"] == "*"))
    shares = homologs, same, table["ref_aa"], changed, table["alt_aa"]
    clauses: list[tuple] = [
        (is_loss & ~is_spared & ~reads_on & ~is_restored, "loses {}% of the protein", lost),
        (is_restored, "the reference's gene is cut short, and loses {}% of ALT's protein", lost),
        (is_loss, "the rest can be made from the start codon at residue {}", value["restart"]),
        (reads_on, "reads on past the stop"),
        (is_spared, "the intron is outside the CDS, or is left with the usual GT or AG"),
        (hit < isoforms, "changes {} of the gene's {} isoforms", hit, isoforms),
        (is_loss, "the gene's worth is {}", value["gene_harm"].round(2)),
        (kind.isin(IN_FRAME), "keeps the frame, and is scored by the residues that it touches"),
        (
            kind.isin(IN_FRAME),
            "changes the number of units of a repeat, which has {}",
            value["repeat_copies"],
        ),
        (
            kind.isin(IN_FRAME),
            "{}% of the homologs lack this stretch",
            (100 * value["lacking"]).round(),
        ),
        ((kind == "missense") & ~is_missense, "scored by the worst of its changed residues"),
        (risk >= 0, "lies beside a splice site, with a {}% chance that splicing fails", risk),
        (is_missense, "aligned homologs: {}, of which {}% have {} and {}% have {}", *shares),
        (~is_missense & (homologs > 0), "aligned homologs: {}", homologs),
        (homologs == 0, "no homolog aligns here"),
        (is_missense & (not is_paper), "BLOSUM62 {}", pd.Series(BLOSUM62[old, new])),
        (is_missense, "ESM-2 log ratio {}", value["esm_llr"].round(1)),
        (is_missense & is_paper, "SIFT {}", value["sift"].round(2)),
        (is_missense | is_paper, "forests {}", value["constraint"].round(2)),
        (value["conserved"] == 1, "the site is observed to be conserved"),
        (is_ref, "other species have ALT, so the reference's allele is derived"),
        (is_ref, "the reference's allele scores {}", value["ref_harm"].round(3)),
        *((words["phase"] == phase, text, words["linked_to"]) for phase, text in _PHASES.items()),
    ]
    parts = command_workers().on_threads(lambda c: _clause(*c), [c for c in clauses if c[0].any()])
    # Each clause brings its own separator, since Arrow drops the rows in which all are missing.
    text = joined_text(pa.array([""] * len(table), pa.large_string()), *parts)
    return pc.utf8_rtrim(text, "; ").to_pandas().replace("", None)


def _clause(holds: pd.Series, text: str, *values: pd.Series) -> pa.Array:
    fixed = f"{text}; ".split("{}")
    columns = (pa.array(v, from_pandas=True).cast(pa.large_string()) for v in values)
    mixed = [part for pair in zip(columns, fixed[1:], strict=True) for part in pair]
    filled = pc.if_else(holds.to_numpy(), joined_text(fixed[0], *mixed), constant_text(""))
    return filled.fill_null("")
