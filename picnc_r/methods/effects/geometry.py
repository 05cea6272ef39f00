"""What a structure says of each residue: how buried it is, its backbone, and its neighbours."""

import numpy as np

from picnc_r.io.structures import Atoms
from picnc_r.methods.homology.alignment import compiled
from picnc_r.methods.proteins.amino_acids import RESIDUE_NUMBER, letters, numbers, smoothed

_PLACED = 0.5  # the pLDDT under which a residue's place means nothing, so that it buries no other
_PROBE = 1.4  # water's radius
_RADII = {"C": 1.87, "N": 1.65, "O": 1.4}  # and 1.85 for sulphur and the rest
_POINTS = 64
_BOND, _CONTACT = 3.5, 4.5  # the longest hydrogen bond, and contact
# Tien and others 2013: each residue's greatest accessible area, by residue number.
_LARGEST_AREA = numbers(
    "129 167 193 223 240 104 224 197 236 201 224 195 159 225 274 155 172 174 285 263 200 200"
)


def describe_chain(sequence: str, atoms: Atoms) -> dict[str, np.ndarray]:
    """By residue: its features, and the place of its side chain as `x`, `y` and `z`."""
    from scipy.spatial import cKDTree

    length, xyz, residue = len(sequence), atoms.xyz, atoms.residue
    n, ca, c = (_one_a_residue(atoms, name) for name in ("N", "CA", "C"))
    # An ideal C-beta, which glycine gets too (Yang and others 2020).
    beta = ca - 0.5827 * np.cross(ca - n, c - ca) + 0.5680 * (ca - n) - 0.5407 * (c - ca)
    element = atoms.name.astype("U1")
    is_side = ~np.isin(atoms.name, ["N", "CA", "C", "O", "OXT"])
    is_placed = atoms.confidence >= _PLACED

    def both_ways(points: np.ndarray, reach: float, owner: np.ndarray) -> np.ndarray:
        pairs = cKDTree(points).query_pairs(reach, output_type="ndarray")
        if not is_placed.all():
            first, second = owner[pairs.T]
            pairs = pairs.compress(
                (is_placed[first] & is_placed[second]) | (abs(first - second) <= 2), axis=0
            )
        return np.hstack([pairs.T, pairs.T[::-1]])

    def by_residue(owner: np.ndarray, values: np.ndarray) -> np.ndarray:
        return np.bincount(owner, values, length)

    radius = _PROBE + np.select([element == e for e in _RADII], list(_RADII.values()), 1.85)
    one, other = both_ways(xyz, 2 * radius.max(), residue)
    area = _exposed(xyz, radius, one, other, _sphere()).mean(axis=1) * 4 * np.pi * radius**2
    largest = _LARGEST_AREA[RESIDUE_NUMBER[letters(sequence)]]
    rsa = by_residue(residue, area) / largest
    gap = np.sqrt(sum((axis[one] - axis[other]) ** 2 for axis in xyz.T))
    is_near = np.flatnonzero(gap < _CONTACT)
    one, other, gap = one[is_near], other[is_near], gap[is_near]
    owner = residue[one]
    apart = abs(owner - residue[other])
    is_polar = (element == "N") | (element == "O")
    bonded = (gap < _BOND) & (apart > 1) & is_polar[one] & is_polar[other]
    touching = is_side[one] & (apart > 1)
    found = {
        "accessibility": rsa,
        "root_accessibility": np.sqrt(rsa),
        "side_chain_accessibility": by_residue(residue, area * (is_side | (atoms.name == "CA")))
        / (largest - 40),
        "accessibility_nearby": smoothed(rsa, 2),
        "side_chain_contacts": np.log1p(by_residue(owner, touching)),
        "distant_contacts": np.log1p(by_residue(owner, touching & (apart > 8))),
        "amide_bonded": by_residue(owner, bonded & (atoms.name == "N")[one] & (apart > 2)) > 0,
        "side_chain_bonds": by_residue(owner, bonded & is_side[one]).clip(0, 3),
        "confidence": atoms.confidence,
        "confidence_nearby": smoothed(atoms.confidence, 5),
    }
    one, other = both_ways(beta, 14, np.arange(length))
    towards, side = beta[other] - beta[one], (beta - ca)[one]
    gap = np.linalg.norm(towards, axis=1)
    facing = (towards * side).sum(axis=1) / (gap * np.linalg.norm(side, axis=1) + 1e-9)
    within = {reach: 1 / (1 + np.exp(gap - reach)) for reach in (6, 9, 12)}
    found |= {f"neighbours_within_{reach}": by_residue(one, near) for reach, near in within.items()}
    found["neighbours_ahead"] = by_residue(one, within[9] * ((facing + 0.5) / 1.5).clip(0) ** 2)
    return found | _backbone(n, ca, c) | dict(zip("xyz", beta.T, strict=True))


def _one_a_residue(atoms: Atoms, name: str) -> np.ndarray:
    places = np.empty((len(atoms.confidence), 3))
    places[atoms.residue[atoms.name == name]] = atoms.xyz[atoms.name == name]
    return places


def _backbone(n: np.ndarray, ca: np.ndarray, c: np.ndarray) -> dict[str, np.ndarray]:
    """The sines and cosines of phi and psi, which are 0 at the chain's ends and breaks."""
    is_joined = np.linalg.norm(c[:-1] - n[1:], axis=1) < 2
    phi = np.append(0, _torsion(c[:-1], n[1:], ca[1:], c[1:]) * is_joined)
    psi = np.append(_torsion(n[:-1], ca[:-1], c[:-1], n[1:]) * is_joined, 0)
    is_helix = (abs(np.angle(phi, True) + 65) < 35) & (abs(np.angle(psi, True) + 40) < 35)
    helix = np.pad(is_helix, 3).astype(float)
    return {
        "sin_phi": phi.imag,
        "cos_phi": phi.real,
        "sin_psi": psi.imag,
        "cos_psi": psi.real,
        "helix": is_helix,
        "helix_before": (helix[:-6] + helix[1:-5] + helix[2:-4]) / 3,
        "helix_after": (helix[4:-2] + helix[5:-1] + helix[6:]) / 3,
    }


def _torsion(a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray) -> np.ndarray:
    """As complex numbers of length 1."""
    first, second = np.cross(b - a, c - b), np.cross(c - b, d - c)
    sine = np.linalg.norm(c - b, axis=1) * ((b - a) * second).sum(axis=1)
    return np.exp(1j * np.arctan2(sine, (first * second).sum(axis=1)))


def _sphere() -> np.ndarray:
    """3 by evenly spread points, along a golden spiral."""
    step = np.arange(_POINTS)
    z, turn = 1 - (2 * step + 1) / _POINTS, np.pi * (3 - np.sqrt(5)) * step
    return np.array([np.sqrt(1 - z**2) * np.cos(turn), np.sqrt(1 - z**2) * np.sin(turn), z])


@compiled
def _exposed(
    xyz: np.ndarray, radius: np.ndarray, one: np.ndarray, other: np.ndarray, sphere: np.ndarray
) -> np.ndarray:
    """Atoms by points of the surface: those in no other atom (Shrake and Rupley 1973)."""
    is_open = np.ones((len(xyz), sphere.shape[1]), np.bool_)
    for pair in range(len(one)):
        a, b = one[pair], other[pair]
        x, y, z = xyz[b, 0] - xyz[a, 0], xyz[b, 1] - xyz[a, 1], xyz[b, 2] - xyz[a, 2]
        limit = (radius[a] ** 2 + x * x + y * y + z * z - radius[b] ** 2) / (2 * radius[a])
        for point in range(sphere.shape[1]):
            is_open[a, point] &= (
                x * sphere[0, point] + y * sphere[1, point] + z * sphere[2, point] < limit
            )
    return is_open
