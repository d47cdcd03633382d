"""The questions that end in scores.tsv."""

from sidernipype.analysis.decoding import CrossValidation
from sidernipype.analysis.external import ExternalValidation
from sidernipype.analysis.scoring import Scoring
from sidernipype.analysis.transfer import CrossDecoding
from sidernipype.analysis.within import WithinSubject
from sidernipype.config.options import Options

_SCORINGS: list[Scoring] = [
    CrossValidation(),
    CrossDecoding(),
    WithinSubject(),
    ExternalValidation(),
]


def question_of(options: Options) -> Scoring:
    return next(question for question in _SCORINGS if question.applies(options))
