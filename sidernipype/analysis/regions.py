"""In which regions can the label be decoded? The whole analysis again, on the same folds, in each."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np
import pandas as pd

from sidernipype.analysis import transfer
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
from sidernipype.analysis.scoring import RegionScore, closed_form
from sidernipype.config.options import Options
from sidernipype.evaluation.closed import ClosedForm
from sidernipype.evaluation.permutations import p_values
from sidernipype.images.atlases import read_atlases
from sidernipype.images.matrix import Matrix
from sidernipype.images.regions import atlas_regions
from sidernipype.learning.arrays import Array
from sidernipype.learning.fold import Fold
from sidernipype.utils.errors import UsageError
from sidernipype.utils.names import in_words
from sidernipype.utils.progress import tracked

_SCORE = "The cross-validated score of the region."
_SCORE_P = "Family-wise corrected p-values of the score, over regions."
_METHODS = (
    "The analysis was repeated in each region, on the plain kernel of its voxels, and corrected over "
    "regions with the maximum statistic. It was also repeated on all voxels but each region’s."
)
#: An atlas with more regions than this is decoded in closed form. Above the second number of maps, each
#: region takes longer, and the limit falls in proportion.
_FEW_REGIONS, _FEW_MAPS = 20, 250
#: How many regions a job has, by whether they are in closed form.
_PER_JOB, _MOST_JOBS = {True: 200, False: 4}, 32


class _Scored(NamedTuple):
    score: float
    #: What the permutations test, and the p-value of any further test that must pass too.
    statistic: float
    further_p: float
    #: The score of all other voxels.
    without: float
    null: Array


class _ByMethod:
    """The analysis itself, on the plain kernel of some voxels. ask: as `Scoring.in_region`."""

    def __init__(
        self,
        analysis: Analysis,
        matrix: Matrix,
        method: str,
        n: int,
        ask: Callable[..., RegionScore],
    ) -> None:
        self.fold, self.n = replace(analysis.fold(matrix, method), prior=None), n
        self._ask = partial(ask, lineup=analysis.lineup, method=method)

    def whole(self) -> float:
        return self._ask(self.fold, n=0).score

    def score(self, voxels: Array, positions: Array) -> _Scored:
        whole, voxels = self.fold, voxels.astype(float)
        own = Fold.on(whole, voxels @ voxels.T, voxels.T)
        score, statistic, null, further = self._ask(own, n=self.n)
        is_all = np.trace(own.all_gram) > (1 - 1e-5) * np.trace(whole.all_gram)
        others = None if whole.all_voxels is None else np.delete(whole.all_voxels, positions, 0)
        without = (
            np.nan
            if is_all
            else self._ask(Fold.on(whole, whole.all_gram - own.all_gram, others), n=0).score
        )
        return _Scored(score, statistic, further, without, null)


class _ByClosedForm:
    def __init__(self, analysis: Analysis, matrix: Matrix, method: str, n: int) -> None:
        fold = analysis.lineup.recipe(method).restrict(analysis.fold(matrix, method))
        self.fold = fold.take(fold.train)
        self.closed = ClosedForm(self.fold, None, n, analysis.options.random_seed)
        self.gram = self.closed.whitened_gram()

    def whole(self) -> float:
        return self.closed.scores(self.closed.fit(self.gram))[0]

    def score(self, voxels: Array, positions: Array) -> _Scored:
        closed, whitened = self.closed, self.closed.whitened(voxels[self.fold.rows])
        own = closed.fit(gram := whitened @ whitened.T)
        (statistics,), is_all = closed.statistics(own), np.trace(gram) > 0.999 * np.trace(self.gram)
        without = np.nan if is_all else closed.scores(closed.fit(self.gram - gram))[0]
        return _Scored(closed.scores(own)[0], statistics[0], 0, without, statistics[1:])


def _in_closed_form(analysis: Analysis, method: str, n_regions: int) -> bool:
    work = n_regions * max(len(analysis.maps) / _FEW_MAPS, 1)
    return work > _FEW_REGIONS and analysis.lineup.has_closed_form(method)


def _decoder(
    analysis: Analysis, matrix: Matrix, method: str, n_regions: int
) -> _ByMethod | _ByClosedForm:
    given = analysis, matrix, method, analysis.lineup.n_permutations(method)
    if not _in_closed_form(analysis, method, n_regions):
        return _ByMethod(*given, question_of(analysis.options).in_region)
    if analysis.options.train_on:
        return _ByMethod(*given, transfer.in_closed_form)
    return _ByClosedForm(*given)


class Regions(Question):
    name, doing, options = "regions", "regions of {}", (*FOLD_OPTIONS, "permutations", "atlas")

    def tasks(self, options: Options, methods: list[str], planned: Analysis | None) -> list[Task]:
        n_regions = sum(len(own.regions) for own in read_atlases(options.atlas)) if planned else 1
        tasks = []
        for method in methods if options.atlas else ():
            is_quick = (
                not planned or planned.has_features or _in_closed_form(planned, method, n_regions)
            )
            n = min(ceil(n_regions / _PER_JOB[is_quick]), _MOST_JOBS)
            tasks += [Task(method, part, n) for part in range(n)]
        return tasks

    def run(self, analysis: Analysis, matrix: Matrix, task: Task) -> Values:
        """For a share of the regions: each one's `_Scored`, and the highest statistic under each permutation."""
        if analysis.has_features:  # Their atlas only shows where they are.
            return {}
        regions = list(_regions(analysis, matrix).values())
        decoder = _decoder(analysis, matrix, task.method, len(regions))
        null = np.full(analysis.lineup.n_permutations(task.method), -np.inf)
        rows = np.full((len(own := regions[task.share(len(regions))]), 4), np.nan)
        for row, positions in zip(rows, tracked(own)):
            voxels = matrix.columns(positions, analysis.lineup.pools(task.method))
            if voxels.any():
                *row[:], own_null = decoder.score(voxels, positions)
                null = np.maximum(null, own_null)
        return {"rows": rows, "null": null, "whole": decoder.whole()}

    def answer(self, analysis: Analysis, matrix: Matrix, results: Results) -> Answer:
        if analysis.has_features:
            return Answer()
        regions, tables = _regions(analysis, matrix), []
        answer = Answer(sections={"Regions": "regions"}, methods=[_METHODS])
        members = list(regions.values())
        for method, parts in results[self.name].items():
            scores, observed, further, without = np.concatenate([part["rows"] for part in parts]).T
            tested = len(null := np.max([part["null"] for part in parts], axis=0)) > 0
            p = np.where(np.isfinite(scores) & tested, p_values(observed, null), np.nan)
            p = np.maximum(p, np.minimum(further * np.isfinite(scores).sum(), 1))
            if _in_closed_form(analysis, method, len(regions)):
                answer.methods.append(
                    f"In place of {method}, each region had {closed_form(analysis, method)}"
                )
            table: Values = {
                "method": method,
                "region": list(regions),
                "voxels": list(map(len, members)),
            }
            table |= {
                analysis.lineup.headline: scores,
                "p_fwe": p,
                f"{analysis.lineup.headline}_without": without,
                "loss": parts[0]["whole"] - without,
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
