"""The default score: the log odds that a change of a protein does harm."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from picnc_r.core import log
from picnc_r.core.costs import RATES
from picnc_r.core.errors import first_few
from picnc_r.core.memory import slices
from picnc_r.core.workers import ALL_CORES, RunsIn, Workers
from picnc_r.methods.effects.evidence import Evidence, Features
from picnc_r.methods.effects.profiles import Homologs
from picnc_r.methods.effects.protein import Protein
from picnc_r.methods.effects.structures import Structures
from picnc_r.methods.effects.weights import LARGE_MODEL, Weights, shipped_weights
from picnc_r.methods.homology.alignment import Alignment
from picnc_r.methods.homology.relatives import CLEAR_SUPPORT, Relatives
from picnc_r.methods.proteins.amino_acids import GAP, RESIDUE_NUMBER, letters
from picnc_r.methods.proteins.embedder import Embedder, ProteinChanges
from picnc_r.methods.proteins.esm2 import Esm2

Value = TypeVar("Value")
Joined = TypeVar("Joined")
HARMFUL = 0.5  # the score from which an allele counts as harmful
BEST_MODEL = "facebook/esm2_t33_650M_UR50D"
_RESIDUES_A_TASK, _RESIDUES_A_MODELS_TASK = 8000, 25_000
_CHANGES_AT_A_TIME = 20_000
_TOO_CLOSE = 1.0  # the homologs' summed distance at a typical site, under which a run warns


@dataclass(frozen=True)
class Scorer:
    """Scores changes of any proteins, from whichever evidence it is given.

    Proteins are strings in upper case without the final stop, and positions count from 0. Every
    score is in log odds, and docs/default-score.md gives the model and its accuracy.

    Attributes
    ----------
    relatives : homologs, from `Relatives.open`.
    structures : from `Structures.open`.
    embedder : a protein language model, from `load_embedder`. Only ESM-2 has a say. With one of
        650 million parameters or more, the relatives are searched thoroughly.
    conservation : by protein, scores of a genome alignment, as `of_conservation` takes them.
    workers : who does the work.
    weights : those that come with picnc, unless you have fitted others.
    """

    relatives: Relatives | None = None
    structures: Structures | None = None
    embedder: Embedder | None = None
    conservation: Mapping[str, np.ndarray] | None = None
    workers: Workers = ALL_CORES
    weights: Weights = field(default_factory=shipped_weights)

    def __post_init__(self) -> None:
        # Beside the large model's time, that of the sensitive search is nothing.
        is_large = self.embedder and self.embedder.evidence.get(LARGE_MODEL) == 1
        if is_large and self.relatives and not self.relatives.thorough:
            object.__setattr__(self, "relatives", replace(self.relatives, thorough=True))

    @staticmethod
    def warm_up() -> None:
        """Start Numba, which takes a fresh process a quarter of a second."""
        Alignment.of("M", np.zeros((0, 1), np.uint8), np.zeros(0, np.int64))

    def substitutions(
        self,
        changes: ProteinChanges,
        extra: Sequence[Evidence] = (),
        reverse: np.ndarray | None = None,
    ) -> pd.DataFrame:
        """Score changes of one residue each. The score of a change to a stop means nothing.

        Parameters
        ----------
        changes : the proteins, and each change's protein, position and new residue.
        extra : evidence on the same changes from other sources, such as the forests.
        reverse : by change, whether to score the change back too. That is always done where
            close relatives clearly have the new residue.

        Returns
        -------
        A row a change, with `log_odds`, `back_log_odds` and, for each source, `moved_<source>`:
        how far the log odds move without it. With relatives there are also `homologs`,
        `same_as_ref`, `same_as_alt`, `support` (the new residue's share in close relatives) and
        `divergence` (the summed distance of the homologs).
        """
        new = RESIDUE_NUMBER[changes.alt].astype(np.int64)
        wanted = np.zeros(len(new), bool) if reverse is None else np.asarray(reverse)
        tasks = [
            (protein, position, new[rows], wanted[rows], [source[rows] for source in extra])
            for protein, position, rows in changes.by_protein()
        ]
        function = partial(_substitutions, self.weights)
        return pd.DataFrame(_joined(self._by_block(function, _joined, tasks, "Scoring")))

    def residues(self, proteins: Sequence[str]) -> list[pd.DataFrame]:
        """For each protein, a row a residue: the mean `log_odds` of its substitutions, which says
        how much it matters, and the `homologs` that are aligned there."""
        return self.genes(proteins)[0]

    def indels(
        self,
        proteins: Sequence[str],
        first: Sequence[int],
        end: Sequence[int],
        inserted: Sequence[str],
    ) -> np.ndarray:
        """For each item of the four sequences, score `protein[first:end]` becoming `inserted`.

        A change that keeps the length scores as the worst of its substitutions.
        """
        rows = defaultdict(list)
        for row, protein in enumerate(proteins):
            rows[protein].append(row)
        every = list(zip(map(int, first), map(int, end), inserted, strict=True))
        tasks = [(protein, [every[row] for row in own]) for protein, own in rows.items()]
        found = self.of_each(partial(_indels, self.weights), tasks, "Scoring indels")
        scores = np.empty(len(every))
        for own, values in zip(rows.values(), found, strict=True):
            scores[own] = values
        return scores

    def gene_harm(self, proteins: Sequence[str]) -> np.ndarray:
        """For each protein, the log odds that the organism suffers clearly from losing it."""
        return self.genes(proteins)[1]

    def genes(self, proteins: Sequence[str]) -> tuple[list[pd.DataFrame], np.ndarray]:
        """`residues` and `gene_harm`, for the cost of one."""
        tasks = [(protein,) for protein in proteins]
        found = self.of_each(partial(_gene, self.weights), tasks, "Scoring genes")
        return [pd.DataFrame(own) for own, _ in found], np.array([harm for _, harm in found])

    def of_each(
        self, function: Callable[..., Value], tasks: Sequence[tuple], description: str
    ) -> list[Value]:
        """`function` of each task, with its first item, a sequence, made a `Protein`."""
        done: list[list[Value]] = self._by_block(function, list, tasks, description)
        return [value for own in done for value in own]

    def _by_block(
        self,
        function: Callable[..., Value],
        join: Callable[[list[Value]], Joined],
        tasks: Sequence[tuple],
        description: str,
    ) -> list[Joined]:
        """A worker joins its block's values, since many small arrays are slow to send."""
        if not tasks:
            return []
        sequences = [task[0] for task in tasks]
        if self.relatives:
            self.relatives.search(sequences)
        if self.structures:
            self.structures.prepare(sequences)
        residues, observed = np.cumsum(list(map(len, sequences))), self.conservation or {}
        runs_in: RunsIn = "python"
        if isinstance(self.embedder, Esm2):  # threads share one copy of the model
            runs_in = "gpu" if self.embedder.device == "cuda" else "compiled"
        size = _RESIDUES_A_TASK if runs_in == "python" else _RESIDUES_A_MODELS_TASK
        bounds = [*np.flatnonzero(np.diff(residues // size, prepend=-1)), len(tasks)]
        tasks = [(sequence, observed.get(sequence), *rest) for sequence, *rest in tasks]
        blocks = [tasks[start:stop] for start, stop in pairwise(bounds)]
        task = partial(replace(self, conservation=None)._of_block, function, join)
        if runs_in != "python" and len(blocks) < self.workers.cores:
            return list(map(task, blocks))  # the model shares its batches out among the cores
        seconds = residues[-1] * RATES["scored residue"]
        return self.workers.run_tasks(task, blocks, description, runs_in, seconds)

    def _of_block(
        self,
        function: Callable[..., Value],
        join: Callable[[list[Value]], Joined],
        tasks: Sequence[tuple],
    ) -> Joined:
        log_p: Sequence[Any] = [None] * len(tasks)
        models = {}
        if isinstance(self.embedder, Esm2):
            log_p = self.embedder.log_probabilities([task[0] for task in tasks], self.workers)
            models = {name: share for name, share in self.embedder.evidence.items() if share}
        found = []
        for (sequence, observed, *rest), own in zip(tasks, log_p, strict=True):
            homologs = None
            if self.relatives:
                homologs = Homologs(self.relatives.alignment(sequence), self.relatives.proteomes)
            structure = self.structures.of(sequence) if self.structures else None
            protein = Protein(sequence, homologs, structure, own, models, observed)
            found.append(function(protein, *rest))
        return join(found)

    def review(self, proteins: Collection[str], scored: pd.DataFrame) -> None:
        """Say how much of the evidence could be used, and warn where it limits the scores.

        `scored` is what `substitutions` gave for these proteins.
        """
        if not proteins:
            return
        if self.structures:
            matched = self.structures.prepare(proteins)
            log.count("proteins with a structure", matched)
            log.note(f"{matched:,} of {len(set(proteins)):,} proteins have a structure")
            if not matched:
                log.warn(
                    "None of the ``structures`` has the sequence of a protein that is scored, so "
                    "they were not used. Give the structures of these proteins."
                )
        if not self.relatives:
            return
        if unused := self.relatives.unused_alignments(proteins):
            log.warn(
                f"The first row of these alignments is none of the proteins that are scored, so "
                f"they were not used: {first_few(unused)}. To have their sequences searched, let "
                "the files' names end in .fasta."
            )
        if scored["divergence"][scored["homologs"] > 0].median() < _TOO_CLOSE:
            log.warn(
                "The relatives are too close or too few to show which residues may change, so "
                "the scores are less accurate than they could be. Add more distant species to "
                "``relatives``, or a database such as Swiss-Prot or UniRef50."
            )


def rests_on(scored: pd.DataFrame) -> pd.DataFrame:
    """A row a `source`: the `variants` that it had a say in, and its `share` of the say.

    `scored` is what `Scorer.substitutions` gave.
    """
    moved = scored.filter(regex="^moved_").rename(columns=lambda name: name.removeprefix("moved_"))
    table = pd.DataFrame({"variants": (moved > 0).sum(), "share": moved.sum() / moved.sum().sum()})
    return table.sort_values("share", ascending=False).reset_index(names="source")


def _joined(parts: Sequence[Features]) -> Features:
    """A source that a protein lacks has moved nothing."""
    if len(parts) == 1:
        return parts[0]
    names = dict.fromkeys(name for part in parts for name in part)
    return {
        name: np.concatenate([part.get(name, np.zeros(len(part["log_odds"]))) for part in parts])
        for name in names
    }


def _substitutions(
    weights: Weights,
    protein: Protein,
    position: np.ndarray,
    new: np.ndarray,
    reverse: np.ndarray,
    extra: Sequence[Evidence],
) -> Features:
    blocks = []
    for rows in slices(len(new), _CHANGES_AT_A_TIME):
        at, to = position[rows], new[rows]
        found = protein.homologs.shares(at, to) if protein.homologs else {}
        found |= weights.explained([*protein.evidence(at, to), *(own[rows] for own in extra)])
        found["back_log_odds"] = back = np.full(len(at), np.nan)
        if (own := (reverse[rows] | (found.get("support", 0) >= CLEAR_SUPPORT)) & (to < GAP)).any():
            back[own] = weights.log_odds(protein.evidence(at[own], to[own], back=True))
        blocks.append(found)
    return _joined(blocks)


def _gene(weights: Weights, protein: Protein) -> tuple[Features, float]:
    constraint = protein.constraint(weights)
    residues = {"log_odds": constraint, "homologs": protein.aligned}
    return residues, weights.logistic("gene", protein.loss_features(constraint))


def _indels(
    weights: Weights, protein: Protein, changes: Sequence[tuple[int, int, str]]
) -> list[float]:
    constraint, scores = protein.constraint(weights), []
    for first, end, inserted in changes:
        if end - first == len(inserted):
            new = RESIDUE_NUMBER[letters(inserted)].astype(np.int64)
            at = np.flatnonzero(new != protein.residues[first:end])
            evidence = protein.evidence(first + at, new[at]) if len(at) else None
            scores.append(weights.log_odds(evidence).max() if evidence else -np.inf)
        else:
            features = protein.indel_features(constraint, first, end, inserted)
            scores.append(weights.logistic("indel", features))
    return scores
