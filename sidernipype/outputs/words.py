"""Words that the figures and the page share."""

from sidernipype.analysis.analysis import Analysis
from sidernipype.evaluation.statistics import FORCED_CHOICE

#: Each kind of score in words, by the name of its column.
KINDS = {
    **dict.fromkeys(("balanced_accuracy", "correlation"), "With the person’s other maps"),
    **dict.fromkeys(("single_map_accuracy", "single_map_correlation"), "On one map alone"),
    FORCED_CHOICE: "As a forced choice between two maps of a run",
    "auc": "As the area under the ROC curve",
}
MEASURES = {
    "balanced_accuracy": "balanced accuracy",
    "correlation": "correlation",
    FORCED_CHOICE: "forced-choice accuracy",
    "auc": "ROC area",
}


def colours_in_words(analysis: Analysis) -> str:
    if len(conditions := analysis.selection.conditions) == 2:
        return f"Red favours {conditions[0]} and blue {conditions[1]}."
    return "Red favours the named condition." if conditions else "Red raises the prediction."
