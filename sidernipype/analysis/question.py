"""What a question is. It runs on an analysis and its matrix, and is answered in tables and images.

The long work is split into tasks, which can run side by side and return arrays. The answer is then
put together from the results of all tasks.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import pandas as pd

from sidernipype.analysis.analysis import Analysis
from sidernipype.config.options import Options
from sidernipype.images.matrix import Matrix
from sidernipype.learning.arrays import Array
from sidernipype.learning.method import Paper

Values = dict[str, Any]
#: By the name of the question and then by method, what each task returned, in the order of its parts.
Results = Mapping[str, dict[str, list[Values]]]
#: The options that decide how people are held out, and how methods are tuned.
FOLD_OPTIONS = ("folds", "repeats", "search", "random_seed")


class Task(NamedTuple):
    #: A method's name, "references" for each of those, or empty if the question uses no method.
    method: str = ""
    part: int = 0
    n_parts: int = 1

    def share(self, n: int) -> slice:
        """Which of n items are this task's."""
        return slice(n * self.part // self.n_parts, n * (self.part + 1) // self.n_parts)


class Statmap(NamedTuple):
    """Values at the mask's voxels: (V, c) for an image of each contrast, or (V,) for a single one."""

    desc: str
    stat: str
    meaning: str
    values: Array
    #: Further entries for the sidecar of each image.
    extra: list[dict[str, Any]] | None = None


@dataclass
class Answer:
    #: Each is written as <name>.tsv. The tables of several answers with one name are joined.
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    images: list[Statmap] = field(default_factory=list)
    #: Tables that only the report and its figures use.
    details: dict[str, pd.DataFrame] = field(default_factory=dict)
    #: Headings of the report, each with the name of the table to show below it.
    sections: dict[str, str] = field(default_factory=dict)
    #: The end of the question "Can the labels be decoded ...", and how its answer was kept honest.
    asked: str = ""
    guard: str = ""
    #: What the scores were measured on. It starts the report's first sentence.
    setting: str = ""
    #: Sentences that help to read the scores, for the report.
    notes: list[str] = field(default_factory=list)
    #: Sentences for the methods text, and the papers that they cite.
    methods: list[str] = field(default_factory=list)
    papers: list[Paper] = field(default_factory=list)
    #: Sentences that a user should hear, in the report and in the terminal.
    cautions: list[str] = field(default_factory=list)

    def __or__(self, other: Answer) -> Answer:
        """Both answers as one."""
        joined = {
            name: ours | theirs if isinstance(ours, dict) else ours + theirs
            for (name, ours), theirs in zip(vars(self).items(), vars(other).values())
        }
        for name in self.tables.keys() & other.tables.keys():
            if len(self.tables[name]):
                joined["tables"][name] = pd.concat([self.tables[name], other.tables[name]])
        return Answer(**joined)


class Question:
    name: ClassVar[str]
    #: What the progress line says; {} is the task's method.
    doing: ClassVar[str]
    #: The options that `run` reads. Each becomes an input of the question's interface.
    options: ClassVar[tuple[str, ...]] = ()
    #: Whether each task runs one of the methods.
    by_method: ClassVar[bool] = True

    def applies(self, options: Options) -> bool:
        """False if the options ask something else in its place."""
        return True

    def tasks(self, options: Options, methods: list[str], planned: Analysis | None) -> list[Task]:
        """None if the options do not ask this question. `planned` is None if the maps come later."""
        raise NotImplementedError

    def run(self, analysis: Analysis, matrix: Matrix, task: Task) -> Values:
        """Arrays, and anything that JSON can hold."""
        raise NotImplementedError

    def answer(self, analysis: Analysis, matrix: Matrix, results: Results) -> Answer:
        """Called if any task ran. It may also read the results of other questions."""
        return Answer()
