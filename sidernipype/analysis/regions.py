"""In which regions can the label be decoded? The whole analysis again, on the same folds, in each."""

from dataclasses import replace

import numpy as np
import pandas as pd

from sidernipype.analysis.analysis import Analysis
from sidernipype.analysis.question import (
    FOLD_OPTIONS,
    Answer,
    Question,
    Results,
    Statmap,
    Task,
    Values,
)
from sidernipype.analysis.registry import question_of
from sidernipype.config.options import Options
from sidernipype.evaluation.permutations import p_values
from sidernipype.images.matrix import Matrix
from sidernipype.images.regions import atlas_regions
from sidernipype.learning.arrays import Array
from sidernipype.learning.fold import Fold
from sidernipype.utils.errors import UsageError
from sidernipype.utils.names import in_words

_SCORE = "The cross-validated score of the region."
_SCORE_P = "Family-wise corrected p-values of the score, over regions."
_METHODS = (
    "The analysis was repeated in each region, on the plain kernel of its voxels, and corrected over "
    "regions with the maximum statistic. It was also repeated on all voxels but each region’s."
)
_LOSS = (
    "In the table of regions, loss is what the score of all voxels falls by without the region. It has no "
    "p-value, and a region that decodes well has no loss if others carry the same information."
)


class Regions(Question):
    name, doing, options = "regions", "regions of {}", (*FOLD_OPTIONS, "permutations", "atlas")

    def tasks(self, options: Options, methods: list[str], planned: Analysis | None) -> list[Task]:
        return [Task(method) for method in methods if options.atlas]

    def run(self, analysis: Analysis, matrix: Matrix, task: Task) -> Values:
        """The score in each region and without it, and the best of all regions under each permutation."""
        if analysis.has_features:  # Their atlas only shows where they are.
            return {}
        lineup, question = analysis.lineup, question_of(analysis.options)
        whole = replace(analysis.fold(matrix, task.method), prior=None)
        regions, n = _regions(analysis, matrix), lineup.n_permutations(task.method)
        (scores, further, without), null = np.full((3, len(regions)), np.nan), np.full(n, -np.inf)
        for number, positions in enumerate(regions.values()):
            voxels = matrix.columns(positions, lineup.pools(task.method)).astype(float)
            if not voxels.any():
                continue
            fold = Fold.on(whole, voxels @ voxels.T, voxels.T)
            scores[number], own, further[number] = question.in_region(fold, lineup, task.method, n)
            null = np.maximum(null, own)
            if len(positions) < matrix.n_voxels:
                others = (
                    None if whole.all_voxels is None else np.delete(whole.all_voxels, positions, 0)
                )
                rest = Fold.on(whole, whole.all_gram - fold.all_gram, others)
                without[number] = question.in_region(rest, lineup, task.method, 0).score
        loss = question.in_region(whole, lineup, task.method, 0).score - without
        return {
            "scores": scores,
            "null": null,
            "further_p": further,
            "without": without,
            "loss": loss,
        }

    def answer(self, analysis: Analysis, matrix: Matrix, results: Results) -> Answer:
        if analysis.has_features:
            return Answer()
        regions, tables = _regions(analysis, matrix), []
        answer = Answer(sections={"Regions": "regions"}, notes=[_LOSS], methods=[_METHODS])
        members = list(regions.values())
        for method, (own,) in results[self.name].items():
            scores, tested = own["scores"], len(own["null"]) > 0
            p = np.where(np.isfinite(scores) & tested, p_values(scores, own["null"]), np.nan)
            p = np.maximum(p, np.minimum(own["further_p"] * np.isfinite(scores).sum(), 1))
            table: Values = {
                "method": method,
                "region": list(regions),
                "voxels": list(map(len, members)),
            }
            table |= {
                analysis.lineup.headline: scores,
                "p_fwe": p,
                f"{analysis.lineup.headline}_without": own["without"],
                "loss": own["loss"],
            }
            tables.append(pd.DataFrame(table))
            # Where regions overlap, a voxel shows the best of them.
            painted, painted_p = np.zeros(matrix.n_voxels), np.ones(matrix.n_voxels)
            for region in np.argsort(scores)[: np.isfinite(scores).sum()]:
                painted[members[region]], painted_p[members[region]] = scores[region], p[region]
            answer.images.append(Statmap(f"{method}Atlas", "accuracy", _SCORE, painted))
            if tested:
                answer.images.append(Statmap(f"{method}Atlas", "accuracyp", _SCORE_P, painted_p))
        if empty := sorted(name for name, positions in regions.items() if not len(positions)):
            answer.cautions.append(
                f"{len(empty)} of the regions are empty within the mask, and have no score: {in_words(empty[:10])}."
            )
        return replace(answer, tables={"regions": pd.concat(tables)})


def _regions(analysis: Analysis, matrix: Matrix) -> dict[str, Array]:
    if not analysis.options.atlas:
        raise UsageError("There are no regions to decode. Set atlas.")
    return atlas_regions(analysis.options.atlas, matrix.mask.grid, matrix.mask.index)
