"""The names and sidecars of an analysis's images."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray as Array

from sidernipype._version import __version__
from sidernipype.analysis.analysis import Analysis
from sidernipype.analysis.question import Statmap
from sidernipype.images.mask import Mask
from sidernipype.images.matrix import Matrix
from sidernipype.images.painting import painter_for
from sidernipype.images.reducing import Reducer
from sidernipype.utils.files import write_json
from sidernipype.utils.names import capitalized, file_labels


class StatmapWriter:
    def __init__(self, analysis: Analysis, matrix: Matrix, folder: Path) -> None:
        self.mask, self.folder, selection = matrix.mask, folder, analysis.selection
        self._voxels, reduce = matrix.folder / "voxels", analysis.options.reduce
        self._reducer = Reducer.of(reduce, Mask.read(self._voxels)) if reduce else None
        spaces = sorted(set(selection.labelled_target.space) - {""})[:1]
        self._start = f"task-{file_labels([selection.target])[selection.target]}"
        self._start += "".join(f"_space-{label}" for label in file_labels(spaces).values())
        labels = file_labels(selection.conditions or analysis.contrasts[0])
        self._contrasts = {}
        for sides in analysis.contrasts:
            against = [f"Vs{capitalized(labels[side])}" for side in sides[1:] if len(labels) == 2]
            self._contrasts[labels[sides[0]] + "".join(against) + "VsRest" * (len(labels) > 2)] = (
                sides
            )
        self.painter = (
            self._reducer.painter
            if self._reducer
            else painter_for(self.mask, analysis.options.atlas)
        )
        self._mean_images: list[str] | None = None

    def write(self, statmap: Statmap) -> list[list[str]]:
        """Returns the names of each contrast's files. Two hemispheres are two files."""
        values, written = statmap.values.reshape(len(statmap.values), -1), []
        contrasts = self._contrasts if values.shape[1] == len(self._contrasts) else {"all": []}
        end = f"desc-{statmap.desc.replace('-', '')}_stat-{statmap.stat}_statmap"
        stems = [f"{self._start}_contrast-{contrast}_{end}" for contrast in contrasts]
        for number, (stem, sides) in enumerate(zip(stems, contrasts.values())):
            written.append(
                [
                    path.name
                    for path in self._save(statmap.stat, values[:, number], self.folder / stem)
                ]
            )
            sidecar = {
                "Description": statmap.meaning,
                "Method": statmap.desc,
                **dict(zip(("Positive", "Negative"), [*sides, None, None])),
                "Images": written[-1],
                "GeneratedBy": f"sidernipype {__version__}",
                **(statmap.extra[number] if statmap.extra else {}),
            }
            if statmap.stat == "model":  # A model names the other files that it needs.
                sidecar |= {
                    "MeanImages": self._mean_images,
                    "Set": [f"{own}.json" for own in stems],
                }
            write_json(self.folder / f"{stem}.json", sidecar)
        if statmap.stat == "mean":
            self._mean_images = written[0]
        return written

    def _save(self, stat: str, values: Array, stem: Path) -> list[Path]:
        """A model takes what the analysis took: an image, even if that was reduced, or a table."""
        if self._reducer and stat == "model":
            return self._reducer.mask.save(self._reducer.on_voxels(values), stem)
        if self._reducer and stat == "mean":
            return self._reducer.mask.save(np.load(self._voxels / "mean.npy"), stem)
        paths = self.mask.save(values, stem, outside := float(stat.endswith("p")))
        if self.painter and stat not in ("model", "mean"):
            paths += self.painter.mask.save(values[self.painter.features], stem, outside)
        return paths
