"""Statistical maps with BIDS names, as FitLins, HALFpipe, nilearn and we write them."""

from collections.abc import Iterator
from pathlib import Path

from sidernipype.datasets.entities import identified, parse_entities
from sidernipype.datasets.maps import Map
from sidernipype.datasets.reader import Folder, Reader
from sidernipype.utils.files import read_json, sidecar_of

_CIFTI = (".dscalar.nii", ".dtseries.nii", ".pscalar.nii")
_QUERY = {
    "suffix": "statmap",
    "extension": [".nii", ".nii.gz", ".img", *_CIFTI, ".gii", ".func.gii", ".shape.gii"],
}
_STATISTICS = {"z": "z", "t": "t", "effect": "effect", "beta": "effect"}


def _read(files: list[Path], folder: Folder) -> Iterator[Map]:
    """The z, t and effect maps of single subjects."""
    ours = (folder.root / ".sidernipype").is_dir()
    for path in files:
        entities = parse_entities(path, folder.root)
        statistic = _STATISTICS.get(entities.get("stat", "z"))
        # In HALFpipe's names, `contrast` belongs to a model that combines runs.
        condition = entities.get("taskcontrast", entities.get("contrast"))
        if not (statistic and condition and "subject" in entities):
            continue
        found = identified(path, entities, condition=condition, statistic=statistic)
        # Our own sidecars have the condition as the user spelled it.
        if ours and sidecar_of(path).exists():
            found.condition = read_json(sidecar_of(path)).get("Contrast", found.condition)
        if path.name.endswith(_CIFTI):
            found.space = found.space or "fsLR"
        yield found


READER = Reader("BIDS", lambda folder: folder.query(**_QUERY), _read)
