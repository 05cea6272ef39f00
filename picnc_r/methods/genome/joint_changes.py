"""Alleles that travel together are judged again, as one change.

`rows` and `links` are what `linked_alleles` takes and gives. `effects` is by the index of `rows`.
"""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from picnc_r.methods.genome.coding import Coding
from picnc_r.methods.genome.consequences import NO_CHANGE, Edit, Effect, Transcripts
from picnc_r.methods.genome.linkage import PHASES
from picnc_r.methods.genome.mutations import Mutations
from picnc_r.methods.genome.sequences import BASES, PLACE_VALUE, RESIDUE_OF_CODON
from picnc_r.methods.proteins.amino_acids import STOP


def judged_together(
    rows: pd.DataFrame, links: pd.DataFrame, effects: dict[int, Effect], transcripts: Transcripts
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The `new` residue and `reason` of each row with companions, and the links that matter.

    It also replaces the `effects` of these rows, unless they and their companions are all SNVs.
    """
    coding, row, partner = transcripts.coding, links["row"].to_numpy(), links["partner"].to_numpy()
    site, base, shift = (rows[name].to_numpy() for name in ("start", "base", "shift"))
    has_effect, is_companion = rows.index.isin(effects), links["is_companion"].to_numpy()
    is_mixed = is_companion & np.isin(
        row, row[is_companion & (has_effect[row] | has_effect[partner])]
    )

    pairs = is_companion & ~is_mixed
    snvs, number = np.unique(row[pairs], return_inverse=True)
    codons = coding.codons[site[snvs] // 3]
    bases = codons[:, None] // PLACE_VALUE % 5
    for changed in (row[pairs], partner[pairs]):
        bases[number, site[changed] % 3] = base[changed]
    new = RESIDUE_OF_CODON[codons - codons % 125 + bases @ PLACE_VALUE]
    reason = np.where(new == RESIDUE_OF_CODON[codons], "synonymous", "")
    joint = [pd.DataFrame({"new": new, "reason": reason}, rows.index[snvs])]

    matters = (shift[row] + shift[partner]) % 3 == 0
    numbers, genes = rows.index.to_numpy(), rows["gene"].to_numpy()
    origins = 3 * coding.column("first_codon")[genes]

    def edit_of(one: int) -> Edit:
        at = int(site[one] - origins[one])
        own = effects[numbers[one]].edit if has_effect[one] else None
        return own or Edit(at, at + 1, BASES[base[one]])

    again = {}
    mixed = np.flatnonzero(is_mixed)
    for one, own_pairs in itertools.groupby(mixed.tolist(), row.item):
        places = list(own_pairs)
        own, others = edit_of(one), [edit_of(other) for other in partner[places]]
        edits = _acting_with(own, others)
        effect = transcripts.of(genes[one]).effect_on_protein(edits)
        if own.shift and effect.consequence in ("frameshift", "stop_gained"):
            edits = []  # the frame is not restored, or not before a stop
        else:
            name = (
                effects[numbers[one]].hgvs_c
                if has_effect[one]
                else _snv_names(rows.iloc[[one]], coding).item()
            )
            again[numbers[one]] = replace(effect, hgvs_c=name, edit=own)
        matters[places] = [other in edits for other in others]
    effects.update(again)
    kinds = [effect.consequence * (effect.consequence in NO_CHANGE) for effect in again.values()]
    joint.append(pd.DataFrame({"new": STOP, "reason": pd.array(kinds, dtype="str")}, list(again)))
    return pd.concat(joint), links[matters]


def _acting_with(own: Edit, others: list[Edit]) -> list[Edit]:
    """In rising order, without overlaps: all, or the frameshifts of one stretch out of frame."""
    edits = [own]
    for other in others:
        if not any(e.start == other.start or e.hits(other.start, other.end) for e in edits):
            edits.append(other)
    stretch: list[Edit] = []
    for edit in sorted(edits):
        stretch.append(edit)
        if own.shift and sum(e.shift for e in stretch) % 3 == 0:
            if own in stretch:
                break
            stretch = []
    return stretch


def _snv_names(rows: pd.DataFrame, coding: Coding) -> pd.Series:
    return Mutations(coding, rows["start"].to_numpy(), rows["base"].to_numpy()).hgvs_c()


def link_columns(
    rows: pd.DataFrame, links: pd.DataFrame, effects: dict[int, Effect], coding: Coding
) -> pd.DataFrame:
    """`phase` and `linked_to`, by row number: its companions, or else its likeliest partners."""
    kind = links["phase"].mask(links["is_companion"], len(PHASES))
    links = links[kind == kind.groupby(links["row"]).transform("max")]
    partners = rows.iloc[links["partner"]]
    names = [
        effects[number].hgvs_c if number in effects else name
        for number, name in zip(partners.index, _snv_names(partners, coding).tolist(), strict=True)
    ]
    linked, first = np.unique(links["row"], return_index=True)
    lists = pa.ListArray.from_arrays(np.append(first, len(names)), pa.array(names, pa.string()))
    columns = {
        "phase": pd.array(PHASES, dtype="str").take(
            np.minimum.reduceat(links["phase"].to_numpy(), first)
        ),
        "linked_to": pd.array(pc.binary_join(lists, ";"), dtype="str"),
    }
    return pd.DataFrame(columns, rows.index[linked])


def covered_by_companions(rows: pd.DataFrame, links: pd.DataFrame) -> pd.DataFrame:
    """A joint change counts once: in the row with most companions and, of those, the first."""
    row, partner = links.loc[links["is_companion"], ["row", "partner"]].to_numpy().T
    count, allele = np.bincount(row, minlength=len(rows)), rows["allele"].to_numpy()
    leads = (count[row] > count[partner]) | ((count[row] == count[partner]) & (row < partner))
    pairs = {"gene": rows["gene"].to_numpy()[row], "allele": allele[partner], "by": allele[row]}
    return pd.DataFrame(pairs)[leads]
