"""The questions that end in scores.tsv."""

from sidernipype.analysis.decoding import CrossValidation
from sidernipype.analysis.scoring import Scoring
from sidernipype.analysis.transfer import CrossDecoding
from sidernipype.config.options import Options

_SCORINGS: list[Scoring] = [CrossValidation(), CrossDecoding()]


def question_of(options: Options) -> Scoring:
    return next(question for question in _SCORINGS if question.applies(options))
