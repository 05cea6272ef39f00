"""Marker quality control."""

from collections import Counter
from collections.abc import Iterator

import numba
import numpy as np
import pandas as pd

from picnc_r.breeding.options import MarkerOptions
from picnc_r.errors import PicncError
from picnc_r.io.genotypes.blocks import Block, Genotypes
from picnc_r.running import journal

# Lowest minor allele frequency, and highest missing and heterozygous shares.
_PRESETS = {"missing": (0.0, 0.5, 1.0), "inbred": (0.05, 0.2, 0.05), "none": (0.0, 1.0, 1.0)}
_FREQUENCY_EDGES = np.linspace(0, 0.5, 21)
_ROUNDING = 1e-12


class UncalledIndividuals(Exception):
    """Some have no call at any marker that passed. Its argument is their names."""


class QualityControl:
    """Filters a stream of markers, and counts what it sees."""

    def __init__(self, options: MarkerOptions) -> None:
        chosen = (options.min_maf, options.max_missing, options.max_het)
        pairs = zip(chosen, _PRESETS[options.qc], strict=True)
        self._limits = [preset if value is None else value for value, preset in pairs]
        self.counts: Counter[str] = Counter()
        self._spectrum = np.zeros(len(_FREQUENCY_EDGES) - 1, np.int64)

    def passed(self, genotypes: Genotypes) -> Iterator[tuple[Block, bool]]:
        """The markers that pass, and whether any of their calls is missing."""
        lowest_maf, most_missing, most_heterozygous = self._limits
        individuals = len(genotypes.ids)
        uncalled = np.arange(individuals)
        for block in genotypes.blocks:
            called, copies, heterozygous = _tally(block.dosages).T
            maf = 0.5 - np.abs(copies / (2 * called.clip(1)) - 0.5)
            faults = {
                "missing calls": (1 - called / individuals > most_missing + _ROUNDING)
                | (called == 0),
                "a rare allele": maf < lowest_maf - _ROUNDING,
                "heterozygotes": heterozygous / called.clip(1) > most_heterozygous + _ROUNDING,
            }
            kept = np.ones(len(block), bool)
            for reason, fails in faults.items():
                self.counts[f"markers dropped for {reason}"] += int((fails & kept).sum())
                kept &= ~fails
            missing = int((individuals - called[kept]).sum())
            self.counts["markers read"] += len(block)
            self.counts["markers kept"] += int(kept.sum())
            self.counts["calls imputed"] += missing
            self.counts["heterozygous calls"] += int(heterozygous[kept].sum())
            self._spectrum += np.histogram(maf[kept], _FREQUENCY_EDGES)[0]
            if kept.any():
                block = block if kept.all() else block.take(np.flatnonzero(kept))
                uncalled = uncalled[np.isnan(block.dosages[:, uncalled]).all(axis=0)]
                yield block, missing > 0
        if 0 < len(uncalled) < individuals:
            raise UncalledIndividuals(genotypes.ids[uncalled])
        self._conclude(genotypes.name, individuals)

    def _conclude(self, name: str, individuals: int) -> None:
        for what, number in self.counts.items():
            journal.count(what, number)
        read, kept = self.counts["markers read"], self.counts["markers kept"]
        dropped = [f"{n:,} {what}" for what, n in self.counts.items() if n and "dropped" in what]
        if not read:
            raise PicncError(f"{name} has no markers.")
        if not kept:
            raise PicncError(
                f"No marker of {name} passes quality control ({'; '.join(dropped)}). "
                "Loosen --qc, --min-maf, --max-missing or --max-het."
            )
        share = self.counts["calls imputed"] / (kept * individuals)
        parts = [f"{individuals:,} individuals", f"{kept:,} of {read:,} markers kept", *dropped]
        journal.note("Genotypes: " + "; ".join(parts) + f"; {share:.1%} of calls imputed")

    @property
    def spectrum(self) -> pd.DataFrame:
        middles = (_FREQUENCY_EDGES[1:] + _FREQUENCY_EDGES[:-1]) / 2
        return pd.DataFrame({"maf": middles, "markers": self._spectrum})


@numba.njit(cache=True, nogil=True, fastmath={"reassoc"})
def _tally(dosages: np.ndarray) -> np.ndarray:
    """For each marker: calls, copies of the counted allele, and heterozygotes."""
    tallies = np.empty((len(dosages), 3))
    for marker in range(len(dosages)):
        called = copies = heterozygous = np.float32(0)
        for i in range(dosages.shape[1]):
            dosage = dosages[marker, i]
            called += np.float32(dosage >= 0)
            copies += dosage if dosage >= 0 else np.float32(0)
            heterozygous += np.float32((dosage > 0.5) & (dosage < 1.5))
        tallies[marker] = called, copies, heterozygous
    return tallies
