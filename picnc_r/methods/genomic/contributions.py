"""Optimal contributions: the most gain for a given coancestry, and crosses that deliver them."""

import numpy as np

from picnc_r.core.errors import PicncError

_MOST = 0.5  # nobody is selfed
_AT_ONCE = 60  # parents that join the solver's problem in a round
_PENALTY = 1e4  # in standard deviations of merit, for passing the limit's root by 1
_FAR_BEHIND = 0.1  # in the same unit; such a parent leaves the problem again
_NEGLIGIBLE = 1e-5


def optimal_contributions(merits: np.ndarray, coancestry: np.ndarray, limit: float) -> np.ndarray:
    """The shares c of the next generation's genes that maximise c'm, with c'Kc at most the limit
    (Meuwissen 1997).

    That is a second-order cone programme (Yamashita, Mullin and Safarina 2018), which CVXOPT
    solves. Few parents get a share, so it is given the best, and then any that would improve its
    answer, until there is none.

    Args:
        merits: m, where higher is better.
        coancestry: K: the parents' additive kinship over their ploidy.
        limit: On the mean coancestry of the parents, which random mating turns into inbreeding.
    """
    merits = (merits - merits.mean()) / (merits.std() or 1)
    chosen = np.argsort(-merits, kind="stable")[:_AT_ONCE]
    while True:
        own = coancestry[np.ix_(chosen, chosen)]
        shares, price, level = _solved(merits[chosen], own, limit * (1 - 1e-4))
        reached = shares @ own @ shares
        worth = merits - price * coancestry[:, chosen] @ shares / np.sqrt(max(reached, 1e-12))
        kept, worth[chosen] = chosen[worth[chosen] > level - _FAR_BEHIND], -np.inf
        better = np.argsort(-worth, kind="stable")[: max(_AT_ONCE, len(kept) // 2)]
        if not len(better := better[worth[better] > level + 1e-6]):
            break
        chosen = np.r_[kept, better]
    if reached > limit:
        raise PicncError(
            f"No mix of these {len(merits):,} parents has a coancestry as low as {limit:g}. The "
            f"least is {reached:.3g}: raise ``coancestry``, or give more parents."
        )
    found = np.zeros(len(merits))
    found[chosen] = np.where(shares > _NEGLIGIBLE, shares, 0)
    return (found / found.sum()).clip(0, _MOST)


def require_reachable(coancestry: np.ndarray, limit: float) -> None:
    """Refuse a limit that no mix of the parents meets. Equal shares meet almost any, and only if
    they fail is there anything to solve."""
    if coancestry.mean() > limit:
        optimal_contributions(np.zeros(len(coancestry)), coancestry, limit)


def _solved(
    merits: np.ndarray, coancestry: np.ndarray, limit: float
) -> tuple[np.ndarray, float, float]:
    """The shares, and the multipliers of the limit and of their sum. One more variable lets the
    limit be passed at a high price, so that there is always an answer."""
    from cvxopt import matrix, solvers

    count, (values, vectors) = len(merits), np.linalg.eigh(coancestry)
    root, unit = (vectors * np.sqrt(values.clip(0))).T, np.eye(count + 1)
    bounds = np.r_[np.zeros(count + 1), np.full(count, _MOST + 1e-9)]
    found = solvers.conelp(
        matrix(np.r_[-merits, _PENALTY]),
        matrix(np.vstack([-unit, unit[:-1], -unit[-1], -root @ unit[:-1]])),
        matrix(np.r_[bounds, np.sqrt(limit), np.zeros(count)]),
        {"l": len(bounds), "q": [count + 1], "s": []},
        matrix(1 - unit[-1:]),
        matrix(1.0),
        options={"show_progress": False, "abstol": 1e-8, "reltol": 1e-8},
    )
    return np.array(found["x"])[:-1, 0], found["z"][len(bounds)], found["y"][0]


def whole_uses(
    shares: np.ndarray, merits: np.ndarray, coancestry: np.ndarray, limit: float, crosses: int
) -> np.ndarray:
    """How many of so many equal crosses each parent is in.

    The shares are rounded. Then one use at a time changes hands, first to meet the limit and then
    to gain merit within it.
    """
    slots = 2 * crosses
    uses = np.floor(shares / shares.sum() * slots).clip(0, crosses).astype(int)
    for _ in range(slots - uses.sum()):
        uses[np.where(uses < crosses, shares * slots - uses, -np.inf).argmax()] += 1
    own, gains = coancestry.diagonal(), merits - merits[:, None]
    while True:
        links = coancestry @ uses
        now = uses @ links
        after = now + 2 * (links - links[:, None] - coancestry) + own + own[:, None]
        can_move = (uses[:, None] > 0) & (uses < crosses)
        if now > limit * slots**2:
            relief = now - after.clip(limit * slots**2)
            can_move &= relief > 1e-9
            worth = gains / relief.clip(1e-9)
        else:
            can_move &= (after <= limit * slots**2) & (gains > 0)
            worth = gains
        if not can_move.any():
            return uses
        giver, taker = divmod(int(np.where(can_move, worth, -np.inf).argmax()), len(uses))
        uses[giver] -= 1
        uses[taker] += 1


def matings(uses: np.ndarray, pairs: np.ndarray, worth: np.ndarray) -> np.ndarray:
    """How often to make each cross, so that each parent has its uses and the worth is greatest.

    Args:
        uses: Of each parent.
        pairs: Crosses by 2: every pair of those that have a use.
        worth: Of each cross, at most 1. One is repeated only to avoid a cross worth under -1.
    """
    from scipy.optimize import Bounds, LinearConstraint, milp
    from scipy.sparse import coo_array

    count = len(pairs)
    places = np.tile(pairs.ravel(), 2), np.arange(2 * count).repeat(2)
    members = coo_array((np.ones(4 * count), places), shape=(len(uses), 2 * count))
    found = milp(
        -np.r_[worth, worth - 4],
        integrality=np.ones(2 * count),
        bounds=Bounds(0, np.repeat([1, np.inf], count)),
        constraints=LinearConstraint(members, uses, uses),
    )
    return found.x.round().astype(int).reshape(2, -1).sum(axis=0)
