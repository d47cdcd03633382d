"""What `run_study` returns."""

import gzip
import io
from pathlib import Path
from typing import Any

import nibabel as nib
import pandas as pd

_TEXT = (
    "analysis",
    "target",
    "sources",
    "dataset",
    "experiment",
    "subject",
    "session",
    "run",
    "trial",
    "condition",
    "predicted",
)


class StudyResults:
    """The tables and weights of a group run. They stay the same if a later run replaces the files."""

    def __init__(self, output_dir: Path, weight_files: list[Path]) -> None:
        self.output_dir = output_dir
        self.weight_files = weight_files
        self.report = output_dir / "report.html"
        tables = [output_dir / f"{name}.tsv" for name in ("scores", "predictions", "maps")]
        self._contents = {path: path.read_bytes() for path in (*tables, *weight_files)}

    def _table(self, name: str) -> pd.DataFrame:
        content = io.BytesIO(self._contents[self.output_dir / f"{name}.tsv"])
        return pd.read_csv(
            content,
            sep="\t",
            dtype=dict.fromkeys(_TEXT, str),
            keep_default_na=False,
            na_values="n/a",
        )

    @property
    def scores(self) -> pd.DataFrame:
        return self._table("scores")

    @property
    def predictions(self) -> pd.DataFrame:
        return self._table("predictions")

    @property
    def maps(self) -> pd.DataFrame:
        return self._table("maps")

    @property
    def weights(self) -> dict[str, Any]:
        """The weight images, by `<analysis>/<file name>`. Those of features are series."""
        return {f"{path.parent.name}/{path.name}": self._image(path) for path in self.weight_files}

    def _image(self, path: Path) -> Any:
        if path.suffix == ".tsv":
            table = pd.read_csv(
                io.BytesIO(self._contents[path]), sep="\t", converters={"feature": str}
            )
            return table.set_index("feature")["value"]
        kinds: dict[str, Any] = {
            ".gz": nib.Nifti1Image,
            ".gii": nib.GiftiImage,
            ".nii": nib.Cifti2Image,
        }
        content = self._contents[path]
        image = kinds[path.suffix].from_bytes(
            gzip.decompress(content) if path.suffix == ".gz" else content
        )
        image.set_filename(path)
        return image
