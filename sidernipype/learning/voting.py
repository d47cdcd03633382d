"""Combining the members of an ensemble."""

from typing import Literal

import numpy as np

from sidernipype.learning.arrays import Array, decide

Voting = Literal["soft", "hard"]


def vote(members: Array, n_classes: int | None, voting: Voting) -> Array:
    """(n, c, members) decisions to (n, c): their mean, or each class's lead in votes.

    Tied votes are decided by the mean, which is scaled to count for less than one vote.
    """
    mean = members.mean(axis=2)
    if voting == "soft":
        return mean
    classes = np.arange(members.shape[1]) if n_classes != 2 else np.ones(1, int)
    votes = 2.0 * (decide(members, n_classes)[:, None] == classes[:, None]) - 1
    return (votes.sum(axis=2) + 0.5 * np.tanh(mean)) / members.shape[2]


def most_diverse(decisions: Array, n: int) -> Array:
    """Choose n members, each in turn the one that brings their mean nearest to the whole pool's.

    The best next member errs in the opposite direction from those so far: it is the most diverse.
    """
    flat = decisions.reshape(-1, decisions.shape[2])
    errors = flat - flat.mean(axis=1, keepdims=True)
    products, chosen = errors.T @ errors, []
    growth = np.diag(products).copy()
    for _ in range(min(n, len(growth))):
        chosen.append(best := growth.argmin())
        growth += 2 * products[best]
        growth[best] = np.inf
    return np.array(chosen)
