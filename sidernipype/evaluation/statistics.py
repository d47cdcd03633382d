"""Intervals and comparisons, with the person as the unit."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

from sidernipype.learning.fold import Array, group_codes, group_means
from sidernipype.learning.scoring import class_weights, deviations

#: People share training sets, so their scores are correlated. The factor on the standard error
#: is empirical; benchmarks/calibration.py checks it.
WIDENING = 1.7


@dataclass(frozen=True)
class Estimate:
    """A score, and each person's part in its error."""

    value: float
    parts: Array

    @property
    def error(self) -> float:
        n = len(self.parts)
        return float(np.sqrt((self.parts**2).sum() * n / (n - 1)))


def estimate(labels: Array, predicted: Array, people: Array, n_classes: int | None) -> Estimate:
    """Balanced accuracy or correlation, from labels (n,) and predictions (n, repeats)."""
    if n_classes is None:
        x, y = (deviations(v, labels, people) for v in (labels[:, None], predicted))
        x, y = (v / np.maximum(np.linalg.norm(v, axis=0), 1e-300) for v in (x, y))
        r = (x * y).sum(axis=0)
        value, parts = r.mean(), (x * y - r / 2 * (x**2 + y**2)).mean(axis=1)
    else:
        hits = (predicted == labels[:, None]).mean(axis=1)
        weights = class_weights(labels[:, None], n_classes)[:, 0]
        value, parts = weights @ hits, weights * (hits - group_means(hits, labels))
    return Estimate(float(value), np.bincount(group_codes(people), parts))


def interval(score: Estimate, n_maps: int, n_classes: int | None) -> tuple[float, float]:
    """95%: Wilson's for an accuracy, so that it has a width at 100%; Fisher's for a correlation."""
    n_people, value = len(score.parts), score.value
    t, error = stdtrit(n_people - 1, 0.975), WIDENING * score.error
    if n_classes is None:
        r = np.clip(value, -0.999999, 0.999999)
        low, high = np.tanh(np.arctanh(r) + np.array([-t, t]) * error / (1 - r**2))
        return float(low), float(high)
    # As many independent trials as would give this error; a perfect score counts a person as one.
    n = min(value * (1 - value) / error**2, n_maps) if error > 1e-9 else n_people
    middle, half = value + t**2 / (2 * n), t * np.sqrt(value * (1 - value) / n + (t / (2 * n)) ** 2)
    low, high = np.clip(np.array([middle - half, middle + half]) / (1 + t**2 / n), 0, 1)
    return float(low), float(high)


def compare(first: Estimate, second: Estimate) -> dict[str, float]:
    """A paired difference, with our widened error and with the MSL paper's plain t-test."""
    difference = Estimate(first.value - second.value, first.parts - second.parts)
    df, size = len(first.parts) - 1, abs(difference.value)
    # People who all differ alike, as they do near 100%, do not make the difference certain.
    error = max(difference.error, max(size, 0.05) / df)
    half = stdtrit(df, 0.975) * WIDENING * error
    return {
        "difference": difference.value,
        "ci_low": difference.value - half,
        "ci_high": difference.value + half,
        "p_value": 2 * stdtr(df, -size / (WIDENING * error)),
        "paired_t_p_value": 2 * stdtr(df, -size / max(difference.error, 1e-12)),
    }


def auc(labels: Array, decisions: Array) -> float:
    """The area under the ROC curve of (n, c) decisions; the mean of each class against the rest."""
    classes = range(decisions.shape[1]) if decisions.shape[1] > 1 else [1]
    areas = []
    for positive, values in zip(classes, decisions.T):
        rest, own = np.sort(values[labels != positive]), values[labels == positive]
        below = np.searchsorted(rest, own, "left") + np.searchsorted(rest, own, "right")
        areas.append(below.mean() / (2 * len(rest)))
    return float(np.mean(areas))


def mean_correlation(vectors: Array) -> float:
    """The mean correlation between rows, over the entries that both have."""
    present = np.isfinite(vectors).astype(float)
    values = np.nan_to_num(vectors)
    counts, sums = present @ present.T, values @ present.T
    with np.errstate(all="ignore"):
        variances = values**2 @ present.T - sums**2 / counts
        r = (values @ values.T - sums * sums.T / counts) / np.sqrt(variances * variances.T)
    pairs = r[np.triu_indices_from(r, 1)]
    return float(pairs[np.isfinite(pairs)].mean()) if np.isfinite(pairs).any() else np.nan
