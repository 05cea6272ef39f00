"""The majority vote of a classification forest on a few dozen rows, without building its trees.

The trees follow the rules of `trees.py`, but only as far as the vote needs. A branch that no
undecided test row reaches is not grown, and a node stops drawing features once one is unbeatable.
A set of rows is the bits of one integer, and the counts of all classes are the digits of another.
"""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numba import uint64
from numba.cpython.unsafe.numbers import trailing_zeros

from picnc_r.methods.forest.splits import STRIDE, scrambled, uncounted

MOST_ROWS = 63
_SETTLED = 2.0  # standard deviations that the trees to come would need to overturn a vote
_TREES_A_TALLY = 10
_LARGEST_TABLE = 2**23
_UNIT, _ROUNDING = 2**24, 2  # of purity: unequal splits differ by 16 or more
_TIED = 128  # marks a level whose value equals the next one's
_ONE, _NONE = np.uint64(1), np.uint64(0)


@dataclass(frozen=True, eq=False)
class SortedFeatures:
    """Features that are functions of a factor, such as the mother; each factor has as many."""

    values: np.ndarray  # features, factor after factor, by the levels of their factor
    orders: np.ndarray  # uint8: those levels from the lowest value to the highest

    @classmethod
    def of(cls, values: np.ndarray, levels: int) -> "SortedFeatures":
        """Only the first `levels`, which are all that training rows may have, are put in order."""
        orders = np.argsort(values[..., :levels], axis=-1, kind="stable")
        rising = np.take_along_axis(values, orders, axis=-1)
        orders[..., :-1] += _TIED * (rising[..., 1:] == rising[..., :-1])
        return cls(np.ascontiguousarray(values), np.ascontiguousarray(orders, np.uint8))


class _Scratch(NamedTuple):
    digit: np.ndarray  # of each training row's class
    counts: np.ndarray  # of the node's classes, factors by levels
    rows_of: np.ndarray  # training rows, factors by levels
    in_class: np.ndarray  # training rows of each class
    subsets: np.ndarray  # class counts of sets of levels
    present: np.ndarray  # class counts of the levels that a node has
    last_tried: np.ndarray  # the node at which each feature was last drawn
    waiting: np.ndarray  # nodes to split: their training rows and test rows
    reached: np.ndarray  # test rows in pure leaves, classes by the latest trees
    shares: np.ndarray  # votes so far, test rows by classes


def majority_votes(
    features: SortedFeatures,
    widths: np.ndarray,
    levels: np.ndarray,
    classes: np.ndarray,
    draws: np.ndarray,
    seed: int,
) -> np.ndarray:
    """The class of each test row, for many forests that try sqrt(width) features at a split.

    The first axis is the forest, and `features` may have one entry for all. A forest uses its
    first `widths` features. `levels` is then one or two factors by rows; `classes` has the training
    rows, which come first. `draws` is trees by the training rows that each drew.
    """
    (trees, trained), n_classes = draws.shape, int(classes.max()) + 1
    factors, tested = levels.shape[1], levels.shape[2] - trained
    width, n_levels = features.orders.shape[1:]
    weights = np.bincount((draws + trained * np.arange(trees)[:, None]).ravel(), None, draws.size)
    drawn = np.bitwise_or.reduce(_ONE << draws.astype(np.uint64), axis=1)
    table = _purities(trained + 1, n_classes)
    base = MOST_ROWS + 1 if table is None else trained + 1
    zeros, mtry = partial(np.zeros, dtype=np.uint64), int(np.sqrt(width))
    scratch = _Scratch(
        digit=zeros(trained),
        counts=zeros((factors, n_levels)),
        rows_of=zeros((factors, n_levels)),
        in_class=zeros(n_classes),
        subsets=zeros(mtry),
        present=zeros(n_levels + 1),
        last_tried=zeros(width),
        waiting=zeros((trained + 2, 2)),
        reached=zeros((n_classes, _TREES_A_TALLY)),
        shares=np.zeros((tested, n_classes)),
    )
    votes = np.empty((len(classes), tested), np.int64)
    _forests(
        features.values, features.orders, widths, np.ascontiguousarray(levels, np.uint8),
        np.ascontiguousarray(classes, np.uint8), weights.astype(np.uint8).reshape(draws.shape),
        drawn, table, base, seed, scratch, votes,
    )  # fmt: skip
    return votes


@lru_cache(4)
def _purities(base: int, n_classes: int) -> np.ndarray | None:
    """`_purity` of all class counts in this base, unless they are too many."""
    if base**n_classes > _LARGEST_TABLE:
        return None
    table = np.zeros(base**n_classes, np.uint32)
    _tabulate(base, table)
    return table


@uncounted
def _tabulate(base: int, table: np.ndarray) -> None:
    for counts in range(len(table)):
        table[counts] = _purity(uint64(counts), uint64(base))


@uncounted
def _purity(counts: np.uint64, base: np.uint64) -> int:
    """1 + sum(count^2) / sum(count), or 0 for no rows. The least Gini impurity has the most."""
    size, squares = _NONE, _NONE
    while counts:
        size, squares, counts = size + counts % base, squares + (counts % base) ** 2, counts // base
    return int(_UNIT * (size + squares) / max(size, _ONE))


@uncounted
def _score(left: np.uint64, total: np.uint64, table: np.ndarray | None) -> int:
    if table is None:
        return _purity(left, uint64(MOST_ROWS + 1)) + _purity(total - left, uint64(MOST_ROWS + 1))
    return int(np.int64(table[left] + table[total - left]))


@uncounted
def _forests(
    all_values: np.ndarray,
    all_orders: np.ndarray,
    widths: np.ndarray,
    all_levels: np.ndarray,
    all_classes: np.ndarray,
    weights: np.ndarray,
    drawn: np.ndarray,
    table: np.ndarray | None,
    base: int,
    seed: int,
    s: _Scratch,
    votes: np.ndarray,
) -> None:
    (trees, trained), node = weights.shape, _NONE
    for forest in range(len(votes)):
        values, orders = all_values[forest % len(all_values)], all_orders[forest % len(all_orders)]
        levels, classes, width = all_levels[forest], all_classes[forest], uint64(widths[forest])
        _start(levels, classes, base, s)
        undecided, state = (_ONE << uint64(votes.shape[1])) - _ONE, scrambled(uint64(seed))
        for tree in range(trees):
            slot = uint64(tree % _TREES_A_TALLY)
            n_waiting = _visit(drawn[tree], undecided, classes, slot, _NONE, s)
            while n_waiting:
                n_waiting, node = n_waiting - _ONE, node + _ONE
                rows, tests = s.waiting[n_waiting, 0], s.waiting[n_waiting, 1]
                total, size = _count(rows, weights[tree], levels, s)
                feature, place, state = _best(orders, width, total, size, table, node, state, s)
                if feature == width:
                    _share(rows, tests, weights[tree], classes, size, s)
                    continue
                factor = uint64(feature * uint64(len(levels)) >= width)
                own, level_of = values[feature], levels[factor]
                threshold = _threshold(own, orders[feature], place, rows, s.rows_of[factor])
                left = _at_most(own[orders[feature, place]], own, level_of, rows)
                going = _at_most(threshold, own, level_of[trained:], tests)
                n_waiting = _visit(left, going, classes, slot, n_waiting, s)
                n_waiting = _visit(rows & ~left, tests & ~going, classes, slot, n_waiting, s)
            if slot == _TREES_A_TALLY - 1 or tree == trees - 1:
                undecided = _tally(undecided, trees - 1 - tree, trees, s, votes[forest])
                if not undecided:
                    break


@uncounted
def _start(levels: np.ndarray, classes: np.ndarray, base: int, s: _Scratch) -> None:
    s.rows_of[:], s.in_class[:], s.shares[:] = 0, 0, 0.0
    for row, k in enumerate(classes):
        s.digit[row] = base**k
        s.in_class[k] |= _ONE << uint64(row)
        for factor in range(len(levels)):
            s.rows_of[factor, levels[factor, row]] |= _ONE << uint64(row)


@uncounted
def _visit(
    rows: np.uint64,
    tests: np.uint64,
    classes: np.ndarray,
    slot: np.uint64,
    n: np.uint64,
    s: _Scratch,
) -> np.uint64:
    """A pure node votes, and any other joins the `n` that wait, if it has test rows."""
    k = classes[trailing_zeros(rows)]
    is_mixed = uint64(rows & ~s.in_class[k] != 0)
    s.reached[k, slot] |= tests & (is_mixed - _ONE)
    s.waiting[n, 0], s.waiting[n, 1] = rows, tests
    return n + (is_mixed & uint64(tests != 0))


@uncounted
def _count(
    rows: np.uint64, weights: np.ndarray, levels: np.ndarray, s: _Scratch
) -> tuple[np.uint64, int]:
    """Count the node's classes at each level; give their total, and its number of draws."""
    s.counts[:] = 0
    total, size = _NONE, 0
    while rows:
        row, rows = trailing_zeros(rows), rows & (rows - _ONE)
        counted = weights[row] * s.digit[row]
        total, size = total + counted, size + weights[row]
        s.counts[0, levels[0, row]] += counted
        if len(levels) > 1:
            s.counts[1, levels[1, row]] += counted
    return total, size


@uncounted
def _best(
    orders: np.ndarray,
    width: np.uint64,
    total: np.uint64,
    size: int,
    table: np.ndarray | None,
    node: np.uint64,
    state: np.uint64,
    s: _Scratch,
) -> tuple[np.uint64, np.uint64, np.uint64]:
    """The best feature drawn, or `width` if none splits; its last left place; the next state.

    Features come in random order, so the first of equally good ones is a fair draw among them.
    """
    mtry, bound = int(np.sqrt(width)), (size + 2) * _UNIT
    if 2 * mtry >= orders.shape[1]:
        bound = min(bound, _bound(total, mtry, table, s))
    to_beat, best = _score(total, total, table) + _ROUNDING, width << uint64(8)
    while mtry and to_beat < bound:
        state += STRIDE
        feature = (scrambled(state) >> uint64(32)) * width >> uint64(32)
        if s.last_tried[feature] == node:
            continue
        s.last_tried[feature], mtry = node, mtry - 1
        counts, left = s.counts[uint64(feature * uint64(len(s.counts)) >= width)], _NONE
        for place in range(orders.shape[1] - 1):
            entry = orders[feature, uint64(place)]
            left += counts[uint64(entry & (_TIED - 1))]
            if entry < _TIED:
                score = _score(left, total, table)
                best = feature << uint64(8) | uint64(place) if score > to_beat else best
                to_beat = max(to_beat, score + _ROUNDING)
    return best >> uint64(8), best & uint64(255), state


@uncounted
def _bound(total: np.uint64, most: int, table: np.ndarray | None, s: _Scratch) -> int:
    """The best score of any way to part a factor's levels; no bound if there are over `most`."""
    best = 0
    for factor in range(len(s.counts)):
        found = _NONE
        for count in s.counts[factor]:
            s.present[found] = count
            found += uint64(count != 0)
        if most >> (found - _ONE) == 0:
            return 2**62
        made = _ONE
        for i in range(_ONE, found):
            for j in range(made):
                s.subsets[made + j] = left = s.subsets[j] + s.present[i]
                best = max(best, _score(left, total, table))
            made += made
    return best


@uncounted
def _threshold(
    values: np.ndarray, order: np.ndarray, place: np.uint64, rows: np.uint64, rows_of: np.ndarray
) -> float:
    """Halfway between the first and last gap in the training values that part the node's `rows`."""
    below, first_gap, last_gap = values[order[place]], np.inf, 0.0
    while True:
        place += _ONE
        level = uint64(order[place] & (_TIED - 1))
        if rows_of[level] and values[level] > below:
            last_gap, below = (below + values[level]) / 2, values[level]
            first_gap = min(first_gap, last_gap)
        if rows_of[level] & rows:
            return (first_gap + last_gap) / 2


@uncounted
def _at_most(
    threshold: float, values: np.ndarray, levels: np.ndarray, rows: np.uint64
) -> np.uint64:
    """Those of the rows that go left."""
    going = _NONE
    while rows:
        row, rows = trailing_zeros(rows), rows & (rows - _ONE)
        going |= uint64(values[levels[row]] <= threshold) << row
    return going


@uncounted
def _share(
    rows: np.uint64,
    tests: np.uint64,
    weights: np.ndarray,
    classes: np.ndarray,
    size: int,
    s: _Scratch,
) -> None:
    """A mixed leaf splits its vote."""
    while rows:
        row, rows = trailing_zeros(rows), rows & (rows - _ONE)
        for test in range(len(s.shares)):
            s.shares[test, classes[row]] += (tests >> uint64(test) & _ONE) * weights[row] / size


@uncounted
def _tally(
    undecided: np.uint64, to_come: int, trees: int, s: _Scratch, votes: np.ndarray
) -> np.uint64:
    """Count the latest trees, and give the test rows whose vote may yet be overturned.

    Given a lead, the whole forest's has mean lead / share and variance (first + second) (1 - share)
    / share^2 at most, where `share` of its trees have voted.
    """
    rest = undecided
    while rest:
        row, rest = trailing_zeros(rest), rest & (rest - _ONE)
        first, second = -1.0, -1.0
        for k in range(len(s.reached)):
            count = _NONE
            for slot in range(_TREES_A_TALLY):
                count += s.reached[k, slot] >> row & _ONE
            s.shares[row, k] = share = s.shares[row, k] + count
            votes[row] = k if share > first else votes[row]
            first, second = max(first, share), max(second, min(first, share))
        if (first - second) ** 2 > _SETTLED**2 * (first + second) * to_come / trees:
            undecided &= ~(_ONE << row)
    s.reached[:] = 0
    return undecided
