"""The sources of evidence on amino-acid changes. None sees a change's frequency or its bases.

Each source describes the changes of one protein by named features, which the weights join.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from picnc_r.methods.effects.structures import Structure
from picnc_r.methods.proteins.amino_acids import (
    AMINO_ACIDS,
    BACKGROUND,
    BLOSUM62,
    GAP,
    numbers,
    smoothed,
)

Features = dict[str, np.ndarray]


def _among(residues: str) -> np.ndarray:
    return np.isin(list(AMINO_ACIDS), list(residues)).astype(float)


# In the order of AMINO_ACIDS.
_MEASURED = {
    # Kyte and Doolittle 1982.
    "hydropathy": numbers(
        "1.8 2.5 -3.5 -3.5 2.8 -.4 -3.2 4.5 -3.9 3.8 1.9 -3.5 -1.6 -3.5 -4.5 -.8 -.7 4.2 -.9 -1.3"
    ),
    # Zamyatnin 1972, in cubic angstroms.
    "volume": numbers(
        "88.6 108.5 111.1 138.4 189.9 60.1 153.2 166.7 168.6 166.7 "
        "162.9 114.1 112.7 143.8 173.4 89.0 116.1 140.0 227.8 193.6"
    ),
    # Fauchere and Pliska 1983: the transfer from water to octanol.
    "hydrophobicity": numbers(
        ".31 1.54 -.77 -.64 1.79 0 .13 1.8 -.99 1.7 1.23 -.6 .72 -.22 -1.01 -.04 .26 1.22 2.25 .96"
    ),
    # Pace and Scholtz 1998, in kcal/mol; proline's is capped, as it has a feature of its own.
    "helix_cost": numbers(
        "0 .68 .69 .4 .54 1 .61 .41 .26 .21 .24 .65 1 .39 .21 .5 .66 .61 .49 .53"
    ),
    "charge": _among("KR") - _among("DE"),
    "charged": _among("DEKR"),
    "aromatic": _among("FWYH"),
    "branched": _among("ITV"),
    "capping": _among("DNST"),
    "proline": _among("P"),
    "glycine": _among("G"),
    "cysteine": _among("C"),
}
# In standard units over the residues of proteins, so that their products are centred too.
_CENTRED = {name: values - BACKGROUND @ values for name, values in _MEASURED.items()}
PROPERTIES = {name: values / np.sqrt(BACKGROUND @ values**2) for name, values in _CENTRED.items()}
_TABLE = np.column_stack(list(PROPERTIES.values()))
DISORDER_PRONE = _among("DEKNPQS")
# By residue number: the shares of the twenty residues. An unknown one may be any.
ALONE = np.vstack([np.eye(GAP), BACKGROUND, BACKGROUND])


@dataclass(frozen=True, eq=False)
class Changes:
    """Substitutions in one protein, as residue numbers."""

    sequence: np.ndarray
    position: np.ndarray  # by change, from 0
    old: np.ndarray  # the sequence's residue, unless the change leads back to it
    new: np.ndarray  # one of the twenty


@dataclass(frozen=True, eq=False)
class Evidence:
    """What one source says of each change."""

    name: str  # the source, as in weights.tsv
    features: Mapping[str, np.ndarray]
    presence: np.ndarray | float = 1.0  # from 0, where it has no say, to 1

    def __getitem__(self, rows: slice | np.ndarray) -> "Evidence":
        features = {name: values[rows] for name, values in self.features.items()}
        presence = self.presence[rows] if isinstance(self.presence, np.ndarray) else self.presence
        return Evidence(self.name, features, presence)


def properties(prefix: str, shares: np.ndarray) -> Features:
    """The mean properties of each row of `shares`, which has a column a residue."""
    return {f"{prefix}_{n}": v for n, v in zip(PROPERTIES, (shares @ _TABLE).T, strict=True)}


def around(name: str, values: np.ndarray, position: np.ndarray) -> Features:
    """A residue's neighbours: the next ones, those on its side of a strand or a helix, and all."""
    padded = np.concatenate([[values.mean()] * 7, values, [values.mean()] * 7])

    def mean_at(*steps: int) -> np.ndarray:
        pairs = (padded[position + 7 + s] + padded[position + 7 - s] for s in steps)
        return sum(pairs, np.zeros(len(position))) / (2 * len(steps))

    return {
        f"{name}_adjacent": mean_at(1),
        f"{name}_along_strand": mean_at(2),
        f"{name}_along_helix": mean_at(3, 4, 7),
        f"{name}_nearby": smoothed(values, 6)[position],
    }


def surroundings(profile: np.ndarray, position: np.ndarray) -> Features:
    """The kind of stretch that a site lies in, from the shares of the residues at each site."""
    return {
        **around("hydrophobicity", profile @ PROPERTIES["hydrophobicity"], position),
        "prolines_nearby": smoothed(profile @ PROPERTIES["proline"], 2)[position],
        "glycines_nearby": smoothed(profile @ PROPERTIES["glycine"], 2)[position],
        "charge_nearby": smoothed(profile @ PROPERTIES["charge"], 4)[position],
        "disorder_nearby": smoothed(profile @ DISORDER_PRONE, 8)[position],
    }


def of_sequence(changes: Changes) -> Evidence:
    """The two residues and the sequence around them, which are always known."""
    old, new, position = ALONE[changes.old], changes.new, changes.position
    features = properties("old", old) | properties("new", ALONE[new])
    for name in ("hydrophobicity", "volume", "charge"):
        features[f"{name}_change"] = abs(features[f"new_{name}"] - features[f"old_{name}"])
    return Evidence(
        "substitution",
        {
            **features,
            **surroundings(ALONE[changes.sequence], position),
            "blosum62": (old * BLOSUM62[new]).sum(axis=1),
            "blosum62_of_old": old @ BLOSUM62.diagonal(),
            "near_start": np.exp(-position / 6),
            "near_end": np.exp((position + 1 - len(changes.sequence)) / 6),
        },
    )


def of_structure(changes: Changes, structure: Structure, conservation: np.ndarray) -> Evidence:
    """The site's burial and backbone, and what lies near it in space.

    `conservation` is by residue, and 0 without relatives.
    """
    own, position = ALONE[changes.sequence], changes.position
    nearby = {
        "conservation": conservation - conservation.mean(),
        "accessibility": structure.features["accessibility"],
        "hydrophobicity": own @ PROPERTIES["hydrophobicity"],
        "charge": own @ PROPERTIES["charge"],
    }
    by_site = structure.features | {
        f"{name}_in_space": structure.mean_nearby(values) for name, values in nearby.items()
    }
    features = {name: values[position] for name, values in by_site.items()}
    gain = properties("gain", ALONE[changes.new] - ALONE[changes.old])
    buried = (1 - 2 * features["accessibility"]).clip(0)
    features |= {
        "buried_hydrophobicity": buried * gain["gain_hydrophobicity"],
        "buried_growth": buried * gain["gain_volume"].clip(0),
        "buried_cavity": buried * (-gain["gain_volume"]).clip(0),
        "buried_charge": buried * gain["gain_charged"],
        "repulsion": features["charge_in_space"] * gain["gain_charge"],
        "helix_weakened": features["helix"] * gain["gain_helix_cost"],
        "proline_at_bond": features["amide_bonded"] * gain["gain_proline"],
        "glycine_at_turn": features["sin_phi"].clip(0) * gain["gain_glycine"],
    }
    return Evidence("structures", features, structure.is_known[position].astype(float))


def ranked(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """For each of `values`, the share of `among` that is lower."""
    return np.sort(among, axis=None).searchsorted(values - 1e-9) / among.size


def of_language_model(changes: Changes, log_p: np.ndarray) -> Features:
    """From a language model's log probabilities, residues by twenty."""
    position, new, old = changes.position, changes.new, ALONE[changes.old]
    shares, mean = np.exp(log_p), log_p.mean(axis=1)
    entropy, centred = -(shares * log_p).sum(axis=1), log_p - mean[:, None]
    of_old, of_new = (log_p[position] * old).sum(axis=1), log_p[position, new]
    spread, nearby = log_p.std(axis=1)[position], np.apply_along_axis(smoothed, 0, centred, 1.5)
    # The model sees the old residue and favours it, but has no such bias among the others.
    others = shares[position] * (1 - old) + 1e-9
    others /= others.sum(axis=1, keepdims=True)
    # Its scale differs between proteins, so some features are relative to the protein.
    ratios = log_p - (log_p * ALONE[changes.sequence]).sum(axis=1, keepdims=True)
    in_protein = (of_new - of_old - ratios.mean()) / (ratios.std() + 0.01)
    site_in_protein = (mean[position] - mean.mean()) / (mean.std() + 0.01)
    of_site = ratios.mean(axis=1)
    return {
        "log_ratio": of_new - of_old,
        "log_ratio_of_site": mean[position] - of_old,
        "of_old": of_old,
        "of_new": of_new,
        "of_protein": np.full(len(position), mean.mean()),
        "entropy": entropy[position],
        "spread": spread,
        "similarity": (shares[position] * BLOSUM62[new]).sum(axis=1),
        "new_in_site": centred[position, new] / (spread + 0.01),
        "new_among_others": np.log(others[np.arange(len(new)), new]),
        "entropy_of_others": -(others * np.log(others)).sum(axis=1),
        "log_ratio_in_protein": in_protein,
        "log_ratio_in_protein_if_unsure": in_protein * (mean.mean() + 6),
        "site_in_protein": site_in_protein,
        "new_by_site_in_protein": centred[position, new] * site_in_protein,
        "log_ratio_rank": ranked(of_new - of_old, ratios),
        "site_rank": ranked(of_site[position], of_site),
        "entropy_rank": ranked(entropy[position], entropy),
        "new_nearby": nearby[position, new],
        "new_anywhere": centred.mean(axis=0)[new],
        **around("site", mean, position),
        **properties("others", others),
        **{
            f"leans_to_{name}": (centred[position] * (1 - old)) @ PROPERTIES[name]
            for name in ("hydrophobicity", "volume", "proline")
        },
    }
