from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from picnc_r.methods.effects.profiles import Homologs
from picnc_r.methods.effects.protein import Protein
from picnc_r.methods.homology.alignment import Alignment, diverse, rows_of_a3m, rows_of_hits
from picnc_r.methods.proteins.amino_acids import (
    AMINO_ACIDS,
    BLOSUM62,
    RESIDUE_NUMBER,
    letters,
    smoothed,
)

PROTEIN = "MKTAYIAKQRQISFVKSHFSRQLEERLGLI"


def hit(row, file=0, protein=PROTEIN):
    """DIAMOND's line for a row that is written out, with blanks outside the hit."""
    start, traceback, run = len(row) - len(row.lstrip()), "", 0
    for ours, theirs in zip(protein[start:], row.strip(), strict=False):
        if ours != theirs:
            traceback += f"{run or ''}{ours}{theirs}"
        run = (run + 1) * (ours == theirs)
    return f"{file}\t{start + 1}\t{traceback}{run or ''}\n".encode()


def changed(protein=PROTEIN, **new):
    return "".join(new.get(f"at{n}", residue) for n, residue in enumerate(protein))


def aligned(hits, protein=PROTEIN):
    return Alignment.of(protein, *rows_of_hits(protein, hits))


def describe(hits, position, new, protein=PROTEIN):
    homologs = Homologs(aligned(b"".join(hits), protein))
    changes = np.full(len(new), position), RESIDUE_NUMBER[letters(new)]
    found = homologs.shares(*changes) | Protein(protein, homologs).evidence(*changes)[1].features
    return {name: list(values) for name, values in found.items() if name != "support"}


def spelled(alignment):
    return ["".join((AMINO_ACIDS + "- ")[n] for n in row) for row in alignment.rows]


def test_tracebacks_with_gaps_on_both_sides_are_anchored_on_the_protein():
    alignment = aligned(b"0\t3\t2YF-G-G3Q-R-12\n")
    assert spelled(alignment) == [PROTEIN, "  TAFIAK--QISFVKSHFSRQ        "]
    assert alignment.distance[1] == pytest.approx(1 / 18)
    assert list(np.flatnonzero(alignment.inserted[1])) == [5]


@given(st.lists(st.text("AKD-", min_size=30, max_size=30), max_size=6), st.integers(0, 29))
def test_counts_and_distances_are_those_of_the_written_rows(rows, position):
    rows = [PROTEIN[:12] + row[12:] for row in rows]
    hits = [hit(row, file) for file, row in enumerate(rows)]
    alignment = aligned(b"".join(hits))
    distances = [
        np.mean([a != b for a, b in zip(PROTEIN, r, strict=True) if b != "-"]) for r in rows
    ]
    np.testing.assert_allclose(alignment.distance[1:], distances, atol=1e-12)
    column = [row[position] for row in rows if row[position] != "-"]
    found = describe(hits, position, "D*")
    assert found["homologs"] == [len(column)] * 2
    if column:
        assert found["same_as_alt"] == pytest.approx([column.count("D") / len(column), 0])
        assert found["same_as_ref"][0] == pytest.approx(
            column.count(PROTEIN[position]) / len(column)
        )
    assert np.isfinite([v for name, v in found.items() if not name.startswith("same")]).all()


def test_a_residue_of_a_close_relative_is_nearer_than_one_of_a_distant_or_of_none():
    close, distant = changed(at5="V"), changed(at5="L", **{f"at{n}": "G" for n in range(10, 19)})
    found = describe([hit(close), hit(distant, 1)], 5, "VLW")
    expected = np.log(np.array([1 / 30, 10 / 30, 10 / 30 + 0.1]) + 0.05)
    assert found["distance_to_new"] == pytest.approx(expected)
    assert found["distance_to_any_change"] == pytest.approx([expected[0]] * 3)


def closest_by_the_letter(rows, position, new):
    """The features of the closest homologs, from written rows of which none is a near copy."""

    def distance(row):
        return np.mean([a != b for a, b in zip(PROTEIN, row, strict=True) if b != "-"])

    def column(at):
        return [row[at] for row in rows if row[at] != "-"][:60]

    def mean(value, few, at=position):
        weights = [0.1, *(np.exp(-rank / few) for rank in range(len(column(at))))]
        return np.average([value(r) for r in (PROTEIN[at], *column(at))], weights=weights)

    def log_rank(is_sought):
        return np.log1p(next((n for n, r in enumerate(column(position)) if is_sought(r)), 60))

    def preference(residue):
        scores = BLOSUM62[AMINO_ACIDS.index(residue)]
        return scores[AMINO_ACIDS.index(new)] - scores[AMINO_ACIDS.index(old)]

    rows, old = sorted(rows, key=distance), PROTEIN[position]
    found = {"rank_of_new": log_rank(new.__eq__), "rank_of_any_change": log_rank(old.__ne__)}
    for few in (1, 3, 8):
        differ = np.array([mean(own.__ne__, few, at) for at, own in enumerate(PROTEIN)])
        of_new, of_old = mean(new.__eq__, few), mean(old.__eq__, few)
        found |= {f"{few}_differ": differ[position] ** 0.5, f"{few}_have_new": of_new**0.5}
        if few < 8:
            found[f"{few}_side_with_new"] = (of_new + 0.02) / (of_new + of_old + 0.04)
            found[f"{few}_resemble_new"] = mean(preference, few)
        for width in (2, 10) if few > 1 else ():
            found[f"{few}_differ_within_{width}"] = smoothed(differ, width)[position] ** 0.5
    for few in (1, 10):
        distances = [distance(row) for row in rows[:few]] or [0.75]
        found[f"{few}_distance"] = np.log(np.mean(distances) + 0.02)
    return {f"closest_{name}": value for name, value in found.items()}


@pytest.mark.parametrize("count", [0, 1, 12, 100])
def test_the_closest_homologs_features_are_those_of_the_written_rows(count):
    rng, rows = np.random.default_rng(count), []
    for _ in range(count):
        sites = rng.choice(np.arange(3, 29), rng.integers(2, 15), replace=False)
        rows.append(changed(at2="W", **{f"at{n}": rng.choice(list("CDN-")) for n in sites}))
    hits = [hit(row, file) for file, row in enumerate(rows)]
    for position, new in product((0, 2, 9, 20), "DW"):
        found = {n: v for n, (v,) in describe(hits, position, new).items() if "closest" in n}
        is_aligned = [True, *(row[position] != "-" for row in rows)]
        coverage = np.average(is_aligned, weights=aligned(b"".join(hits)).closeness)
        expected = closest_by_the_letter(rows, position, new) | {"closest_coverage": coverage}
        assert found == pytest.approx(expected)


def test_the_closest_homologs_side_with_a_change_to_their_residue_and_not_with_its_reverse():
    hits = [hit(changed(at5="V", **{f"at{10 + file}": "W"}), file) for file in range(3)]
    protein = Protein(PROTEIN, Homologs(aligned(b"".join(hits))))
    change = np.array([5]), RESIDUE_NUMBER[letters("V")]
    forth, back = (protein.evidence(*change, back=own)[1].features for own in (False, True))
    assert forth["closest_3_side_with_new"] > 0.9
    assert back["closest_3_side_with_new"] < 0.1


def test_a_residue_that_a_clade_shares_is_one_change_on_the_tree():
    clade = {"at5": "V", "at10": "G", "at11": "G"}
    rows = [changed(**clade, at20="W", at21="W"), changed(**clade), changed(at5="V", at25="W")]
    rows[2] = rows[2].replace("GLI", "WWW")
    rows.append(changed(**clade, at20="W", at21="W", at22="W").replace("YV", "Y-"))
    alignment = aligned(b"".join(hit(row, file) for file, row in enumerate(rows)))
    assert list(alignment.parent) == [0, 2, 0, 0, 1]
    found = alignment.changes_on_tree(alignment.rows, np.ones(5))
    assert found.arrivals[5, AMINO_ACIDS.index("V")] == found.departures[5] == 2
    assert found.arrivals[10].sum() == found.arrivals[20].sum() == 1
    assert found.length[[5, 10]] == pytest.approx([10 / 30, 10 / 30 + 1 / 29])
    assert found.own_length[10] == pytest.approx(8 / 30)


def test_isoforms_count_once_but_the_same_protein_in_another_species_counts():
    row = changed(at5="V", at20="K")
    once, isoforms = describe([hit(row)], 20, "K"), [hit(row), hit(" " * 8 + row[8:]), hit(row)]
    assert describe(isoforms, 20, "K") == once
    assert describe([hit(row), hit(row, 1)], 20, "K")["homologs"] == [2]


def test_an_allele_in_another_strain_does_not_vouch_for_itself():
    protein = PROTEIN * 3
    found = describe([hit(changed(protein, at40="P"), 0, protein)], 40, "P", protein)
    assert found["homologs"] == [0]


def test_tree_scores_add_up_divergence_and_the_part_that_kept_the_residue():
    first = changed(**{f"at{n}": "G" for n in range(9)})
    second = changed(**{f"at{n}": "W" for n in range(18, 30)})
    scores = aligned(hit(first) + hit(second, 1)).tree_scores()
    np.testing.assert_allclose(scores[[0, 10, 20]], [[0.7, 0.4], [0.7, 0.7], [0.7, 0.3]])


def test_blosum62_is_the_published_matrix():
    at = AMINO_ACIDS.index
    assert (BLOSUM62 == BLOSUM62.T).all() and BLOSUM62.trace() == 116
    assert [BLOSUM62[at(a), at(b)] for a, b in ("WW", "DE", "IV", "FY", "DL")] == [11, 2, 3, 3, -4]


def test_a3m_gives_the_rows_that_a_traceback_gives():
    lines = [PROTEIN.encode(), b"--TAFggIAK--QISFVKSHFSRQ--------"]
    expected, _ = rows_of_hits(PROTEIN, b"0\t3\t2YF-G-G3Q-R-12\n")
    np.testing.assert_array_equal(rows_of_a3m(iter(lines))[1:], expected)


def test_near_copies_make_room_for_diverse_rows():
    rng = np.random.default_rng(0)
    copies = np.where(rng.random((2000, 200)) < 0.01, 1, 0)
    kept = diverse(np.vstack([copies, rng.integers(20, size=(30, 200))]).astype(np.uint8))
    assert list(kept) == [*range(150), *range(2000, 2030)]
