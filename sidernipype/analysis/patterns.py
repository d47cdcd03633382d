"""Which voxels follow the label? The forward pattern of each fit, and a test of each voxel."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sidernipype.analysis.analysis import Analysis
from sidernipype.analysis.question import Answer, Statmap
from sidernipype.evaluation.patterns import VoxelTest, forward_pattern
from sidernipype.images.matrix import Matrix
from sidernipype.images.peaks import peaks
from sidernipype.images.regions import atlas_regions
from sidernipype.learning.arrays import Array
from sidernipype.learning.method import Paper

_PATTERN = "The forward pattern: each voxel's correlation with the decision, in the target."
_PATTERN_P = "Family-wise corrected p-values for each voxel's association with the label."


HAUFE_2014 = Paper(
    "Haufe S, Meinecke F, Görgen K, Dähne S, Haynes JD, Blankertz B, Bießmann F",
    2014,
    "On the interpretation of weight vectors of linear models in multivariate neuroimaging",
    "NeuroImage",
    "10.1016/j.neuroimage.2013.10.067",
)


class Peaked(NamedTuple):
    """An image whose peaks are to be listed."""

    method: str
    image: str
    values: Array
    p: Array


def pattern_answer(analysis: Analysis, matrix: Matrix, decisions: dict[str, Array]) -> Answer:
    """decisions: by method, the final fit's on the target's labelled maps."""
    design, images, found = analysis.design.labelled_target, [], []
    if not design.preset.regresses_covariates:  # The decisions then come from maps that have them.
        design = replace(design, covariates=np.empty((len(design), 0)))

    draws = {m: analysis.lineup.n_permutations(m) * (design.n_families > 1) for m in decisions}
    # No method changes the test of the voxels.
    seed, fold = analysis.options.random_seed, analysis.target_fold(matrix)
    tests = {n: VoxelTest(fold, n, seed) for n in set(draws.values()) if n}
    functions: dict[Any, Callable] = {
        m: forward_pattern(own, design) for m, own in decisions.items()
    } | tests
    blocks = (
        list(
            matrix.each_block(
                lambda block, _: {key: own(block.values) for key, own in functions.items()},
                target_only=True,
            )
        )
        if functions
        else []
    )
    p_values = {n: test.p_values(own[n] for own in blocks) for n, test in tests.items()}

    for method, n in draws.items():
        images.append(
            Statmap(
                method,
                "pattern",
                _PATTERN,
                pattern := np.concatenate([own[method] for own in blocks]),
            )
        )
        if n:
            images.append(Statmap(method, "patternp", _PATTERN_P, p_values[n]))
            for values, p, sides in zip(pattern.T, p_values[n].T, analysis.contrasts):
                found.append(Peaked(method, f"pattern: {' against '.join(sides)}", values, p))
    answer = Answer({"peaks": peak_tables(analysis, matrix, found)}, images)
    if found:
        answer.papers.append(HAUFE_2014)
        answer.methods.append(
            f"Forward patterns follow {HAUFE_2014.short}. Each "
            f"{'feature' if analysis.has_features else 'location'} was tested against the label with a "
            "wild bootstrap over subjects, and corrected with the maximum statistic."
        )
    return answer


def peak_tables(analysis: Analysis, matrix: Matrix, images: list[Peaked]) -> pd.DataFrame:
    """The peaks of these images, with the names of their regions if there is an atlas."""
    mask, atlas = matrix.mask, analysis.options.atlas
    regions = (
        atlas_regions(atlas, mask.grid, mask.index) if atlas and not analysis.has_features else {}
    )
    tables = [pd.DataFrame()]
    for method, image, values, p in images:
        if len(table := peaks(values, p, mask, regions)):
            tables.append(table.assign(method=method, image=image)[["method", "image", *table]])
    return pd.concat(tables)
