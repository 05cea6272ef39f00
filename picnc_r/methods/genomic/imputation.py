"""Fill missing calls from the nearest neighbours, the mode or the mean, whichever is tested best.

Neighbours are the individuals that differ least in a window of markers, and they vote (NPUTE;
Roberts and others 2007). The window is of the markers on either side, by position or else by name,
or of those most correlated (LD-kNNi; Money and others 2015). Known calls are hidden to choose among
these. By default, the order in which markers or individuals are given never matters.
"""

from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np

from picnc_r.core import log
from picnc_r.core.errors import PicncError
from picnc_r.core.memory import slices
from picnc_r.core.workers import ALL_CORES, Workers
from picnc_r.io.genotypes.blocks import block_length, stacked
from picnc_r.methods.genomic.alignment import AlignedCalls
from picnc_r.methods.genomic.packed import CallStore, PackedCalls
from picnc_r.methods.genomic.panel import Panel
from picnc_r.methods.genomic.votes import strongest, vote, with_gaps

Method = Literal["auto", "neighbours", "mode", "mean"]
Window = Literal["adjacent", "correlated", "none"]

_TRIAL_MARKERS, _HIDDEN_PARTS = 512, 10
_WORTH_IT, _GOOD_ENOUGH = 0.9, 0.25  # of the mean's squared error
_MOST_CORRELATES = 8192  # markers among which a window is sought
_SPARE_CORRELATES = 4  # times as many are listed, for an individual that lacks the first
_SPARSE, _FEWEST_TESTED = 0.1, 20  # a candidate that lacks such a share is tested on its own calls
# A guessed call varies as much as a true one, so half of its squared error is counted already.
_OF_A_WHOLE_CALL = 0.5
_MARKERS_A_TASK = 128


class Imputer:
    """Fills calls from a panel's individuals, and knows how well it does that.

    Args:
        panel: The donors.
        method: `auto` takes neighbours if they restore hidden calls better than the mean.
            `neighbours` insists, and also says that markers without positions are in their order.
        reach: Half the number of markers in a window.
        workers: Who shares the markers.
    """

    def __init__(
        self, panel: Panel, method: Method = "auto", reach: int = 16, workers: Workers = ALL_CORES
    ) -> None:
        self._panel, self._reach, self._workers, self._is_free = (
            panel,
            reach,
            workers,
            method == "auto",
        )
        self._donors = _rounded(panel.calls)
        is_given = "neighbours" in (method, panel.impute) and not panel.places[1].any()
        self._order = np.arange(len(panel.markers)) if is_given else panel.order
        self.window: Window | None = None  # for the mean
        self.error = 1.0  # its squared error on hidden calls, as a multiple of the mean's
        if panel.ploidy > 2 and method not in ("auto", "mean"):
            raise PicncError("Neighbours and the mode need diploid calls. Give ``impute=mean``.")
        if method == "mean" or panel.ploidy > 2:
            self._is_free = False
            return
        window: Window = "none" if method == "mode" else "adjacent"
        error = self._tested(window)
        # Adjacent markers need no estimates, so only a large gain displaces them.
        if window == "adjacent" and error > _GOOD_ENOUGH:
            other = self._tested("correlated")
            if other < error / 2 or other <= _WORTH_IT < error:
                window, error = "correlated", other
        if error <= _WORTH_IT or not self._is_free:
            self.window, self.error = window, error

    def __str__(self) -> str:
        if self.window is None:
            return "the mean" + (
                ", which neighbours do not beat on hidden calls" if self._is_free else ""
            )
        source = "the mode" if self.window == "none" else f"neighbours at {self.window} markers"
        return f"{source}, with {self.error:.0%} of the mean's squared error on hidden calls"

    # --- Windows.

    @cached_property
    def _rank(self) -> np.ndarray:
        return np.argsort(self._order)

    def _spread_over_genome(self, most: int) -> np.ndarray:
        """So many of the markers that vary."""
        varying = self._order[np.abs(self._panel.means[self._order] - 1) < 1]
        return varying[:: len(varying) // most + 1]

    @cached_property
    def _correlates(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rows = self._spread_over_genome(_MOST_CORRELATES)
        return rows, *_standardised(self._donors.dosages(rows))

    def _windows(self, window: Window, rows: np.ndarray, calls: PackedCalls) -> np.ndarray:
        """For markers with these calls, the markers of each one's window, padded with -1."""
        if window == "none":
            return np.full((len(rows), 1), -1)
        if window == "correlated":
            others, theirs, they_have = self._correlates
            ours, we_have = _standardised(calls.dosages(np.arange(len(rows))))
            strength = np.abs(ours @ theirs.T)
            # As if among those who have both calls, lest markers be paired for sharing their gaps.
            strength *= np.sqrt(they_have.sum(axis=1))
            if not they_have.all():
                strength /= np.maximum(
                    we_have @ they_have.T, we_have.sum(axis=1, keepdims=True) / 4 + 1
                )
            strength[rows[:, None] == others] = 0
            width = _SPARE_CORRELATES * 2 * self._reach
            return np.append(others, -1)[strongest(strength, width)]
        chrom = self._panel.places[0]
        at = self._rank[rows, None] + np.r_[1 - self._reach : 0, 1 : self._reach + 1]
        beside = self._order.take(at, mode="clip")
        is_beside = (at >= 0) & (at < len(chrom)) & (chrom[beside] == chrom[rows, None])
        return np.where(is_beside, beside, -1)

    # --- Hiding known calls.

    def _tested(self, window: Window) -> float:
        """At some markers a tenth of the calls are hidden, from the choice of window too. Gaps come
        in runs, so the window also loses those of an individual that really lacks that marker."""
        markers, ids = self._spread_over_genome(_TRIAL_MARKERS), self._panel.ids
        if not len(markers):
            return 1.0
        repeats = min(_TRIAL_MARKERS // len(markers), _HIDDEN_PARTS)
        rows, part = markers.repeat(repeats), np.argsort(ids.argsort()) % _HIDDEN_PARTS
        truth = self._donors.dosages(rows)
        shown = np.where(np.arange(len(rows))[:, None] % _HIDDEN_PARTS == part, np.nan, truth)
        calls = _packed(shown)
        windows, by_name = self._windows(window, rows, calls), ids.argsort()
        for k, own in enumerate(windows):
            if len(lacking := by_name[np.isnan(truth[k, by_name])]):
                own[np.isnan(self._donors.dosages(own, lacking[[k % len(lacking)]])[:, 0])] = -1
        voted = self._voted(self._donors, windows, calls, calls.data.copy())
        guesses = PackedCalls(voted, len(ids)).dosages(np.arange(len(rows)))
        of_guess, of_mean = (
            np.nansum((guess - truth) ** 2, where=np.isnan(shown), dtype=np.float64)
            for guess in (guesses, _means(shown))
        )
        return float(of_guess / of_mean) if of_mean else 1.0

    def _tested_on(self, takers: PackedCalls) -> np.ndarray:
        """The error for each of some further individuals, whose windows may be far emptier."""
        assert self.window
        rows = self._spread_over_genome(_TRIAL_MARKERS)
        calls, truth = (
            PackedCalls(self._donors.data[rows], self._donors.individuals),
            takers.dosages(rows),
        )
        asked = _packed(np.where(np.isnan(truth), 0, np.nan)).data.copy()
        voted = self._voted(takers, self._windows(self.window, rows, calls), calls, asked)
        guesses = PackedCalls(voted, takers.individuals).dosages(np.arange(len(rows)))
        means = self._panel.means[rows, None]
        of_guess = np.nansum((np.where(np.isnan(guesses), means, guesses) - truth) ** 2, axis=0)
        is_tested = (~np.isnan(truth)).sum(axis=0) >= _FEWEST_TESTED
        return np.where(is_tested, of_guess / np.nansum((means - truth) ** 2, axis=0).clip(1), 1)

    # --- Filling.

    def _voted(
        self,
        takers: PackedCalls,
        windows: np.ndarray,
        calls: PackedCalls,
        asked: np.ndarray,
        wanted: np.ndarray | None = None,
    ) -> np.ndarray:
        """`asked`, with its missing calls filled in place unless a newcomer's window is empty."""
        donors = self._donors
        who = _marked(np.ones(takers.individuals, bool)) if wanted is None else wanted
        falls_back = takers is donors or self.window == "none"
        self._workers.on_threads(
            lambda part: vote(
                donors.data,
                takers.data,
                donors.individuals,
                who,
                windows[part],
                2 * self._reach,
                calls.data[part],
                falls_back,
                asked[part],
            ),
            slices(len(asked), _MARKERS_A_TASK),
        )
        return asked

    def _filled(self, takers: PackedCalls, left: np.ndarray | None = None) -> PackedCalls:
        """Those who are `left` keep their missing calls."""
        whole = self._donors if takers is self._panel.calls else _rounded(takers)
        wanted = _marked(np.ones(takers.individuals, bool) if left is None else ~left)
        length = block_length(max(takers.individuals // 4, len(self._panel.ids), _MOST_CORRELATES))

        def of_block(part: slice) -> np.ndarray:
            assert self.window
            data, rows = np.array(whole.data[part]), np.arange(part.start, part.stop)
            gapped = with_gaps(data, wanted)
            calls = PackedCalls(self._donors.data[rows[gapped]], self._donors.individuals)
            windows = self._windows(self.window, rows[gapped], calls)
            if len(gapped) == len(rows):  # as among many candidates, where a copy would cost
                self._voted(whole, windows, calls, data, wanted)
            else:
                data[gapped] = self._voted(whole, windows, calls, data[gapped], wanted)
            advance(len(rows))
            if takers.is_packed:
                return data
            voted = PackedCalls(data, takers.individuals).dosages(rows - part.start)
            return np.where(np.isnan(takers.data[part]), voted, takers.data[part])

        with self._workers.progress("Imputation", len(takers)) as advance:
            blocks = self._workers.streamed(of_block, slices(len(takers), length))
            filled = stacked(blocks, takers.data.shape, takers.data.dtype.type)
        return PackedCalls(filled, takers.individuals)

    def of_panel(self) -> PackedCalls:
        """The donors' own calls, filled."""
        return self._filled(self._panel.calls) if self.window else self._panel.calls

    def of_candidates(
        self, calls: AlignedCalls, missing: np.ndarray
    ) -> tuple[AlignedCalls, np.ndarray]:
        """Further individuals' calls, filled from the donors and never from each other.

        Args:
            calls: At the panel's markers.
            missing: The share of its calls that each lacks; 0 for one that is to be left as it is.

        Returns:
            The calls, and the share of the markers' variance that each one's filled calls miss.
        """
        if not self.window:
            return calls, 0 * missing
        takers, errors = _oriented(calls), np.full(len(missing), self.error)
        if len(sparse := np.flatnonzero(missing > _SPARSE)):
            errors[sparse] = self._tested_on(_rounded(takers, sparse))
        left = (missing == 0) | (self._is_free & (errors > _WORTH_IT))
        filled, everything = self._filled(takers, left), np.arange(len(takers))
        unfilled = filled.missing(everything) / len(takers) * ~left
        errors *= _OF_A_WHOLE_CALL * (missing * ~left - unfilled).clip(0)
        calls = AlignedCalls(filled, everything, np.ones(len(takers), int))
        # An empty window gave the fitted individuals the mode, and the model has learnt from that.
        if self.window != "none" and unfilled.any() and self._panel.imputation_error.any():
            by_mode = Imputer(self._panel, "mode", 1, self._workers)
            calls, more = by_mode.of_candidates(calls, unfilled)
            errors += more
        return calls, errors


def imputed(
    panel: Panel, method: Method = "auto", window: int = 16, workers: Workers = ALL_CORES
) -> Panel:
    """The panel with its calls filled, and with each individual's `imputation_error`.

    Args:
        panel: After quality control.
        method, window, workers: As for `Imputer`, whose `reach` the window is.
    """
    missing = panel.calls.missing(np.arange(len(panel.markers))) / len(panel.markers)
    if not missing.any():
        return replace(panel, impute=method, window=window)
    imputer = Imputer(panel, method, window, workers)
    log.note(f"Imputation: missing calls come from {imputer}")
    log.detail("imputation", {"window": imputer.window, "error": imputer.error})
    errors = imputer.error * missing * (_OF_A_WHOLE_CALL if imputer.window else 1)
    return replace(
        panel, calls=imputer.of_panel(), imputation_error=errors, impute=method, window=window
    )


def _packed(dosages: np.ndarray) -> PackedCalls:
    """Markers by individuals, rounded to whole calls."""
    store = CallStore(dosages.shape[1])
    store.append(np.rint(dosages))
    return store.calls()


def _marked(chosen: np.ndarray) -> np.ndarray:
    """One marker's bytes, in which only the chosen have a bit set: that of a missing call."""
    return _packed(np.where(chosen, np.nan, 2)[None]).data[0]


def _rounded(calls: PackedCalls, who: np.ndarray | None = None) -> PackedCalls:
    if calls.is_packed and who is None:
        return calls
    count = calls.individuals if who is None else len(who)
    store = CallStore(count)
    for part in slices(len(calls), block_length(count)):
        store.append(np.rint(calls.dosages(np.arange(part.start, part.stop), who)))
    return store.calls()


def _oriented(aligned: AlignedCalls) -> PackedCalls:
    """With the model's markers as its rows, and counting the model's alleles."""
    calls, rows = aligned.calls, np.arange(len(aligned.rows))
    if np.array_equal(aligned.rows, rows) and len(calls) == len(rows) and (aligned.signs > 0).all():
        return calls
    everyone, shape = np.arange(calls.individuals), (len(rows), calls.data.shape[1])
    blocks = (
        aligned.packed(rows[part], everyone).data
        if calls.is_packed
        else aligned.dosages(rows[part])
        for part in slices(len(rows), block_length(calls.individuals))
    )
    return PackedCalls(stacked(blocks, shape, calls.data.dtype.type), calls.individuals)


def _means(dosages: np.ndarray) -> np.ndarray:
    called = (~np.isnan(dosages)).sum(axis=1, keepdims=True)
    return np.nansum(dosages, axis=1, dtype=np.float64, keepdims=True) / called.clip(1)


def _standardised(dosages: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows of one length, in whole numbers so small that single precision adds them exactly; and 1
    for each call that is not missing."""
    centred = np.nan_to_num(dosages - _means(dosages))
    lengths = np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-9)
    return np.rint(centred * (3001.4 / lengths)).astype(np.float32), np.isfinite(dosages).astype(
        np.float32
    )
