"""Find the markers of one file in another, by position or name, and by their alleles."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

_UNKNOWN = ["", "0", ".", "N"]  # the second allele of a marker that does not vary, for one
_COMPLEMENTS = {"A": "T", "C": "G", "G": "C", "T": "A"}


def allele_pairs(markers: pd.DataFrame) -> pd.Series:
    """The two alleles, in one spelling whichever of them a file counts."""
    ref, alt = markers["ref"].str.upper(), markers["alt"].str.upper()
    return ref.where(ref < alt, alt) + "/" + alt.where(ref < alt, ref)


def _alleles(markers: pd.DataFrame) -> np.ndarray:
    """Markers by REF and ALT, with '' for an unknown allele."""
    alleles = (markers[column].str.upper() for column in ("ref", "alt"))
    return np.column_stack([column.mask(column.isin(_UNKNOWN), "") for column in alleles])


def _complement(alleles: np.ndarray) -> np.ndarray:
    bases = pd.Series(alleles.ravel(), dtype=object).map(_COMPLEMENTS).fillna("?")
    return bases.to_numpy().reshape(alleles.shape)


def hides_strand(markers: pd.DataFrame) -> np.ndarray:
    """A/T and C/G read alike on both strands, and one allele alone tells nothing."""
    alleles = _alleles(markers)
    return (alleles == "").any(axis=1) | (_complement(alleles[:, 0]) == alleles[:, 1])


class _Lookup:
    """The rows that have each value of a column."""

    def __init__(self, values: pd.Series) -> None:
        codes, distinct = pd.factorize(values)
        self._values, self._rows = pd.Index(distinct), values.index[codes.argsort(kind="stable")]
        self._starts = np.r_[0, np.bincount(codes).cumsum()]

    def pairs(self, values: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """Each place in `values` beside each of our rows that has the same value."""
        codes = self._values.get_indexer(values)
        places = np.flatnonzero(codes >= 0)
        starts, counts = self._starts[codes[places]], np.diff(self._starts)[codes[places]]
        runs = np.arange(counts.sum()) + np.repeat(starts - (counts.cumsum() - counts), counts)
        return np.repeat(places, counts), self._rows[runs].to_numpy()


class MarkerIndex:
    """A file's markers. Its searches give a row for each marker that was found:

    `row` among those sought, `partner` among ours, whether the two count different alleles
    (`swapped`), and whether they are read on different strands (`other_strand`).
    """

    def __init__(self, markers: pd.DataFrame, either_strand: bool = False) -> None:
        self._markers, self._either_strand = markers, either_strand
        once = markers.drop_duplicates(["marker", "chrom", "pos", "ref", "alt"])
        self._positions = _Lookup(once["pos"][once["pos"] > 0])
        self._names = _Lookup(once["marker"][~once["marker"].isin(["", "."])])
        self._alleles = _alleles(markers)

    def by_position(self, markers: pd.DataFrame, spelling: Mapping[str, str]) -> pd.DataFrame:
        """`spelling` gives our name for each of their chromosomes."""
        rows, partners = self._positions.pairs(markers["pos"])
        theirs = markers["chrom"].iloc[rows].map(spelling).to_numpy()
        same = theirs == self._markers["chrom"].iloc[partners].to_numpy()
        return self._agreeing(markers, rows[same], partners[same], needs_allele=True)

    def by_name(self, markers: pd.DataFrame) -> pd.DataFrame:
        return self._agreeing(markers, *self._names.pairs(markers["marker"]), needs_allele=False)

    def _agreeing(
        self, markers: pd.DataFrame, rows: np.ndarray, partners: np.ndarray, needs_allele: bool
    ) -> pd.DataFrame:
        """Of each marker's candidates, the one whose alleles fit best, if one does."""
        theirs, ours = _alleles(markers.iloc[rows]), self._alleles[partners]
        readings = [ours, ours[:, ::-1]]
        fits = [(theirs == read).all(axis=1) & (read != "").all(axis=1) for read in readings]
        fits += [
            (_complement(theirs) == read).all(axis=1) & self._either_strand for read in readings
        ]
        has_allele = (theirs != "").any(axis=1) & (ours != "").any(axis=1)
        loose = [
            ((theirs == read) | (theirs == "") | (read == "")).all(axis=1)
            & (has_allele | (not needs_allele))
            for read in readings
        ]
        # With one allele each, A against A is the same way round, and A against G is swapped.
        agrees = ((theirs == readings[1]) & (theirs != "")).any(axis=1)
        fits += [loose[0] & ~(loose[1] & agrees), loose[1]]
        fit = np.select(fits, range(len(fits)), -1)
        found = pd.DataFrame({"row": rows, "partner": partners, "fit": fit // 2})
        found = found.assign(swapped=fit % 2 == 1, other_strand=fit // 2 == 1)[fit >= 0]
        found = found[found["fit"] == found.groupby("row")["fit"].transform("min")]
        # One SNP may stand twice in a file, under two names; any other tie is undecided.
        is_twin = needs_allele & (found["fit"] < 2)
        undecided = found["row"].duplicated(keep=False) & ~is_twin
        return found[~undecided].drop_duplicates("row").drop(columns="fit")
