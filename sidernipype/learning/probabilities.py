"""From decisions to the probability of each class."""

import numpy as np

from sidernipype.learning.arrays import Array

#: Candidates for the factor on decisions, over their root mean square.
_FACTORS = np.geomspace(0.02, 30, 40)


def by_class(decisions: Array) -> Array:
    """(..., c) decisions with a column for each class, also where two classes share one."""
    return decisions if decisions.shape[-1] > 1 else decisions * [-0.5, 0.5]


def probabilities(decisions: Array) -> Array:
    """(..., classes) from decisions that are log-likelihoods, with all classes equally likely."""
    likelihoods = by_class(decisions)
    odds = np.exp(likelihoods - likelihoods.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def likelihood_factor(decisions: Array, labels: Array) -> float:
    """The factor that best turns held-out decisions (n, c) into log-likelihoods of labels (n,).

    This is for the methods that have no probabilities of their own. The likelihood includes one imagined
    map that belongs equally to all classes, so that a perfect score does not give certainty.
    """
    factors = _FACTORS / (np.sqrt(np.mean(decisions**2)) + 1e-300)
    logs = np.log(probabilities(factors[:, None, None] * decisions) + 1e-300)
    evidence = logs[:, np.arange(len(labels)), labels].sum(axis=1) + logs.mean(axis=(1, 2))
    return float(factors[evidence.argmax()])
