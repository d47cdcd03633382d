"""SIDeR: a kernel machine penalised for depending on experiment and subject (Zhou et al. 2020)."""

from dataclasses import replace
from typing import Literal

import numpy as np
from scipy import sparse

from sidernipype.learning.arrays import Array, one_hot, times
from sidernipype.learning.fold import Fit, Fold
from sidernipype.learning.kernels import Kernel, KernelName, base_kernel
from sidernipype.learning.levels import Levels
from sidernipype.learning.method import DECADES, Method, Paper, Positive, Weight
from sidernipype.learning.noise import (
    kernel_size,
    ridge_with,
    slack_of,
)
from sidernipype.learning.nuisance import basis_of, fixed_effects, residuals
from sidernipype.learning.readout import Readout
from sidernipype.learning.scoring import class_weights
from sidernipype.learning.solvers.admm import Solver
from sidernipype.learning.solvers.machine import Loss, fit_kernel, solve
from sidernipype.learning.solvers.ridge import Ridge, left_out_errors
from sidernipype.learning.sources import borrow
from sidernipype.learning.units import published_columns, strangers

#: `hsic_weight` is divided by these for the runs of new people, training people and sources.
_NEW_SLACK, _TRAINING_SLACK, _SOURCE_SLACK = 40.0, 300.0, 10.0


def sider(
    fold: Fold,
    *,
    C: Positive = 1.0,
    hsic_weight: Weight = 100.0,
    loss: Literal["auto"] | Loss = "auto",
    kernel: KernelName = "linear",
    gamma: Positive | None = None,
    solver: Solver = "admm",
) -> Fit:
    """Minimise ½‖f‖² + C·loss + ½λ̃‖Dᵀf‖² (eq. 13), where `hsic_weight` is λ̃.

    The published preset is Algorithm 1, on all training maps alike, with the hinge loss. The
    default has the square loss, and fits the target to what the trusted sources leave unexplained.
    Its penalty is on Dᵀ(f − y), so that it spares a label which differs between runs or people.
    """
    base = base_kernel(fold, kernel, gamma)
    if fold.preset.follows_papers:
        deformed = published_kernel(base, fold, hsic_weight)
        return fit_kernel(deformed, fold, C, "hinge" if loss == "auto" else loss, solver)
    if hsic_weight and not fold.target.all():
        base = base.penalised(_source_offsets(fold), _SOURCE_SLACK / hsic_weight)
    rows, design = fold.target_train, fold.labelled_target
    levels, gram = design.levels, base.block(rows, rows)
    variances = levels.variances(gram)
    factor = C * fold.size * kernel_size(gram, design) / variances[0]
    base, gram = base.times(factor), gram * factor
    # The penalty allows less error in the means of runs and people.
    slack = slack_of(design, variances) / (1 + hsic_weight / _TRAINING_SLACK * np.array([0, 1, 1]))

    def ridge_on(rows: Array) -> Ridge:
        return ridge_with(base.block(rows, rows), fold.take(rows), slack)

    targets, ridge = fold.targets[rows], ridge_with(gram, design, slack)
    smoother = ridge.smoother(design.families if np.ptp(design.families) else np.arange(len(rows)))
    coef, offset, smoothed, trust = borrow(base, fold, smoother, ridge_on)
    own = times(ridge.inverse, targets - offset)
    if fold.n_classes and loss in ("hinge", "logistic"):
        own = _with_loss(gram, fold, own, offset, loss, solver)
    coef[rows] += own
    unseen = ridge.unexplained(offset) + smoothed
    # Only more than two classes need the outputs for the training maps.
    fitted = offset + times(gram, own) if targets.shape[1] > 1 else unseen
    readout = Readout(targets, unseen, fitted, levels, ridge, fold.n_classes)
    fixed = fixed_effects(fold, fold.train & fold.target)
    outputs = _outputs(base, fold, fixed, coef, ridge, targets - offset)
    fit = _read_out(base, fold, fixed, coef, outputs, readout, ridge, hsic_weight / _NEW_SLACK)
    return replace(fit, notes={"trust": trust})


def published_kernel(base: Kernel, fold: Fold, hsic_weight: float) -> Kernel:
    return base.penalised(published_columns(fold), 1 / hsic_weight) if hsic_weight else base


def _source_offsets(fold: Fold) -> sparse.csr_array:
    """The columns of the penalty for the sources: one for each run, to penalise its mean decision.

    The part of a run's mean that its labels explain is not penalised.
    """
    entries, width = [], 0
    for source in np.unique(fold.experiments[~fold.target]):
        rows = np.flatnonzero(fold.experiments == source)
        runs, targets = one_hot(fold.levels.runs[rows]), fold.targets[rows, :, 0]
        columns = residuals(runs[:, runs.sum(axis=0) > 1], basis_of(targets - targets.mean(axis=0)))
        maps, numbers = np.nonzero(np.abs(columns) > 1e-12)
        entries.append((columns[maps, numbers], rows[maps], width + numbers))
        width += columns.shape[1]
    values, *places = map(np.concatenate, zip(*entries))
    return sparse.csr_array((values, places), (len(fold), width))


def _with_loss(
    gram: Array, fold: Fold, squared: Array, offset: Array, loss: Loss, solver: Solver
) -> Array:
    """The coefficients under another loss, scaled to those of the square loss.

    Only the square loss can leave people out in closed form, so the read-out stays in its units.
    """
    rows = fold.target_train
    cost = len(rows) * class_weights(fold.labels[rows], fold.n_classes or 0)[:, None]
    coef = solve(gram, fold.targets[rows], cost, loss, offset, solver)[0].reshape(squared.shape)
    fitted = times(gram, coef)
    return coef * (fitted * squared).sum(axis=(0, 1)) / ((fitted * coef).sum(axis=(0, 1)) + 1e-300)


def _asked(fold: Fold) -> Array:
    """A mask of the maps that need a decision. A permutation needs none for the training maps."""
    return ~fold.train | (fold.labels.shape[1] == 1)


def _outputs(
    kernel: Kernel, fold: Fold, fixed: Array, coef: Array, ridge: Ridge, targets: Array
) -> Array:
    """(maps, c, P) the regression's outputs, less what the mean and the covariates explain of them.

    If a training person has more maps of one condition, their offset correlates with the label, and any
    further map of theirs would get that condition. So those maps are decoded with the person's own
    labels left out, unless the label belongs to the person.
    """
    rows, asked, train = fold.target_train, np.flatnonzero(_asked(fold)), np.arange(fold.n_train)
    effects = kernel.product(train, rows, ridge.slopes.T).T
    outputs = np.zeros((len(fold), *coef.shape[1:]))
    outputs[asked] = kernel.product(asked, train, coef) - times(fixed[asked], times(effects, coef))
    known, people = ~fold.train & ~strangers(fold), fold.people[rows]
    if known.any() and np.ptp(people) and not fold.between:
        means = fold.labelled_target.levels.by_run.filled(ridge.unexplained(fold.targets[rows]))
        uneven = np.abs(means).max(axis=(1, 2)) > 1e-3 * fold.targets[rows].std()
        own = (fold.people[known, None] == people) & np.isin(people, people[uneven])
        errors = times(left_out_errors(ridge.inverse, people), targets)
        products = kernel.block(np.flatnonzero(known), rows) - fixed[known] @ effects[:, rows]
        outputs[known] -= times(products @ ridge.inverse * own, errors)
    return outputs


def _read_out(
    kernel: Kernel,
    fold: Fold,
    fixed: Array,
    coef: Array,
    outputs: Array,
    readout: Readout,
    ridge: Ridge,
    weight: float,
) -> Fit:
    """Turn outputs into decisions: for each map on its own, and for a new person's maps together."""
    rows, asked = fold.target_train, _asked(fold)
    expected, single = np.zeros((2, *outputs.shape))
    expected[asked] = times(fixed[asked, 1:], times(ridge.slopes[1:], fold.targets[rows]))
    single[asked] = readout.alone(outputs[asked], expected[asked])
    decisions = single
    new = strangers(fold) & (np.bincount(fold.people)[fold.people] > 1) & fold.adapt
    if new.any():
        levels, decisions = fold.take(new).levels, single.copy()
        spill = _spill(kernel, np.flatnonzero(new), rows, ridge, levels, weight)
        decisions[new] = readout.together(outputs[new], expected[new], levels, spill)
    if kernel.to_dual is None:
        return Fit(decisions, single=single)
    first = np.zeros(single.shape[:2])
    first[: fold.n_train] = coef[:, :, 0] @ readout.matrix
    return Fit(decisions, kernel.to_dual(first), single=single)


def _spill(
    kernel: Kernel, new: Array, rows: Array, ridge: Ridge, levels: Levels, weight: float
) -> Array:
    """(new, new) how the offsets of new runs change the outputs within those runs.

    It is the change that would come from refitting with these runs' means in the penalty too.
    """
    runs = one_hot(levels.runs)
    means = runs / runs.sum(axis=0)
    explained = kernel.product(new, rows, ridge.inverse @ kernel.product(rows, new, means))
    products = weight * (kernel.product(new, new, means) - explained)
    return products @ np.linalg.solve(means.T @ (products + means), means.T)


ZHOU_2020 = Paper(
    "Zhou S, Li W, Cox CR, Lu H",
    2020,
    "Side information dependence as a regularizer for analyzing human brain conditions across cognitive experiments",
    "AAAI Conference on Artificial Intelligence",
    "10.1609/aaai.v34i04.6179",
    is_article=False,
)
METHOD = Method(
    sider,
    "a support vector machine penalised for depending on experiment, subject and run (SIDeR)",
    ZHOU_2020,
    {"C": DECADES, "hsic_weight": DECADES},
    sources="used",
    adapts=True,
    batched=True,
    regresses=True,
    blind=True,
    calibrated=True,
    has_prior=True,
    personal=True,
    # Algorithm 1 has no read-out, and the paper searches λ = λ̃ (n − 1)².
    published={
        "calibrated": False,
        "has_prior": False,
        "units": {"hsic_weight": lambda n: 1 / (n - 1) ** 2},
    },
)
