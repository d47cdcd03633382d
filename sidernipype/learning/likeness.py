"""People whose maps are far more alike than any others': twins, or one person under two labels."""

import numpy as np
from scipy.special import stdtrit

from sidernipype.learning.arrays import Array, Groups, group_codes
from sidernipype.learning.nuisance import basis_of, residuals

#: Three limits on how far a pair stands out from the others, in robust standard deviations.
_LIKELY, _CLOSE, _CLEAR = 4.0, 5.0, 7.0
#: A pair's partial correlation must also be this much above the median pair's.
_LEAST_EXCESS = 0.12
_RIDGE = 0.3


def alike_groups(gram: Array, people: Array, classes: Array, fixed: Array) -> Array:
    """(n,) for each map, the lowest number among its person and the people who are like them.

    Pairs are found without labels. A group is dissolved again if it holds most people of a class, and
    more than two of them, because then it is their condition that makes them alike.
    """
    groups = joined(people.max() + 1, _alike_pairs(gram, people, fixed))[people]
    for group in np.unique(groups[groups != people]):
        once = np.unique(group_codes(people, classes), return_index=True)[1]
        inside = np.bincount(classes[once], groups[once] == group)
        if (inside > np.maximum(np.bincount(classes[once]) / 2, 2)).any():
            groups = np.where(groups == group, people, groups)
    return groups


def _alike_pairs(gram: Array, people: Array, fixed: Array) -> Array:
    """(pairs, 2) people whose mean maps are alike, apart from the fixed effects (n, d).

    The measure is their partial correlation, given everybody else. What a whole group shares, such as a
    diagnosis or a scanner, is explained by the group's other members and so does not count.
    """
    groups, basis = Groups(people), basis_of(fixed)
    n, rounding = len(groups.sizes), 1e-6 * np.trace(gram) / len(gram) + 1e-300
    for _ in range(2):
        gram = groups.means(residuals(gram, basis)).T
    lengths = np.sqrt(np.maximum(np.diag(gram), rounding))
    precision = np.linalg.inv(gram / np.outer(lengths, lengths) + _RIDGE * np.eye(n))
    # With few people, or few directions in which they differ, some are alike by chance.
    if n < 5 or n - _RIDGE * np.trace(precision) < min(n / 3, 15):
        return np.empty((0, 2), int)
    first, second = np.triu_indices(n, 1)
    diagonal = np.diag(precision)
    scale = np.sqrt(diagonal[first] * diagonal[second])
    partial = -precision[first, second] / scale
    excess = partial - np.median(partial)
    scores = excess * (excess > _LEAST_EXCESS) / (1.48 * np.median(np.abs(excess)) + 1e-12)
    # With few people the standard deviation is uncertain, so the limits come from Student's t.
    likely, sure = -stdtrit(0.37 * (len(excess) - n), np.array([0.1, 0.002]) / len(excess))
    # Unrelated people can pass the lower limits too. So pairs are reported only if one of them is
    # clear, or if many are close.
    clear, close = scores > max(sure, _CLEAR), scores > max(sure, _CLOSE)
    found = (scores > max(likely, _LIKELY)) & (clear.any() or close.sum() >= max(3, n / 20))
    return np.unique(people)[np.c_[first, second][found]]


def joined(n: int, pairs: Array) -> Array:
    """For each of n items, the lowest one that a chain of pairs links it to."""
    lowest = np.arange(n)
    while (lowest[pairs[:, 0]] != lowest[pairs[:, 1]]).any():
        np.minimum.at(lowest, pairs, lowest[pairs[:, ::-1]])
    return lowest
