"""Around which voxels can the label be decoded? A decoder in every sphere of the target's maps."""

from math import ceil

import numpy as np

from sidernipype.analysis.analysis import Analysis
from sidernipype.analysis.patterns import Peaked, peak_tables
from sidernipype.analysis.question import Answer, Question, Results, Statmap, Task, Values
from sidernipype.analysis.scoring import closed_form
from sidernipype.analysis.sizes import size_of
from sidernipype.config.options import Options
from sidernipype.evaluation.closed import ClosedForm, searchlight
from sidernipype.evaluation.permutations import p_values
from sidernipype.images.matrix import Matrix
from sidernipype.images.regions import spheres
from sidernipype.utils.errors import UsageError
from sidernipype.utils.progress import tracked

_SCORE = "The cross-validated score of the sphere."
_SCORE_P = "Family-wise corrected p-values of the score, over spheres."
#: A job has about this much work, counted as the matrix's bytes times the target's maps.
_WORK_PER_JOB, _USUAL_JOBS, _MOST_JOBS = 1e9, 16, 200
_ENTRIES_AT_ONCE = 250_000


class Spheres(Question):
    name, doing, by_method = "searchlight", "searchlight", False
    options = ("folds", "repeats", "random_seed", "permutations", "searchlight")

    def tasks(self, options: Options, methods: list[str], planned: Analysis | None) -> list[Task]:
        if not options.searchlight:
            return []
        n = _USUAL_JOBS
        if planned:
            size = size_of(planned.selection.labelled_target)
            n = min(2 * ceil(size.n_maps * size.n_bytes / _WORK_PER_JOB), _MOST_JOBS)
        return [Task("", part, n) for part in range(n)]

    def run(self, analysis: Analysis, matrix: Matrix, task: Task) -> Values:
        """The scores of a stretch of the mask's voxels, and their best under each permutation."""
        options, lineup, fold = analysis.options, analysis.lineup, analysis.target_fold(matrix)
        if not options.searchlight:
            raise UsageError("The spheres have no radius. Set searchlight.")
        closed = ClosedForm(fold, lineup.chosen_folds, lineup.n_draws, options.random_seed)
        centres, batch = task.share(matrix.n_voxels), max(1, _ENTRIES_AT_ONCE // len(fold) ** 2)
        near, members = spheres(
            matrix.mask.grid, matrix.mask.index, options.searchlight, centres, batch
        )
        voxels = matrix.block(near, target_only=True).values
        n_batches = ceil((centres.stop - centres.start) / batch)
        scores, observed, null = searchlight(closed, voxels, tracked(members, n_batches))
        return {
            "scores": scores,
            "observed": observed,
            "null": np.broadcast_to(null, lineup.n_draws),
        }

    def answer(self, analysis: Analysis, matrix: Matrix, results: Results) -> Answer:
        parts = results[self.name][""]
        scores, observed = (
            np.concatenate([part[key] for part in parts]) for key in ("scores", "observed")
        )
        answer = Answer(images=[Statmap("searchlight", "accuracy", _SCORE, scores)])
        if len(null := np.max([part["null"] for part in parts], axis=0)):
            answer.images.append(
                Statmap("searchlight", "accuracyp", _SCORE_P, p := p_values(observed, null))
            )
            answer.tables["peaks"] = peak_tables(
                analysis, matrix, [Peaked("searchlight", "score", scores, p)]
            )
        answer.methods.append(
            f"A searchlight of radius {analysis.options.searchlight:g} mm used {closed_form(analysis)}"
            + " It was corrected over spheres with the maximum statistic." * bool(len(null))
        )
        return answer
