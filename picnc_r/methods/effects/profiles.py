"""What a protein's homologs say of each site, and of each new residue there."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from picnc_r.methods.effects.evidence import (
    ALONE,
    PROPERTIES,
    Changes,
    Evidence,
    Features,
    around,
    properties,
    ranked,
    surroundings,
)
from picnc_r.methods.homology.alignment import CLOSEST, Alignment, compiled, weighted_counts
from picnc_r.methods.proteins.amino_acids import (
    BACKGROUND,
    BLOSUM62,
    GAP,
    REPLACED_BY,
    UNKNOWN,
    smoothed,
)

_PSEUDOCOUNTS = 5
_BEYOND = 0.1  # added to the farthest row's distance, for a residue that no row carries
_HALF_WAY = 0.25  # the distance over which a row's weight in the middle profile falls by e
_NEAREST = 12  # the clusters over which a row's weight in the nearest profile falls by e
_RANKS = np.arange(60.0)  # of the closest homologs at a site; later ones count as absent
# What it costs, as a distance, to let one residue stand for another.
_UNLIKE = 0.08 * ((BLOSUM62.diagonal() + BLOSUM62.diagonal()[:, None]) / 2 - BLOSUM62)


@dataclass(frozen=True, eq=False)
class Profile:
    """The residues' shares at some sites, under one weighting of the rows."""

    shares: np.ndarray  # sites by twenty
    depth: np.ndarray  # by site: the rows' summed weight

    @classmethod
    def of(cls, counts: np.ndarray) -> "Profile":
        counts = counts[:, :GAP] + 1e-6 * BACKGROUND
        depth = counts.sum(axis=1)
        return cls(counts / depth[:, None], depth)

    @cached_property
    def conservation(self) -> np.ndarray:
        """From 0 to 1. One row alone proves nothing."""
        information = 1 + (self.shares * np.log(self.shares)).sum(axis=1) / np.log(GAP)
        return information * (1 - 1 / self.depth.clip(1))

    def log_odds(self) -> np.ndarray:
        """Against the background, with pseudocounts from BLOSUM62."""
        trust = (self.depth / (self.depth + _PSEUDOCOUNTS))[:, None]
        return np.log(
            (trust * self.shares + (1 - trust) * (self.shares @ REPLACED_BY)) / BACKGROUND
        )


@dataclass(frozen=True, eq=False)
class Homologs:
    """An alignment, with what is computed once for all its sites."""

    alignment: Alignment
    files: int = 0  # of relatives, in which homologs were sought

    @cached_property
    def counts(self) -> np.ndarray:
        return weighted_counts(self.alignment.rows, self.alignment.weight)

    @cached_property
    def profile(self) -> Profile:
        return Profile.of(self.counts)

    @cached_property
    def aligned(self) -> np.ndarray:
        """By site: the homologs that have a residue there."""
        return np.count_nonzero(self.alignment.rows[1:] < GAP, axis=0)

    @cached_property
    def divergence(self) -> np.ndarray:
        """By site: the summed distance of the clusters that are aligned there."""
        return self.alignment.tree_scores()[:, 0]

    @cached_property
    def gaps(self) -> np.ndarray:
        """By site: the share of the rows that span it and lack it."""
        return self.counts[:, GAP] / (self.profile.depth + self.counts[:, GAP])

    @cached_property
    def insertions(self) -> np.ndarray:
        """By site: the share of the rows that have further residues just before it."""
        flagged = weighted_counts(self.alignment.inserted.view(np.uint8), self.alignment.weight)
        return flagged[:, 1] / (self.profile.depth + self.counts[:, GAP]).clip(1)

    def _distance(self, few: int) -> float:
        """The mean over that many of the closest homologs."""
        closest = np.sort(self.alignment.distance[1:])[:few]
        return closest.mean() if len(closest) else 0.75

    @cached_property
    def _nearest_weight(self) -> np.ndarray:
        """By row. It falls with the rank, so it suits close and distant relatives alike."""
        order = np.argsort(self.alignment.distance, kind="stable")
        weight = self.alignment.weight[order]
        return (weight * np.exp((weight - weight.cumsum()) / _NEAREST))[order.argsort()]

    def _rates(self, columns: np.ndarray, own: np.ndarray) -> Features:
        """The log of each column's changes from `own`, over those that the distances imply."""
        weight, distance = self.alignment.weight, self.alignment.distance
        rates = {}
        for name, of_rows in (("middle", weight * np.exp(-distance / _HALF_WAY)), ("all", weight)):
            changed = (weighted_counts(columns, of_rows)[:, :GAP] * (1 - own)).sum(axis=1)
            expected = weighted_counts(columns, of_rows * distance)[:, :GAP].sum(axis=1)
            rates[f"rate_in_{name}"] = np.log((changed + 0.3) / (expected + 0.3))
        return rates

    def _on_tree(self, columns: np.ndarray, own: np.ndarray) -> tuple[Features, Features]:
        """The logs of the rates at which sites change, and at which each residue arises there."""
        by_site, by_residue, distance = {}, {}, self.alignment.distance
        for name, weight in (("middle", np.exp(-distance / _HALF_WAY)), ("all", distance**0)):
            arrivals, length, departures, own_length = self.alignment.changes_on_tree(
                columns, weight
            )
            by_site[f"tree_rate_in_{name}"] = np.log((arrivals.sum(axis=1) + 0.5) / (length + 0.5))
            by_site[f"tree_rate_of_old_in_{name}"] = np.log((departures + 0.5) / (own_length + 0.5))
            alike = arrivals + (0.5 * arrivals + 0.3 * own) @ REPLACED_BY
            length = length[:, None]
            by_residue[f"tree_rate_of_new_in_{name}"] = np.log((arrivals + 0.1) / (length + 2))
            by_residue[f"tree_rate_of_similar_in_{name}"] = np.log(
                alike / BACKGROUND / (length + 0.5)
            )
        return by_site, by_residue

    def evidence(self, changes: Changes) -> Evidence:
        """Each column is judged by itself, with `changes.old` as the protein's residue."""
        pairs, site = np.unique(changes.position * 32 + changes.old, return_inverse=True)
        position, old = np.divmod(pairs, 32)
        by_site, by_residue = self._of_columns(position, old)
        features = {name: v[site] for name, v in by_site.items()}
        features |= {name: v[changes.position] for name, v in self._context.items()}
        features |= {name: v[site, changes.new] for name, v in by_residue.items()}
        return Evidence("alignments", features | _products(features, changes))

    @cached_property
    def _context(self) -> Features:
        """By site: the features that do not depend on the protein's residue there."""
        conservation, depth = self.profile.conservation, self.profile.depth
        typical, rows = np.average(conservation, weights=depth), self.alignment.rows
        nearest = Profile.of(weighted_counts(rows, self._nearest_weight))
        rates, every = self._rates(rows, ALONE[rows[0]]), np.arange(len(depth))
        return {
            **self._around_closest(),
            **{f"{name}_nearby": smoothed(rate, 4) for name, rate in rates.items()},
            "conservation_in_nearest_nearby": smoothed(nearest.conservation, 3),
            "log_depth_in_nearest": np.log(nearest.depth.clip(1)),
            **surroundings(self.profile.shares, every),
            **around("conservation", conservation, every),
            "conservation_over_protein": conservation - typical,
            "conservation_rank": ranked(conservation, conservation),
            "protein_conservation": np.full(len(depth), typical),
            "gene_identity": np.full(len(depth), 1 - self._distance(CLOSEST)),
            "log_depth": np.log(depth.clip(1)),
            "log_divergence": np.log(self.divergence + 0.05),
            "coverage": depth / depth.max(),
            "gaps": np.sqrt(self.gaps),
            "indels_nearby": np.sqrt(smoothed(self.gaps + self.insertions, 3)),
        }

    def _around_closest(self) -> Features:
        """By site: how fast its region and its gene change in the closest homologs."""
        alignment, own = self.alignment, ALONE[self.alignment.rows[0]]
        residues = alignment.closest_residues(alignment.rows, len(_RANKS))
        counts = weighted_counts(alignment.rows, alignment.closeness)
        found = {"closest_coverage": counts[:, :GAP].sum(axis=1) / counts.sum(axis=1)}
        for few in (3, 8):
            differ = (_shares_of_closest(residues, own, few) * (1 - own)).sum(axis=1)
            for width in (2, 10):
                found[f"closest_{few}_differ_within_{width}"] = np.sqrt(smoothed(differ, width))
        for few in (1, 10):
            found[f"closest_{few}_distance"] = np.full(len(own), np.log(self._distance(few) + 0.02))
        return found

    def _of_columns(self, position: np.ndarray, old: np.ndarray) -> tuple[Features, Features]:
        """Features by site, and by site and new residue."""
        alignment, own = self.alignment, ALONE[old]
        columns, weight = alignment.columns(position, old), alignment.weight
        local, nearest, farthest, best = _scan(
            columns, alignment.local_identity[:, position], weight, alignment.distance
        )
        region = best.sum(axis=1) / CLOSEST
        profiles = {
            "close": Profile.of(weighted_counts(columns, alignment.closeness)),
            "middle": Profile.of(
                weighted_counts(columns, weight * np.exp(-alignment.distance / _HALF_WAY))
            ),
            "all": Profile.of(local),
            "nearest": Profile.of(weighted_counts(columns, self._nearest_weight)),
        }
        by_site, by_residue = self._on_tree(columns, own)
        by_site |= {"region_identity": region, "farthest": farthest}
        for name, profile in profiles.items():
            by_residue[f"new_in_{name}"] = odds = profile.log_odds()
            by_site[f"old_in_{name}"] = (odds * own).sum(axis=1)
            by_site[f"conservation_in_{name}"] = profile.conservation
        shares, conservation = profiles["all"].shares, profiles["all"].conservation
        # After GEMME (Laine and others 2019): how far one must go to find the new residue.
        beyond = farthest[:, None] + _BEYOND
        carrier = np.minimum(nearest, beyond)
        any_change = np.where(own == 1, beyond, carrier).min(axis=1)
        seen = np.isfinite(nearest)
        unchanged = weighted_counts(columns, weight * alignment.distance)[:, :GAP] * own
        by_site |= properties("site", shares) | self._rates(columns, own)
        by_site |= {
            "log_unchanged_distance": np.log1p(unchanged.sum(axis=1)),
            "least_similar_seen": np.where(seen, own @ BLOSUM62, 4).min(axis=1).clip(max=4),
            "distance_to_any_change": np.log(any_change + 0.05),
            "residues_seen": np.log(seen.sum(axis=1).clip(1)),
            "share_of_old": (shares * own).sum(axis=1),
        }
        by_residue |= {
            "distance_to_new": np.log(carrier + 0.05),
            "distance_to_similar": (nearest[:, :, None] + _UNLIKE).min(axis=1).clip(0, 1),
            "conserved_and_distant": conservation[:, None] * carrier / beyond,
            "seen": seen,
            "most_similar_seen": np.where(seen[:, :, None], BLOSUM62, -4).max(axis=1).clip(max=4),
            "similarity_to_close": profiles["close"].shares @ BLOSUM62,
            "similarity_to_site": shares @ BLOSUM62,
        }
        for name in ("hydropathy", "volume", "charge"):
            values = PROPERTIES[name]
            mean = shares @ values
            spread = np.sqrt((shares @ values**2 - mean**2).clip(0))
            departure = (values - mean[:, None]) / (spread[:, None] + 0.5)
            by_site[f"{name}_spread"] = spread
            by_residue[f"{name}_above"] = departure.clip(0)
            by_residue[f"{name}_below"] = (-departure).clip(0)
        of_site, of_residue = _of_closest(alignment.closest_residues(columns, len(_RANKS)), own)
        return by_site | of_site, by_residue | of_residue

    def shares(self, position: np.ndarray, new: np.ndarray) -> Features:
        """The counts that users see. `new` may be any residue number."""
        seen = weighted_counts(self.alignment.rows[1:], np.ones(len(self.alignment.rows) - 1))
        seen[:, GAP:] = 0
        homologs = self.aligned[position]
        total = np.where(homologs, homologs, np.nan)
        return {
            "homologs": homologs,
            "same_as_ref": seen[position, self.alignment.rows[0, position]] / total,
            "same_as_alt": seen[position, new] / total,
            "support": self.alignment.support(position, new),
            "divergence": self.divergence[position],
        }


def _shares_of_closest(residues: np.ndarray, own: np.ndarray, few: int) -> np.ndarray:
    """Sites by twenty. A homolog's weight falls by e over a `few` ranks."""
    counts = weighted_counts(residues, np.exp(-_RANKS / few))[:, :GAP] + 0.1 * own
    return counts / counts.sum(axis=1, keepdims=True)


def _of_closest(residues: np.ndarray, own: np.ndarray) -> tuple[Features, Features]:
    """Features by site, and by site and new residue, from `Alignment.closest_residues`.

    The other profiles count the protein itself and merge its near copies. These do neither, so
    they show where it is the protein's own residue that is the odd one out.
    """
    first = np.full((len(own), UNKNOWN + 1), float(len(_RANKS)))
    np.minimum.at(first, (np.arange(len(own)), residues), _RANKS[:, None])
    first = first[:, :GAP]
    any_change = np.where(own == 1, len(_RANKS), first).min(axis=1)
    by_site = {"closest_rank_of_any_change": np.log1p(any_change)}
    by_residue = {"closest_rank_of_new": np.log1p(first)}
    shares = {few: _shares_of_closest(residues, own, few) for few in (1, 3, 8)}
    for few, theirs in shares.items():
        by_site[f"closest_{few}_differ"] = np.sqrt((theirs * (1 - own)).sum(axis=1))
        by_residue[f"closest_{few}_have_new"] = np.sqrt(theirs)
    for few in (1, 3):
        theirs, similarity = shares[few], shares[few] @ BLOSUM62
        of_old, like_old = ((v * own).sum(axis=1, keepdims=True) for v in (theirs, similarity))
        by_residue[f"closest_{few}_side_with_new"] = (theirs + 0.02) / (theirs + of_old + 0.04)
        by_residue[f"closest_{few}_resemble_new"] = similarity - like_old
    return by_site, by_residue


def _products(found: Features, changes: Changes) -> Features:
    """Interactions that are known to matter, and that few proteins need not teach the network."""
    depth = found["log_depth"] / (found["log_depth"] + 1.5) - 0.5
    centred = {name: found[name] for name in found if name.startswith("new_in_")} | {
        "similarity_to_site": found["similarity_to_site"] + 1,
        "distance_to_new": found["distance_to_new"] + 0.7,
        "distance_to_any_change": found["distance_to_any_change"] + 1,
        "conservation": found["conservation_over_protein"],
        "hydropathy_below": found["hydropathy_below"] - 0.6,
        "volume_above": found["volume_above"] - 0.6,
    }
    products = {f"{name}_if_deep": depth * values for name, values in centred.items()}
    products["conservation_if_covered"] = found["conservation_in_all"] * found["coverage"]
    new, old = properties("new", ALONE[changes.new]), properties("old", ALONE[changes.old])
    of_change = {
        "blosum62": (ALONE[changes.old] * BLOSUM62[changes.new]).sum(axis=1) + 1,
        "new_proline": new["new_proline"],
        "old_hydrophobicity": old["old_hydrophobicity"],
    }
    for name in ("hydrophobicity", "volume"):
        of_change[f"{name}_change"] = abs(new[f"new_{name}"] - old[f"old_{name}"]) - 1.1
    products |= {f"{n}_if_conserved": centred["conservation"] * v for n, v in of_change.items()}
    of_site = [f"site_{name}" for name in ("hydrophobicity", "volume", "glycine", "charge")]
    for name in ("hydrophobicity", "volume", "charged", "proline", "charge"):
        for other in (*of_site, "hydrophobicity_along_helix"):
            products[f"new_{name}_by_{other}"] = new[f"new_{name}"] * found[other]
    return products


@compiled
def _scan(
    columns: np.ndarray, identity: np.ndarray, weight: np.ndarray, distance: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For each column: counts in which a row weighs by its `identity` near the site, so that
    misaligned stretches say little; each residue's nearest carrier; the farthest row; and the
    identities of the rows that are closest there."""
    sites = columns.shape[1]
    counts, nearest = np.zeros((sites, UNKNOWN + 1)), np.full((sites, GAP), np.inf)
    farthest, best = np.zeros(sites), np.zeros((sites, CLOSEST))
    for row in range(len(columns)):
        for site in range(sites):
            residue, near = columns[row, site], np.float64(identity[row, site])
            if residue < GAP:
                counts[site, residue] += weight[row] * near
                nearest[site, residue] = min(nearest[site, residue], distance[row])
                farthest[site] = max(farthest[site], distance[row])
                for rank in range(CLOSEST if row and near > best[site, -1] else 0):
                    best[site, rank], near = (
                        max(best[site, rank], near),
                        min(best[site, rank], near),
                    )
    return counts, nearest, farthest, best
