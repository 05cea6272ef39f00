"""A trained model, and which of its forests scores which gene. Scoring needs no R."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from picnc_r.engines.forest.trees import Trees
from picnc_r.variants.coding import Coding

_SAME_GENOME_SHARE = 0.2  # of a sequence's proteins, identical to ones that were trained on


@dataclass(frozen=True, eq=False)
class Model:
    forests: Sequence[Trees]  # one for each left-out fold, then one grown on all folds
    folds: list[str]
    features: dict[str, str]  # name: group, in the trees' order
    embedder: dict[str, str | None]  # name, weights and identity
    sequence_folds: dict[str, int]  # by checksum of the bases
    protein_folds: dict[str, int]  # by checksum of the residues
    typical: dict[str, list[list[float]]]  # for each optional group, rows that stand for its values
    training: dict[str, object]  # the settings, for the reader

    def forest_of_each_gene(self, coding: Coding) -> np.ndarray:
        """An index into `forests`, such that no gene meets a forest that saw its chromosome.

        Sequences are known by their bases, so renaming or soft-masking them changes nothing.
        In another assembly of the training genome, genes are known by their proteins.
        """
        everything, sequence = len(self.folds), coding.column("sequence")
        by_bases = np.array([self.sequence_folds.get(c, -1) for c in coding.genome.checksums])
        forest = by_bases[sequence]
        for _, members in itertools.groupby(np.flatnonzero(forest < 0), sequence.__getitem__):
            genes = np.array(list(members))
            folds = np.array(
                [self.protein_folds.get(c, -1) for c in protein_checksums(coding, genes)]
            )
            known = folds[folds >= 0]
            same_genome = len(known) >= _SAME_GENOME_SHARE * len(genes)
            rest = Counter(known).most_common(1)[0][0] if same_genome else everything
            forest[genes] = np.where(folds >= 0, folds, rest) if same_genome else everything
        return forest

    def stand_ins(self, absent: Sequence[str]) -> list[tuple[float, dict[int, float]]]:
        """Weighted values, by column, to average over in place of absent feature groups."""
        choices = []
        for group in (group for group in absent if group in self.typical):
            columns = [i for i, name in enumerate(self.features) if self.features[name] == group]
            rows = self.typical[group]
            counted = Counter(map(tuple, rows)).items()
            choices.append(
                [(n / len(rows), dict(zip(columns, row, strict=True))) for row, n in counted]
            )
        return [
            (
                float(np.prod([w for w, _ in each])),
                {c: v for _, row in each for c, v in row.items()},
            )
            for each in itertools.product(*choices)
        ]


def protein_checksums(coding: Coding, genes: np.ndarray) -> list[str]:
    return [hashlib.sha256(protein.encode()).hexdigest()[:12] for protein in coding.proteins(genes)]
