"""The compiled loops of imputation: choose a marker's window, and let the nearest donors vote."""

import numba
import numpy as np

from picnc_r.methods.genomic.products import count_bits

_ONE, _LOW_BITS = np.uint64(1), np.uint64(0x5555555555555555)
_GATHER = np.uint32(0x01041040)  # as a factor, it moves each of four bytes' call into the top byte
_TAKERS_AT_ONCE = 512  # whose words stay in the cache
_STRIDE = 32  # of a vectorised loop, which is slow over a remainder
_HASHES, _SCRAMBLE, _FIELD = 1024, np.uint64(0x9E3779B97F4A7C15), 21


@numba.njit(cache=True, nogil=True)
def strongest(strength: np.ndarray, count: int) -> np.ndarray:
    """Each row's columns with the highest positive values. The earlier wins a tie."""
    columns = np.full((len(strength), count), -1)
    for row, values in enumerate(strength):
        best, own = np.zeros(count, np.float32), columns[row]
        for column in range(len(values)):
            if values[column] > best[-1]:
                at = count - 1
                while at and values[column] > best[at - 1]:
                    best[at], own[at] = best[at - 1], own[at - 1]
                    at -= 1
                best[at], own[at] = values[column], column
    return columns


@numba.njit(cache=True, nogil=True)
def with_gaps(calls: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The markers at which someone who is `wanted`, as in `vote`, has no call."""
    found = np.zeros(len(calls), np.uint8)
    for marker, codes in enumerate(calls):
        gaps = np.uint8(0)
        for byte in range(len(codes)):
            gaps = np.uint8(gaps | codes[byte] & ~(codes[byte] >> 1) & wanted[byte])
        found[marker] = gaps
    return np.flatnonzero(found)


@numba.njit(cache=True, nogil=True)
def vote(
    donors: np.ndarray,
    takers: np.ndarray,
    donor_count: int,
    wanted: np.ndarray,
    windows: np.ndarray,
    most: int,
    calls: np.ndarray,
    falls_back: bool,
    filled: np.ndarray,
) -> None:
    """Distance is the difference in copies, and 1 where a donor has no call. The mode wins ties.

    Calls are packed as 11, 10 and 00 for 0, 1 and 2 copies, so they differ in as many bits as
    copies. 01 is missing, and `wanted` has it for each taker who is to be filled. A word holds 32
    markers of a window, and a taker uses the first `most` at which it has a call.
    """
    room = np.empty(4 * len(wanted), np.uint32)
    for marker, window in enumerate(windows):
        asked = filled[marker]
        who = _lacking(asked, wanted, room)
        kinds, ballots = _kinds_of_donor(donors, donor_count, window, calls[marker])
        for start in range(0, len(who) if len(ballots) else 0, _TAKERS_AT_ONCE):
            some = who[start : start + _TAKERS_AT_ONCE]
            own, compared = _windows_of_takers(takers, some, window, most)
            codes = _elected(own, compared, kinds, ballots, falls_back)
            for i, taker in enumerate(some):
                asked[taker >> np.uint32(2)] ^= (1 ^ codes[i]) << 2 * (taker & 3)


@numba.njit(cache=True, nogil=True)
def _lacking(codes: np.ndarray, wanted: np.ndarray, room: np.ndarray) -> np.ndarray:
    """Those who are `wanted` and have no call, at the start of `room`. They are few, so words of
    32 calls are passed over at once."""
    words = np.zeros(-(-len(codes) // 8), np.uint64)
    gaps, busy, count, found = words.view(np.uint8), np.empty(len(words), np.uint32), 0, 0
    for byte in range(len(codes)):
        gaps[byte] = codes[byte] & ~(codes[byte] >> 1) & wanted[byte]
    for at in range(len(words)):
        busy[count] = at
        count += words[at] != 0
    for at in busy[:count]:
        word = words[at]
        while word:
            room[found] = 32 * at + (count_bits((word - _ONE) & ~word) >> 1)
            word &= word - _ONE
            found += 1
    return room[:found]


@numba.njit(cache=True, nogil=True)
def _windows_of_takers(
    takers: np.ndarray, who: np.ndarray, window: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Words by takers: their calls, and both bits of the first `most` that are not missing."""
    rows, absent = _in_words(window)
    own, compared = np.zeros((2, len(rows), len(who)), np.uint64)
    places, shifts = (who >> 2).astype(np.uint32), (2 * (who & 3)).astype(np.uint32)
    left, fours = np.full(len(who), most), np.empty(len(who), np.uint32)
    for w in range(len(rows)):
        if not left.any():
            return own[:w], compared[:w]
        word, used = own[w], compared[w]
        for k in range(0, 32, 4):
            a, b = takers[rows[w, k]], takers[rows[w, k + 1]]
            c, d = takers[rows[w, k + 2]], takers[rows[w, k + 3]]
            for i in range(len(places)):
                at = places[i]
                fours[i] = a[at] | b[at] << 8 | c[at] << 16 | d[at] << 24
            for i in range(len(places)):
                codes = np.uint32(fours[i] >> shifts[i] & 0x03030303)
                word[i] |= np.uint64(np.uint32(codes * _GATHER) >> 24) << np.uint64(2 * k)
        for i in range(len(who)):
            called = _lowest_bits((~word[i] | word[i] >> _ONE) & _LOW_BITS & ~absent[w], left[i])
            left[i] -= count_bits(called)
            used[i] = called | called << _ONE
    return own, compared


@numba.njit(cache=True, nogil=True)
def _elected(
    own: np.ndarray, compared: np.ndarray, kinds: np.ndarray, ballots: np.ndarray, falls_back: bool
) -> np.ndarray:
    """Each taker's new call."""
    gaps, sizes = kinds & ~(kinds >> _ONE) & _LOW_BITS, ballots.sum()
    distances, codes = np.empty(len(ballots), np.int64), np.ones(own.shape[1], np.uint8)
    for i in range(len(codes)):
        least, votes, is_empty = 0, 0, True
        for w in range(len(own)):
            word, used = own[w, i], compared[w, i]
            if used or not w:
                least, is_empty = 1 << 15, is_empty and not used
                for j in range(len(ballots)):
                    differs = (word ^ kinds[w, j]) & ~(gaps[w, j] << _ONE) | gaps[w, j]
                    distances[j] = (distances[j] if w else 0) + count_bits(differs & used)
                    least = min(least, distances[j])
        for j in range(len(ballots)):
            votes += ballots[j] if distances[j] == least else 0
        if falls_back or not is_empty:
            codes[i] = _winner(votes, sizes)
    return codes


@numba.njit(cache=True, nogil=True, inline="always")
def _lowest_bits(word: np.uint64, most: int) -> np.uint64:
    if count_bits(word) <= most:
        return word
    rest = word
    for _ in range(most):
        rest &= rest - np.uint64(1)
    return word ^ rest


@numba.njit(cache=True, nogil=True)
def _in_words(window: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Its rows as words by 32, and for each word the places that have no marker."""
    rows = np.zeros((-(-len(window) // 32), 32), np.uint64)
    absent = np.full(len(rows), _LOW_BITS)
    for k, row in enumerate(window):
        if row >= 0:
            rows[k // 32, k % 32] = row
            absent[k // 32] ^= np.uint64(1) << np.uint64(k % 32 * 2)
    return rows, absent


@numba.njit(cache=True, nogil=True)
def _kinds_of_donor(
    donors: np.ndarray, count: int, window: np.ndarray, calls: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Words by the distinct windows of those who have a call; and each one's donors with 0, 1 and 2
    copies, counted in three fields of one number."""
    words = -(-len(window) // 32)
    bits = np.zeros((words, 4, donors.shape[1]), np.uint64)
    for k, row in enumerate(window):
        for place in range(4 if row >= 0 else 0):
            target, source, shift = bits[k // 32, place], donors[row], np.uint64(k % 32 * 2)
            for i in range(len(source)):
                target[i] |= (np.uint64(source[i]) >> np.uint64(2 * place) & np.uint64(3)) << shift
    kinds, found = np.empty((words, count + _STRIDE), np.uint64), 0
    ballots = np.zeros(count + _STRIDE, np.int64)
    last = np.full(_HASHES, -1, np.int32)  # a clash only lists a window twice
    for i in range(count):
        code = calls[i >> 2] >> 2 * (i & 3) & 3
        if code == 1:
            continue
        at = bits[0, i & 3, i >> 2] * _SCRAMBLE >> np.uint64(40) & np.uint64(_HASHES - 1)
        is_known = last[at] >= 0
        for w in range(words):
            kinds[w, found] = bits[w, i & 3, i >> 2]
            is_known = is_known and kinds[w, last[at]] == kinds[w, found]
        if not is_known:
            last[at] = found
            found += 1
        ballots[last[at]] += 1 << _FIELD * min(3 - code, 2)
    # Copies of the first, which have no ballots, make up whole vectors.
    padded = -(-found // _STRIDE) * _STRIDE
    for w in range(words):
        kinds[w, found:padded] = kinds[w, 0]
    return kinds[:, :padded].copy(), ballots[:padded]


@numba.njit(cache=True, nogil=True, inline="always")
def _winner(votes: int, sizes: int) -> int:
    full = (1 << _FIELD) - 1
    none = (votes & full) << _FIELD | sizes & full
    one = (votes >> _FIELD & full) << _FIELD | sizes >> _FIELD & full
    two = votes >> 2 * _FIELD << _FIELD | sizes >> 2 * _FIELD
    return 3 if none >= max(one, two) else 2 if one >= two else 0
