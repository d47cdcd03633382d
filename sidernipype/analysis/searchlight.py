"""Around which voxels can the label be decoded? A decoder in every sphere of the target's maps."""

import numpy as np

from sidernipype.analysis.analysis import Analysis
from sidernipype.analysis.patterns import Peaked, peak_tables
from sidernipype.analysis.question import Answer, Question, Results, Statmap, Task, Values
from sidernipype.config.options import Options
from sidernipype.evaluation.closed import searchlight
from sidernipype.evaluation.permutations import p_values
from sidernipype.images.matrix import Matrix
from sidernipype.images.regions import spheres
from sidernipype.utils.errors import UsageError

_SCORE = "The cross-validated score of the sphere."
_SCORE_P = "Family-wise corrected p-values of the score, over spheres."
_N_JOBS = 16


class Spheres(Question):
    name, doing, by_method = "searchlight", "searchlight", False
    options = ("folds", "repeats", "random_seed", "permutations", "searchlight")

    def tasks(self, options: Options, methods: list[str], planned: Analysis | None) -> list[Task]:
        return [Task("", part, _N_JOBS) for part in range(_N_JOBS) if options.searchlight]

    def run(self, analysis: Analysis, matrix: Matrix, task: Task) -> Values:
        """The scores of a stretch of the mask's voxels, and their best under each permutation."""
        options, centres = analysis.options, task.share(matrix.n_voxels)
        if not options.searchlight:
            raise UsageError("The spheres have no radius. Set searchlight.")
        n = analysis.lineup.n_draws
        fold, scheme = analysis.target_fold(matrix), analysis.lineup.scheme
        batch = max(1, 2_000_000 // (fold.n_train**2 * scheme.repeats))
        members = spheres(matrix.mask.grid, matrix.mask.index, options.searchlight, centres, batch)
        voxels = np.hstack(list(matrix.blocks(target_only=True)))
        scores, null = searchlight(voxels, members, fold, scheme.draw(fold), n, scheme.seed)
        return {"scores": scores, "null": null}

    def answer(self, analysis: Analysis, matrix: Matrix, results: Results) -> Answer:
        parts = results[self.name][""]
        scores = np.concatenate([part["scores"] for part in parts])
        answer = Answer(images=[Statmap("searchlight", "accuracy", _SCORE, scores)])
        if len(null := np.max([part["null"] for part in parts], axis=0)):
            answer.images.append(
                Statmap("searchlight", "accuracyp", _SCORE_P, p := p_values(scores, null))
            )
            answer.tables["peaks"] = peak_tables(
                analysis, matrix, [Peaked("searchlight", "score", scores, p)]
            )
        answer.methods.append(
            f"A searchlight of radius {analysis.options.searchlight:g} mm fitted a least-squares SVM to the "
            "target’s maps, with their parts within runs, between runs and between subjects "
            "weighted by how much the label varies there."
        )
        return answer
