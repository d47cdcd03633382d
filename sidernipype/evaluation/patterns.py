"""Forward patterns (Haufe et al. 2014), and the test of each voxel against the label.

Both take a fold of the target's labelled maps, and those maps a block of voxels at a time.
"""

from collections.abc import Callable, Iterable

import numpy as np

from sidernipype.evaluation.permutations import p_values
from sidernipype.learning.arrays import Array, Groups, one_hot
from sidernipype.learning.design import Design
from sidernipype.learning.fold import Fold
from sidernipype.learning.noise import noisiness
from sidernipype.learning.nuisance import basis_of, covariate_columns, fixed_effects, residuals

_VOXELS_AT_ONCE = 128  # The products with all draws then fit in the CPU's cache.


def forward_pattern(decisions: Array, design: Design) -> Callable[[Array], Array]:
    """A function from voxels (n, V) to their (V, c) correlations with decisions (n, c), apart from the covariates."""
    columns = design.deviations(covariate_columns(design, design.train))
    basis = basis_of(columns).astype(np.float32)

    def own(values: Array) -> tuple[Array, Array]:
        values = design.deviations(values)
        values = residuals(values, basis) if basis.size else values
        return values, np.maximum(np.sqrt(np.einsum("ij,ij->j", values, values)), 1e-6)

    scores = np.divide(
        *own((decisions / (np.abs(decisions).max(axis=0) + 1e-300)).astype(np.float32))
    )

    def pattern(block: Array) -> Array:
        values, lengths = own(block)
        return values.T @ scores / lengths[:, None]

    return pattern


class VoxelTest:
    """Each voxel's slope on each column of the label, corrected over voxels.

    The statistic is a t with a standard error taken over families. Its null distribution is a wild
    bootstrap, which flips the sign of each family's residuals. Neither assumes that people are
    equally noisy, and no voxel's statistic depends on an effect in another.
    """

    def __init__(self, fold: Fold, n_draws: int, seed: int) -> None:
        self.levels = levels = fold.levels
        fixed, targets = np.c_[fixed_effects(fold), one_hot(fold.sites)], fold.targets[:, :, 0]
        self.weights = weights = np.sqrt(
            levels.emphasis(residuals(targets, basis_of(fixed)), fold.gram)
        )
        basis, families = basis_of(levels.weigh(fixed, weights)), Groups(fold.families)
        signs = np.random.default_rng([seed, 1 << 34]).choice(
            [-1, 1], (len(families.sizes), n_draws)
        )
        self.signs = np.c_[np.ones(len(signs)), signs].astype(np.float32)
        contrasts = residuals(levels.weigh(targets, weights), basis)
        self.tests = [_Slope(contrast, basis, families) for contrast in contrasts.T]

        # Noisy people count for less in the null model. Otherwise their noise would enter everybody's residuals.
        gram = levels.weigh(levels.weigh(fold.gram, weights).T, weights)
        weighted = basis.T / noisiness(gram, levels.by_person)
        self.basis, self.slopes = basis, np.linalg.solve(weighted @ basis, weighted)

    def __call__(self, block: Array) -> tuple[Array, Array]:
        """For voxels (n, V): their statistics (V, c), and the highest of them under each flip."""
        voxels, highest = (
            self.levels.weigh(block, self.weights),
            np.zeros(self.signs.shape[1], np.float32),
        )
        voxels -= self.basis.astype(block.dtype) @ (self.slopes.astype(block.dtype) @ voxels)
        return np.stack([test(voxels, self.signs, highest) for test in self.tests], axis=1), highest

    def p_values(self, parts: Iterable[tuple[Array, Array]]) -> Array:
        """(V, c) from what each block gave."""
        observed, highest = zip(*parts)
        null, n = np.stack(highest).max(axis=0)[1:], len(self.signs)
        if not all(test.balanced for test in self.tests):
            null *= n / (n - 1)  # Correct for the degree of freedom that the fit used.
        # Lower the observed values slightly, so that single precision cannot break a tie in their favour.
        return p_values(np.concatenate(observed) * (1 - 1e-4), null)


class _Slope:
    """The squared t of one contrast, for every flip of the families, as products with the signs.

    Let u be each family's term of the slope, and Q an orthonormal basis of the whole model. After a
    flip s the slope is sᵀu, the model's coefficients are c = Qᵀ(s∘x), and a family's term of the
    error is s·u − g·c, where g is its part of contrastᵀQ.
    """

    def __init__(self, contrast: Array, basis: Array, families: Groups) -> None:
        self.contrast, self.families = contrast / (np.linalg.norm(contrast) + 1e-300), families
        model = np.c_[basis, self.contrast]
        # Turn Q so that the columns of g are orthogonal, and drop those that are zero.
        parts = families.sums(self.contrast[:, None] * model)
        _, lengths, turn = np.linalg.svd(parts, full_matrices=False)
        turn = turn[lengths > 1e-6]
        self.model, self.parts = turn @ model.T, turn @ parts.T
        self.balanced = len(turn) == 1 and np.ptp(self.parts) < 1e-9

    def __call__(self, voxels: Array, signs: Array, highest: Array) -> Array:
        """Each voxel's statistic without a flip. Raises `highest` to each flip's maximum."""

        def terms(column: Array) -> Array:
            return self.families.sums(voxels * column.astype(voxels.dtype)[:, None]).T

        slope = terms(self.contrast)
        scale = 1 / np.maximum(np.linalg.norm(slope, axis=1, keepdims=True), 1e-5)
        slope *= scale
        pairs = []
        # If all families have the same design, the scaled slope ranks voxels and flips as t does,
        # and the error need not be computed.
        for column, g in () if self.balanced else zip(self.model, self.parts):
            own = terms(column) * scale
            pairs.append((own, (own * (g @ g) - 2 * slope * g).astype(own.dtype)))
        observed = np.empty(len(slope), np.float32)
        for start in range(0, len(slope), _VOXELS_AT_ONCE):
            part = slice(start, start + _VOXELS_AT_ONCE)
            t = slope[part] @ signs
            t *= t
            if pairs:
                error = sum((a[part] @ signs) * (b[part] @ signs) for a, b in pairs)
                t /= np.maximum(1 + error, 1e-3)
            observed[part] = t[:, 0]
            np.maximum(highest, t.max(axis=0), out=highest)
        return observed
