"""A model of a regression's outputs for new people, fitted to training people left out in turn.

Along each direction θ of the labels, an output is taken to be

    d = slope·θ(label) + noise,

where both terms have a part for the map, its run and its person (see `levels`). The best linear
estimate of θ then weights each level by how much the labels vary there, next to the noise. So a
person's offset is ignored where everybody has the same mix of conditions, and is the signal where
the label is a diagnosis.

Values are (maps, q, P): q directions, and a separate problem in each of the P columns.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sidernipype.learning.arrays import Array, times
from sidernipype.learning.design import BETWEEN_FROM
from sidernipype.learning.levels import Levels

_TINY = 1e-12
#: The fits that leave out one person each share most of their training data. That about doubles
#: the variance of a slope which is estimated from their outputs.
_SHARED_TRAINING = 2.0
#: How far the levels' slopes are expected to differ, as a share of the common one.
_SLOPE_SPREAD = 0.5
#: People with more than this many times the median person's noise count for less.
_USUAL_NOISE = 4.0


def _positive(slopes: Array, variances: Array) -> Array:
    """Shrink slopes towards zero, more if they are uncertain, but keep them above zero.

    A negative slope would turn a weak effect upside down, and a zero one would tie every decision.
    """
    slopes = np.maximum(slopes, 0)
    return slopes**3 / (slopes**2 + variances) + 0.1 * np.sqrt(variances)


def _pooled_slopes(slopes: Array, variances: Array, n: int) -> tuple[Array, Array]:
    """Shrink the slopes (q, P) of the directions towards each other. Also returns their variances.

    A ridge's slope is about proportional to the variance of its outputs, so it is the ratio of the two
    that is shrunk.
    """
    q, scale = len(slopes), variances * n / _SHARED_TRAINING + slopes**2
    ratios, weights = slopes / scale, scale**2 / variances
    mean = (ratios * weights).sum(axis=0) / weights.sum(axis=0)
    # The ratios differ even by chance. Only the spread beyond that is kept.
    spread = ((ratios - mean) ** 2 * weights).sum(axis=0)
    own = np.maximum(1 - (q - 1) / (spread + _TINY), 0)
    doubt = own / weights + (1 - own) / weights.sum(axis=0)
    return (mean + own * (ratios - mean)) * scale, doubt * scale**2


def _pooled_errors(errors: Array, freedom: Array) -> Array:
    """Shrink each level's sums of squared errors (3, q, P) towards their mean over the directions."""
    if (q := errors.shape[1]) == 1:
        return errors
    logs = np.log(errors) - np.log(errors).mean(axis=1, keepdims=True)
    own = np.maximum(1 - (q + 1) / freedom / (logs.var(axis=1, keepdims=True) + _TINY), 0)
    shape = np.exp(own * logs)
    return shape * (errors / shape).mean(axis=1, keepdims=True)


@dataclass(frozen=True)
class Mixed:
    """The model of the outputs. Arrays are (3, q, P), with a row for each level."""

    levels: Levels  # of the training maps
    slopes: Array
    labels: Array  # the labels' sums of squares
    errors: Array  # the errors' sums of squares
    evidence: Array  # (q, P), from 0 if the slope could be chance to 1

    @classmethod
    def fit(cls, labels: Array, unseen: Array, levels: Levels, noise: Array) -> Self:
        """From centred labels, the outputs for people left out, and each person's relative noise."""
        moments = (
            levels.moments(labels, unseen) * np.minimum(_USUAL_NOISE / noise, 1)[:, None, None]
        )
        yy, dy, dd = moments.sum(axis=2)
        yy, freedom = np.maximum(yy, 0), np.maximum(levels.freedom - 1, 1)[:, None, None]
        floor = 1e-6 * dd.sum(axis=0) / len(labels) + _TINY
        own = dy / (yy + 1e-9 * yy.sum(axis=0) + _TINY)
        # Estimate a slope's variance both from the residuals and from the scatter between people.
        # The larger of the two is the safer.
        usual = yy * (np.maximum(dd - own * dy, 0) / freedom + floor)
        terms = moments[1] - own[:, None] * moments[0]
        scatter = np.maximum(usual, np.einsum("lnqp,lnqp->lqp", terms, terms))
        information = yy**2 / (_SHARED_TRAINING * scatter + _TINY**3)
        # A slope fits a single degree of freedom perfectly, so such a level is not counted.
        information *= (levels.freedom >= min(levels.freedom.max(), 2))[:, None, None]
        variance = 1 / (information.sum(axis=0) + _TINY)
        pooled = (information * own).sum(axis=0) * variance
        common = _positive(*_pooled_slopes(pooled, variance, len(labels)))
        # Each level's slope moves from the common one towards its own estimate, further if it has
        # more data. It always stays positive.
        weight = information * (_SLOPE_SPREAD * common) ** 2
        slopes = np.maximum(common + (own - pooled) * weight / (1 + weight), 0.05 * common)
        errors = np.maximum(dd - 2 * slopes * dy + slopes**2 * yy, 0) + floor * freedom
        errors = _pooled_errors(errors, freedom)
        evidence = np.maximum(1 - (3 * variance / (np.maximum(pooled, 0) ** 2 + _TINY)) ** 2, 0)
        return cls(levels, slopes, yy, errors, evidence)

    def merged(self) -> Self:
        """The model for a map whose person and run are unknown, so that the three levels are one."""
        labels, errors = (
            np.array([0, 0, 1])[:, None, None] * squares.sum(axis=0)
            for squares in (self.labels, self.errors)
        )
        shares = (self.labels + _TINY) / (self.labels + _TINY).sum(axis=0)
        slopes = np.stack([(shares * self.slopes).sum(axis=0)] * 3)
        return type(self)(
            Levels.unrelated(len(self.levels.runs)), slopes, labels, errors, self.evidence
        )

    @property
    def gain(self) -> Array:
        """(q, P) the factor that turns an output into an estimate of the label.

        It is that of the level between people if the label belongs to the person, and otherwise mainly that
        of the levels within people.
        """
        signal = self.slopes * self.labels
        gains = signal / (self.slopes * signal + self.errors + _TINY**2)
        between = self.labels[2] >= BETWEEN_FROM * self.labels.sum(axis=0)
        return (
            np.where(between, gains[2], np.maximum(gains[:2].max(axis=0), gains[2] / 2)) + _TINY**2
        )

    def estimate(
        self, outputs: Array, levels: Levels, spill: Array | None = None
    ) -> tuple[Array, Array, Array]:
        """The label's estimate, its variance about that estimate, and its variance beforehand.

        spill: (n, n) how the offsets of runs and people show in the differences within a run.
        """
        mean = after = before = offsets = np.zeros(outputs.shape)
        parts = levels.split(outputs)
        labels, errors = map(self.levels.components, (self.labels, self.errors))
        for level in np.flatnonzero(levels.freedom)[::-1]:
            part, slope, loadings = parts[level], self.slopes[level], levels.loadings[level]
            if level == 0 and spill is not None:
                part = part - times(spill - levels.by_run.filled(spill), offsets)
            signal = np.maximum(times(loadings, labels), 0)
            least = 0.25 * loadings[:, :1, None] * errors[0] + _TINY
            noise = np.maximum(times(loadings, errors), least)
            share = signal / (slope**2 * signal + noise)
            offsets = offsets + part * (1 - share * slope**2)
            mean = mean + share * slope * part
            after = after + share * noise
            before = before + signal
        return mean, after + _TINY**2, before + _TINY**2
