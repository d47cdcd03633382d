"""Intervals and comparisons, with the family as the unit. A person without relatives is one."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit
from scipy.stats import rankdata

from sidernipype.learning.arrays import Array, Groups, dots, group_codes
from sidernipype.learning.design import Design
from sidernipype.learning.nuisance import unexplained_share
from sidernipype.learning.probabilities import by_class
from sidernipype.learning.scoring import Scorer, score_weights

#: People share training sets, so their scores are correlated. These factors on a standard error
#: allow for it. They are empirical, and benchmarks/calibration.py checks them.
WIDENING = 1.4  # for an error that is measured over people
_BY_DESIGN = 1.28  # for one that follows from the number of independent guesses
_MANY_TRIALS = 1.8  # for one that is measured over people who each have many maps
_Z = 1.96

FORCED_CHOICE = "forced_choice_accuracy"


@dataclass(frozen=True)
class Estimate:
    """A score, and each family's part in its error."""

    value: float
    parts: Array

    @property
    def error(self) -> float:
        n = len(self.parts)
        return float(np.sqrt((self.parts**2).sum() * n / max(n - 1, 1)))


def estimate(design: Design, decisions: Array) -> Estimate:
    """Balanced accuracy or correlation, from (repeats, n, c) decisions on the labelled target maps."""
    scorer = Scorer(design)
    own = scorer.design
    weights = scorer.weights
    merits = scorer.merits(decisions.transpose(1, 2, 0))
    terms = weights * merits
    scores = terms.sum(axis=0)
    # A map's part in the error is its term, less what the overall score leads one to expect of it.
    if own.n_classes is None:
        expected = scores / 2 * (weights**2 + merits**2)
    else:
        classes = Groups(own.labels[:, 0])
        expected = weights * classes.filled(terms) / np.maximum(classes.filled(weights), 1e-300)
    parts = np.bincount(group_codes(own.families), (terms - expected).mean(axis=1))
    return Estimate(float(scores.mean()), parts)


def _choices(design: Design, decisions: Array) -> tuple[Array, Array, Array]:
    """For each person with a pair: their share of right choices (P,), their weight, and one of their maps.

    A person whose runs count as families has a row for each of those.
    decisions: (n, c, P). Either they or the design's labels may have a single column for all P.
    """
    runs, labels = design.levels.runs, design.labels
    # Relabelling changes the conditions of a pair, but not that they differ.
    first, second = np.nonzero((runs[:, None] == runs) & (labels[:, :1] < labels[:, 0]))
    cells = group_codes(design.people[first], design.families[first])
    decisions, means = by_class(decisions.swapaxes(1, 2)), []
    for a, b in ((first[cells == own], second[cells == own]) for own in range(cells.max() + 1)):
        gaps = decisions[a] - decisions[b]
        ahead, behind = (np.take_along_axis(gaps, labels[rows, :, None], 2) for rows in (a, b))
        means.append((1 + np.sign(ahead - behind)[:, :, 0].mean(axis=0)) / 2)
    weights = np.bincount(cells, 1 / np.bincount(design.people[first])[design.people[first]])
    return np.array(means), weights / weights.sum(), first[np.unique(cells, return_index=True)[1]]


def choices_by_person(design: Design, decisions: Array) -> pd.Series:
    """The forced-choice accuracy of (repeats, n, c) decisions, for each person who has a pair."""
    means, _, rows = _choices(design, decisions.transpose(1, 2, 0))
    return pd.Series(means.mean(axis=1)).groupby(design.people[rows]).mean()


def forced_choice(design: Design, decisions: Array) -> Estimate | None:
    """How often the two maps of a pair are told apart, averaged within people and then over them.

    A pair is two maps of one person and run, with different conditions i and j. It is right if the
    decision for i against j is higher on i's map, and a tie counts half. None if there is no pair.
    """
    if not (design := design.labelled_target).has_pairs:
        return None
    means, weights, rows = _choices(design, decisions.transpose(1, 2, 0))
    value = float(weights @ (means := means.mean(axis=1)))
    return Estimate(
        value, np.bincount(group_codes(design.families[rows]), weights * (means - value))
    )


def _mixed_strata(design: Design) -> list[tuple[Array, float]]:
    """The maps of each stratum that has several classes, and its share of a score."""
    weights = score_weights(design, design.labels[:, :1])[:, 0]
    strata = (design.strata == own for own in np.unique(design.strata[weights > 0]))
    return [(np.flatnonzero(rows), weights[rows].sum()) for rows in strata]


def _areas(design: Design, decisions: Array) -> Array:
    """(P,) the area under the ROC curve of two classes, from ranks. Shapes are as for `_choices`."""
    areas = []
    for rows, share in _mixed_strata(design):
        labels, ranks = design.labels[rows], rankdata(decisions[rows, 0], axis=0)
        positives = labels.sum(axis=0)
        ahead = (ranks * labels).sum(axis=0) - positives * (positives + 1) / 2
        areas.append(share * ahead / (positives * (len(rows) - positives)))
    return np.sum(areas, axis=0)


def ranking(design: Design, decisions: Array) -> Estimate:
    """The area under the ROC curve of (1, n, 1) decisions, with DeLong's parts of its error."""
    values, terms, area = decisions[0, :, 0], np.zeros(len(design)), 0.0
    for rows, share in _mixed_strata(design):
        low, high = (rows[design.labels[rows, 0] == label] for label in (0, 1))
        wins = (1 + np.sign(values[high, None] - values[low])) / 2
        area += share * wins.mean()
        for own, axis in ((high, 1), (low, 0)):
            terms[own] = share * (wins.mean(axis=axis) - wins.mean()) / len(own)
    return Estimate(float(area), np.bincount(group_codes(design.families), terms))


def _agreements(design: Design, decisions: Array) -> Array:
    """(P,) the correlation of the decisions' deviations with the targets'. It ties less often than an accuracy."""
    ours, theirs = design.deviations(design.targets), design.deviations(decisions)
    return dots(ours, theirs) / np.sqrt(dots(ours, ours) * dots(theirs, theirs) + 1e-300)


#: Each score that can lead or be tested, as a function from a design and (n, c, P) decisions to (P,) values.
SCORES: dict[str, Callable[[Design, Array], Array]] = {
    "agreement": _agreements,
    **dict.fromkeys(("balanced_accuracy", "correlation"), lambda design, own: Scorer(design)(own)),
    FORCED_CHOICE: lambda design, own: np.einsum("np,n->p", *_choices(design, own)[:2]),
    "auc": _areas,
}


def independent_trials(design: Design) -> float:
    """How many independent guesses a score is worth, from the design alone.

    A run of two conditions is one guess, and so is a patient, however many maps they have. Levels are
    combined by their shares of the label's variance. Unequal classes lower the number, and so do
    covariates that explain part of the label.
    """
    design = design.labelled_target
    levels, labels = design.levels, design.targets[:, :, 0]
    centered = labels - labels.mean(axis=0) if design.n_classes else design.deviations(labels)
    squares = (levels.split(centered) ** 2).sum(axis=(1, 2))
    freedom = np.maximum([*levels.freedom[:2], len(np.unique(design.families))], 1)
    trials = 1 / ((squares / squares.sum()) ** 2 / freedom).sum()
    if design.n_classes:
        trials /= len(labels) * (score_weights(design, design.labels) ** 2).sum()
    return float(trials * max(unexplained_share(design, design.covariates), 0.1))


def intervals(
    design: Design, scores: list[Estimate], fitted: bool = True
) -> list[tuple[float, float]]:
    """95% intervals for scores of the same people: Wilson's, or Fisher's for a correlation.

    The design sets their width, unless the people differ more than it would suggest.
    fitted: false if no model was fitted to these people, so that nothing needs widening.
    """
    most = independent_trials(design)
    if design.n_classes is None:
        return [_fisher(score, most, fitted) for score in scores]
    trials = [_effective_trials(score, most, fitted) for score in scores]
    # A score gets no more trials than any better score has, so a better one is never wider.
    return [
        _wilson(own.value, min(n for n, s in zip(trials, scores) if s.value > own.value - 1e-9))
        for own in scores
    ]


def _half_width(score: Estimate) -> float:
    return float(stdtrit(max(len(score.parts) - 1, 1), 0.975) * score.error)


def _effective_trials(score: Estimate, most: float, fitted: bool) -> float:
    """The number of independent guesses that would give the accuracy its measured error, up to `most`."""
    repeated = max(1 - len(score.parts) / most, 0) * fitted
    variance = (_half_width(score) / _Z) ** 2 * (1 + (_MANY_TRIALS**2 - 1) * repeated**2)
    measured = score.value * (1 - score.value) / variance if variance > 1e-18 else np.inf
    return min(most / _BY_DESIGN**2 if fitted else most, measured)


def _wilson(value: float, n: float) -> tuple[float, float]:
    spread = max(value * (1 - value), 0) / n + (_Z / (2 * n)) ** 2
    ends = value + _Z**2 / (2 * n) + np.array([-_Z, _Z]) * np.sqrt(spread)
    low, high = np.clip(ends / (1 + _Z**2 / n), 0, 1)
    return float(low), float(high)


def _fisher(score: Estimate, n: float, fitted: bool) -> tuple[float, float]:
    r = np.clip(score.value, -0.999999, 0.999999)
    measured, by_design = _half_width(score) / (1 - r**2), _Z / max(n - 3, 1) ** 0.5
    half = max(WIDENING * measured, _BY_DESIGN * by_design) if fitted else max(measured, by_design)
    low, high = np.tanh(np.arctanh(r) + np.array([-half, half]))
    return float(low), float(high)


def compare(first: Estimate, second: Estimate, trials: float) -> dict[str, float]:
    """A paired difference, with our widened error and with the MSL paper's plain t-test.

    trials: from `independent_trials`.
    """
    difference = Estimate(first.value - second.value, first.parts - second.parts)
    df, size = len(first.parts) - 1, abs(difference.value)
    # The measured error can be zero by chance: near 100%, or if two methods agree on every map.
    # These lower limits keep the difference from looking certain then.
    error = max(difference.error, max(size, 0.05) / df, 0.4 / trials)
    half = stdtrit(df, 0.975) * WIDENING * error
    return {
        "difference": difference.value,
        "ci_low": difference.value - half,
        "ci_high": difference.value + half,
        "p_value": 2 * stdtr(df, -size / (WIDENING * error)),
        "paired_t_p_value": 2 * stdtr(df, -size / max(difference.error, 1e-12)),
    }


def auc(design: Design, decisions: Array) -> float:
    """The mean area under the ROC curve of (repeats, n, c) decisions, each class against the rest."""
    areas = []
    for column in np.flatnonzero(np.ptp(design.targets[:, :, 0], axis=0)):
        own = replace(design, labels=1 * (design.targets[:, column] > 0), n_classes=2)
        areas.append(_areas(own, decisions[:, :, column].T[:, None]))
    return float(np.mean(areas))


def mean_correlation(vectors: Array) -> float:
    """The mean correlation between rows, over the entries that both have."""
    pairs = pd.DataFrame(vectors.T).corr().to_numpy()[np.triu_indices(len(vectors), 1)]
    return float(pd.Series(pairs).mean())
