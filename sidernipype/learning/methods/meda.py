"""Manifold embedded distribution alignment."""

import numpy as np

from sidernipype.learning.arrays import Array
from sidernipype.learning.domains import (
    mmd_columns,
    nearest_neighbor,
    psd_factor,
    self_label,
    smoothed,
)
from sidernipype.learning.fold import Fit, Fold
from sidernipype.learning.kernels import Kernel, KernelName, base_kernel
from sidernipype.learning.method import DECADES, Count, Method, Paper, Positive, Weight
from sidernipype.learning.solvers.machine import fit_kernel, solve
from sidernipype.learning.units import seen_maps, spanning_maps


def _geodesic_flow(kernel: Kernel, fold: Fold, n_components: int) -> Kernel:
    """Gong et al. (2012): inner products averaged over the subspaces between the two domains'."""
    seen = seen_maps(fold)
    features = psd_factor(kernel.matrix[np.ix_(seen, seen)])
    sides = features[~fold.target[seen]], features[fold.target[seen]]
    n = min(n_components, features.shape[1] // 2, *(len(side) - 1 for side in sides))
    if n < 1:  # The source's people are all held out, or there is a single voxel.
        return kernel
    source, target = (
        np.linalg.svd(side - side.mean(axis=0), full_matrices=False)[2][:n].T for side in sides
    )
    left, cosines, right = np.linalg.svd(source.T @ target)
    angles = np.maximum(np.arccos(np.minimum(cosines, 1)), 1e-6)
    start = source @ left
    away = (target @ right.T - start * cosines) / np.sin(angles)
    # ∫ Φ(t) Φ(t)ᵀ dt over 0..1, for Φ(t) = start·cos(tθ) + away·sin(tθ)
    even, odd = np.sin(2 * angles) / (4 * angles), np.sin(angles) ** 2 / (2 * angles)
    flow = np.block([[np.diag(0.5 + even), np.diag(odd)], [np.diag(odd), np.diag(0.5 - even)]])
    directions = np.c_[start, away] @ psd_factor(flow)
    dual = np.zeros((len(seen), directions.shape[1]))
    dual[seen] = features / (features**2).sum(axis=0) @ directions
    return kernel.projected(dual)


def _class_share(gram: Array, fold: Fold, labels: Array) -> float:
    """MEDA's μ: the part of the A-distance between sources and target that lies within classes."""

    def distance(members: Array) -> float:
        side = 2.0 * fold.target[members] - 1
        if len(np.unique(side)) < 2:
            return 0.0
        block = gram[np.ix_(members, members)]
        coef, intercept = solve(block, side[:, None, None], 1.0, "square")
        return max(2 - 4 * float(np.mean((block @ coef + intercept)[:, 0] * side <= 0)), 0.0)

    spanning = spanning_maps(fold)
    within = float(np.mean([distance(spanning & (labels == c)) for c in np.unique(labels)]))
    return within / max(within + distance(spanning), 1e-12)


def meda(
    fold: Fold,
    *,
    n_components: Count = 20,
    C: Positive = 10.0,
    mmd_weight: Positive = 100.0,
    manifold_weight: Weight = 10.0,
    n_neighbors: Count = 10,
    n_rounds: Count = 10,
    kernel: KernelName = "linear",
    gamma: Positive | None = None,
) -> Fit:
    """Wang et al. (2018): geodesic features, then a square loss with a penalty on the MMD.

    The penalty's balance between whole domains and single classes is estimated from the data. The
    defaults are the paper's η = 0.1, λ = 10 and ρ = 1, each divided by η.
    """
    n = fold.n_train
    flow = _geodesic_flow(base_kernel(fold), fold, n_components).scaled(n)
    base = flow
    if kernel == "rbf":  # The paper scales the features to unit length first.
        norms = np.sqrt(np.maximum(np.diag(flow.matrix), 1e-300))
        base = Kernel(flow.matrix / np.outer(norms, norms)).using(kernel, gamma, n)
    base = smoothed(base, flow.matrix, fold, manifold_weight, n_neighbors)

    def fit_with(labels: Array) -> Fit:
        columns, share = mmd_columns(fold, labels), _class_share(flow.matrix, fold, labels)
        columns *= np.sqrt([1 - share] + [share] * (columns.shape[1] - 1))
        slack = max(float(np.linalg.norm(columns.T @ columns)), 1e-300) / mmd_weight
        return fit_kernel(base.penalised(columns, slack), fold, C, "square")

    return self_label(fold, fit_with, nearest_neighbor(flow.matrix, fold), n_rounds)


WANG_2018 = Paper(
    "Wang J, Feng W, Chen Y, Yu H, Huang M, Yu PS",
    2018,
    "Visual domain adaptation with manifold embedded distribution alignment",
    "ACM Multimedia",
    "10.1145/3240508.3240512",
    is_article=False,
)
METHOD = Method(
    meda,
    "manifold embedded distribution alignment",
    WANG_2018,
    {"C": DECADES, "mmd_weight": DECADES},
    sources="required",
    adapts=True,
)
