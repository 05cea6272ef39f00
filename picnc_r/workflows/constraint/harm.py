"""The default score: the chance that an allele does harm, from the evidence that is present.

Each source gives a missense change log odds of harm, as a linear function of its features. The
score is their mean, weighted by the sources' votes. `make weights` fits weights.tsv again.
"""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from picnc_r.methods.genome.coding import Coding
from picnc_r.methods.genome.variants import CONSEQUENCES, Mutations
from picnc_r.workflows.constraint.evidence import Evidence

WEIGHTS_FILE = Path(__file__).with_name("weights.tsv")
_MISSENSE, _STOP_GAINED, _START_LOST = map(
    CONSEQUENCES.index, ("missense", "stop_gained", "start_lost")
)

# The rule for a loss of function is set by reasoning, not fitted: there are no labels for it.
_PROBES = 48  # residues whose missense changes stand for a protein
_WORSE_THAN_MISSENSE = 2.0  # log odds by which losing a protein exceeds its worst changes
_DISPENSABLE_SHARE = 0.06  # losing this much of a protein does 63% of the harm of losing it all


@cache
def shipped_weights() -> pd.Series:
    """By source and term."""
    return pd.read_csv(WEIGHTS_FILE, sep="\t", index_col=["source", "term"])["weight"]


def vote_shares(evidence: Sequence[Evidence], weights: pd.Series) -> np.ndarray:
    """Sources by changes; each column sums to 1."""
    features = evidence[0].features
    rows = len(features[next(iter(features.keys()))])
    votes = [np.broadcast_to(weights[e.name, "vote"] * e.reliability, rows) for e in evidence]
    return np.array(votes) / np.sum(votes, axis=0)


def missense_log_odds(evidence: Sequence[Evidence], weights: pd.Series) -> np.ndarray:
    shares = vote_shares(evidence, weights)
    total = np.zeros(shares.shape[1])
    for source, share in zip(evidence, shares, strict=True):
        own = weights[source.name]
        slopes = own.drop(["vote", "intercept"]).items()
        terms = (slope * np.asarray(source.features[term], float) for term, slope in slopes)
        total += share * sum(terms, own["intercept"])
    return total


def harm(
    mutations: Mutations, log_odds: np.ndarray, probe: Callable[[Mutations], np.ndarray]
) -> np.ndarray:
    """`log_odds` holds for the missense changes. `probe` gives those of any others."""
    scores = expit(log_odds)
    losses = np.flatnonzero(mutations.consequence != _MISSENSE)
    if len(losses):
        probes = _probes(mutations.coding, np.unique(mutations.gene[losses]))
        scores[losses] = _loss_of_function(mutations[losses], probes, probe(probes))
    return scores


def _probes(coding: Coding, genes: np.ndarray) -> Mutations:
    """The changes of the middle base of evenly spaced codons."""
    first, length = (coding.column(name)[genes, None] for name in ("first_codon", "protein_length"))
    codons = np.unique(first + ((np.arange(_PROBES) + 0.5) / _PROBES * length).astype(int))
    changes = Mutations.all_nonsynonymous(coding, 3 * codons + 1)[1]
    return changes[changes.consequence != _STOP_GAINED]


def _loss_of_function(losses: Mutations, probes: Mutations, log_odds: np.ndarray) -> np.ndarray:
    """The harm of losing the whole protein, scaled by how much of what matters in it is lost."""
    by_residue = pd.Series(log_odds).groupby([probes.gene, probes.position]).mean()
    probed = {gene: part.droplevel(0) for gene, part in by_residue.groupby(level=0)}
    unknown = pd.Series([0.0])  # a protein that is all N has no residue to probe
    scores = np.empty(len(losses))
    for gene, rows in losses.by_gene():
        residues = probed.get(gene, unknown)
        worst_quarter = np.sort(residues.to_numpy())[-(len(residues) // 4 + 1) :]
        start, end = _part_lost(losses[rows])
        # Half by constraint, and half by length, since an early stop also destroys the transcript.
        constraint = np.append(0, expit(residues.to_numpy()).cumsum())
        edges = np.linspace(0, 1, len(constraint))
        matters = (constraint / constraint[-1] + edges) / 2
        lost = np.interp(end, edges, matters) - np.interp(start, edges, matters)
        whole = expit(worst_quarter.mean() + _WORSE_THAN_MISSENSE)
        scores[rows] = whole * -np.expm1(-lost / _DISPENSABLE_SHARE)
    return scores


def _part_lost(losses: Mutations) -> tuple[np.ndarray, np.ndarray]:
    """Its start and end, as shares of the protein's length.

    A lost start takes all before the next methionine. A lost stop counts as the loss of as many
    residues as it adds, up to the dispensable share.
    """
    changes, kind = losses.protein_changes(), losses.consequence
    (protein,) = changes.proteins
    next_start = (protein + "M").find("M", 1)
    added = min(1 + len(changes.extension.get(0, "")), _DISPENSABLE_SHARE * len(protein))
    start = np.select(
        [kind == _STOP_GAINED, kind == _START_LOST], [losses.position, 0], len(protein) - added
    )
    end = np.where(kind == _START_LOST, next_start, len(protein))
    return start / len(protein), end / len(protein)
