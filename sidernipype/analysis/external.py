"""Does a finished model hold in new data? Nothing is fitted."""

from pathlib import Path

import numpy as np
import pandas as pd

from sidernipype.analysis.analysis import Analysis
from sidernipype.analysis.models import TRAINED, columns_for
from sidernipype.analysis.patterns import pattern_answer
from sidernipype.analysis.question import Answer, Results, Task, Values
from sidernipype.analysis.scores import Scores
from sidernipype.analysis.scoring import Scoring, relabelling, score_answer
from sidernipype.config.options import Options
from sidernipype.evaluation.crossval import HeldOut
from sidernipype.evaluation.fixed import fixed_null, without_covariates
from sidernipype.evaluation.permutations import Relabelling, Tested
from sidernipype.images.matrix import Matrix
from sidernipype.images.model import Model
from sidernipype.utils.errors import listing
from sidernipype.utils.names import file_labels

#: If the maps have data for less of a model's squared weights than this, the user is told at once.
_WELL_COVERED = 0.9


class ExternalValidation(Scoring):
    name, doing, answers = "external", "applying the weights", "weights"
    options, by_method = ("permutations", "random_seed", "adapt"), False

    def tasks(self, options: Options, methods: list[str], planned: Analysis | None) -> list[Task]:
        return [Task()]

    def run(self, analysis: Analysis, matrix: Matrix, task: Task) -> Values:
        """By the name of each model: its decisions, their test, and how much of it the maps cover."""
        found: Values = {}
        for model in Model.load_all(analysis.options.weights):
            name = f"{model.name} {len(found) + 1}" if model.name in found else model.name
            found[name] = _scored(analysis, model)
        return {"models": found}

    def answer(self, analysis: Analysis, matrix: Matrix, results: Results) -> Answer:
        ran = results[self.name][""][0]["models"]
        held = {name: HeldOut(**own["held_out"]) for name, own in ran.items()}
        tests = {name: Tested(*own["test"]) for name, own in ran.items()}
        finals = {name: own["unlabelled"] for name, own in ran.items()}
        answer = score_answer(Scores(analysis, held), tests, finals)
        coverage = pd.DataFrame({name: own["coverage"] for name, own in ran.items()}).T
        answer.tables["scores"] = answer.tables["scores"].join(coverage, on="method")

        labels = file_labels(held)
        answer |= pattern_answer(
            analysis, matrix, {labels[name]: own.single[0] for name, own in held.items()}
        )
        answer |= Answer(
            asked="in these maps by a finished model",
            guard="Nothing was fitted to these maps.",
            setting="With no further fitting",
        )
        for (name, own), model in zip(ran.items(), Model.load_all(analysis.options.weights)):
            answer |= _about(analysis, name, model, held[name], own["coverage"])
        selection, test = analysis.selection, next(iter(tests.values()))
        if len(known := selection.maps[selection.maps.reason == TRAINED]):
            answer.cautions.append(
                f"{len(known)} maps were left out, because their subjects trained the model: {listing(known.subject)}."
            )
        if test.permutations:
            answer.methods.append(
                f"For p-values we {relabelling(analysis.design)}, {test.permutations:,} times."
            )
        return answer


def _scored(analysis: Analysis, model: Model) -> Values:
    design, options, n = analysis.design, analysis.options, analysis.design.n_train
    single, coverage = model.apply(analysis.maps.files)
    columns, has_threshold = columns_for(model, analysis.selection, options.label_column)
    decisions = model.centered(single, analysis.maps) if options.adapt and has_threshold else single
    decisions, single = decisions @ columns, single @ columns
    held = HeldOut.once(np.zeros(n, int), decisions[:n], single[:n], has_threshold=has_threshold)
    held = without_covariates(design, held)

    scores = Scores(analysis, {"": held})
    n_draws = analysis.lineup.n_draws
    null = fixed_null(design, scores.headline(""), held.decisions, n_draws, options.random_seed)
    distinct = Relabelling(design.labelled_target).n_distinct(anchored=True)
    return {
        "held_out": vars(held),
        "unlabelled": decisions[n:],
        "test": Tested.of(scores.value(""), null, distinct),
        "coverage": {
            "covered_voxels": coverage[:, 0].mean(),
            "covered_weights": coverage[:, 1].mean(),
            "least_covered_weights": coverage[:, 1].min(),
        },
    }


def _about(analysis: Analysis, name: str, model: Model, held: HeldOut, coverage: Values) -> Answer:
    """What a reader has to know of one model."""
    answer, (favoured, *_) = Answer(), analysis.contrasts[0]
    covered = (
        f"The maps cover {coverage['covered_voxels']:.0%} of the {'features' if model.features else 'voxels'} of "
        f"{name} and {coverage['covered_weights']:.0%} of its squared weights; the worst map covers "
        f"{coverage['least_covered_weights']:.0%} of the weights."
    )
    (answer.cautions if coverage["least_covered_weights"] < _WELL_COVERED else answer.notes).append(
        covered
    )
    if not held.has_threshold:
        answer.notes.append(
            f"{name} has no threshold for these labels, so only the order of its values is scored. "
            f"A higher value was taken to mean {favoured if analysis.classes else f'more {favoured}'}."
        )
    if not model.get("TrainingPeople"):
        answer.notes.append(
            f"{name} does not say which maps trained it. Check that these subjects are new to it."
        )
    spaces = set(analysis.maps.space) - {""}
    if spaces and model.spaces and spaces != set(model.spaces):
        answer.cautions.append(
            f"The maps are in {listing(spaces)}, and {name} is in {listing(model.spaces)}."
        )
    answer.methods.append(
        f"We took the product of each map with the weights of {name} ({Path(model.images[0].path).name}), "
        "on the weights’ grid and without any fitting."
    )
    return answer
