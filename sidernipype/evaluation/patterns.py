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
    Where labels vary within people, each person's mean is removed first.
    """

    def unit(values: Array) -> Array:
        centered = deviations(values, labels, people)
        return centered / np.maximum(np.sqrt(np.einsum("ij,ij->j", centered, centered)), 1e-6)

    n, c, draws = decisions.shape
    scores = unit(decisions.reshape(n, -1)).astype(np.float32)
    highest, parts = np.zeros(c * draws, np.float32), []
    for block in blocks:
        voxels = unit(block).T
        for start in range(0, len(voxels), _VOXELS_AT_ONCE):
            r = voxels[start : start + _VOXELS_AT_ONCE] @ scores
            parts.append(r[:, ::draws].copy())
            np.maximum(highest, np.abs(r, out=r).max(axis=0), out=highest)
    pattern, null = np.concatenate(parts), highest.reshape(c, draws).max(axis=0)[1:]
    return pattern, p_values(np.abs(pattern), null) if len(null) else None
