"""Forward patterns (Haufe et al. 2014): what in each voxel goes with the decision."""

from collections.abc import Iterable

import numpy as np

from sidernipype.evaluation.permutations import p_values
from sidernipype.learning.fold import Array
from sidernipype.learning.scoring import deviations

_VOXELS_AT_ONCE = 256  # so that the product with every permutation stays in the cache


def forward_pattern(
    blocks: Iterable[Array], decisions: Array, labels: Array, people: Array
) -> tuple[Array, Array | None]:
    """Each voxel's correlation with the decision (V, c), and its family-wise corrected p-value.

    blocks: the target's maps, (n, some voxels) at a time.
    decisions: (n, c, 1 + permutations), of the fit to the true labels and to each relabelling.
    Where labels vary within people, each person's mean is removed first. The test is of the
    covariance: a poor fit to wrong labels can still correlate well with the noisiest voxels.
    """
    n, c, draws = decisions.shape
    scores = deviations(decisions.reshape(n, -1), labels, people).astype(np.float32)
    highest, parts = np.zeros(c * draws, np.float32), []
    for block in blocks:
        centered = deviations(block, labels, people)
        voxels = (centered / np.maximum(np.sqrt(np.einsum("ij,ij->j", centered, centered)), 1e-6)).T
        for start in range(0, len(voxels), _VOXELS_AT_ONCE):
            products = voxels[start : start + _VOXELS_AT_ONCE] @ scores
            parts.append(products[:, ::draws].copy())
            np.maximum(highest, np.abs(products, out=products).max(axis=0), out=highest)
    observed, null = np.concatenate(parts), highest.reshape(c, draws).max(axis=0)[1:]
    pattern = observed / np.maximum(np.linalg.norm(scores[:, ::draws], axis=0), 1e-30)
    # Ties must count as such, although they were rounded in single precision.
    return pattern, p_values(np.abs(observed) * (1 - 1e-5), null) if len(null) else None
