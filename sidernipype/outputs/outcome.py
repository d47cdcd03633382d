"""The answers of one analysis, as a folder: its images, its mask, and the rest in `outcome.json`."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from sidernipype.analysis.analysis import Analysis
from sidernipype.analysis.question import Answer
from sidernipype.config.options import Options, build
from sidernipype.datasets.maps import MapFile
from sidernipype.datasets.selection import Selection
from sidernipype.datasets.tables import table_from_json, table_to_json
from sidernipype.images.mask import Mask
from sidernipype.images.matrix import Matrix
from sidernipype.images.reading import read_map
from sidernipype.learning.arrays import Array
from sidernipype.outputs.statmaps import StatmapWriter
from sidernipype.utils.files import read_json, write_json


@dataclass(frozen=True)
class Outcome:
    folder: Path
    analysis: Analysis
    #: All answers as one. Its images are on disk, and `files` names them.
    answer: Answer
    #: For each image: its desc, its stat, and the files of each contrast.
    files: list[tuple[str, str, list[list[str]]]]
    coverage: dict[str, int]
    #: The counts of the library, as `Matrix` has them.
    library: dict[str, int]

    @classmethod
    def write(
        cls, analysis: Analysis, matrix: Matrix, answers: Iterable[Answer], folder: Path
    ) -> Self:
        writer, whole, files = StatmapWriter(analysis, matrix, folder / "images"), Answer(), []
        for answer in answers:
            files += [(image.desc, image.stat, writer.write(image)) for image in answer.images]
            whole |= replace(answer, images=[])
        matrix.mask.write(folder)
        if writer.painter:
            writer.painter.write(folder)
        own = analysis.own_covariates
        described = {
            "selection": analysis.selection.to_json(),
            "options": asdict(analysis.options),
            "covariates": None if own is None else table_to_json(own),
            "answer": vars(_with_tables(whole, table_to_json)),
            "files": files,
            "coverage": matrix.coverage,
            "library": matrix.library,
        }
        write_json(folder / "outcome.json", described, None)
        return cls(folder, analysis, whole, files, matrix.coverage, matrix.library)

    @classmethod
    def read(cls, folder: Path) -> Self:
        own = read_json(folder / "outcome.json")
        covariates = own["covariates"] and table_from_json(own["covariates"])
        analysis = Analysis(
            Selection.from_json(own["selection"]), build(Options, own["options"]), covariates
        )
        answer = _with_tables(Answer(**own["answer"]), table_from_json)
        return cls(folder, analysis, answer, own["files"], own["coverage"], own["library"])

    def table(self, name: str) -> pd.DataFrame:
        """A table or a detail. It is empty if no question gave it."""
        return (self.answer.tables | self.answer.details).get(name, pd.DataFrame())

    @cached_property
    def methods(self) -> list[str]:
        """Those that were cross-validated. The first one leads the report."""
        return list(self.table("scores")["method"])

    @property
    def confusion(self) -> pd.DataFrame:
        """The first method's, with a row for each true condition. It is empty if there is none."""
        table = self.table("confusion")
        own = table[table.iloc[:, 0] == self.methods[0]] if len(table) else table
        return own.iloc[:, 2:].set_axis(self.analysis.selection.conditions[: len(own)])

    @cached_property
    def mask(self) -> Mask:
        return Mask.read(self.folder)

    def paths(self, stat: str) -> list[str]:
        names = (
            name for _, own, sets in self.files if own == stat for files in sets for name in files
        )
        return [str(self.folder / "images" / name) for name in names]

    def values(self, desc: str, stat: str, contrast: int = 0) -> Array:
        """An image's values in the mask; none if there is no such image."""
        if not (sets := next((own for *key, own in self.files if key == [desc, stat]), [])):
            return np.empty(0)
        # The table of a feature's values comes before its painted images.
        names = sets[contrast][: 1 if self.analysis.has_features else None]
        return read_map(MapFile(*(str(self.folder / "images" / name) for name in names)))[1][
            self.mask.index
        ]


def _with_tables(answer: Answer, convert: Callable[[Any], Any]) -> Answer:
    tables, details = (
        {k: convert(v) for k, v in own.items()} for own in (answer.tables, answer.details)
    )
    return replace(answer, tables=tables, details=details)
