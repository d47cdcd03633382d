"""--participant-label and --bids-filter-file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sidernipype.config.options import Inputs
from sidernipype.datasets.maps import PUBLIC
from sidernipype.utils.errors import UsageError, listing
from sidernipype.utils.files import read_json
from sidernipype.utils.names import loose, number_key, subject_key

_COLUMNS = {"task": "experiment", "contrast": "condition", "ses": "session", "sub": "subject"}
#: The keys in a file's name that PyBIDS calls otherwise.
_ENTITIES = {"acq": "acquisition", "dir": "direction", "rec": "reconstruction", "ce": "ceagent"}
#: The queries of fMRIPrep and its relatives, of which only the first two concern us.
_QUERIES = ("bold", "statmap", "sbref", "fmap", "t1w", "t2w", "flair", "roi", "dwi", "pet", "asl")


class MapFilter:
    def __init__(self, inputs: Inputs) -> None:
        self.subjects = set(map(subject_key, inputs.participant_label))
        self.path = inputs.bids_filter_file
        self.entities = _read(self.path) if self.path else {}

    def check(self, known: list[str]) -> None:
        """known: the entities and columns that these maps can have."""
        known = sorted({*known, *_COLUMNS, *_ENTITIES, *PUBLIC})
        if unknown := [key for key in self.entities if key not in known]:
            raise UsageError(
                f"{self.path}: {listing(unknown)} is no entity or column. There are {listing(known, 80)}."
            )

    def subject(self, label: str) -> bool:
        return not self.subjects or subject_key(label) in self.subjects

    def __call__(self, columns: Mapping[str, Any], entities: dict[str, str] | None = None) -> bool:
        """Whether to keep the map that has these columns, and these entities in its name."""
        for entity, wanted in self.entities.items():
            value = (entities or {}).get(_ENTITIES.get(entity, entity))
            value = value or columns.get(_COLUMNS.get(entity, entity))
            allowed = map(_key, wanted if isinstance(wanted, list) else [wanted])
            if not (bool(value) if wanted == "*" else _key(value) in allowed):
                return False
        return self.subject(columns["subject"])


def _key(value: Any) -> str:
    return loose(number_key(subject_key("" if value is None else str(value))))


def _read(path: Path) -> dict[str, Any]:
    """fMRIPrep's form, in which we read "bold" and "statmap", or one flat set of entities."""
    content = read_json(path)
    nested = {key: value for key, value in content.items() if isinstance(value, dict)}
    if nested and len(nested) < len(content):
        raise UsageError(f'{path} mixes entities and queries. Write {{"bold": {{"run": 1}}}}.')
    if unknown := [key for key in nested if key not in _QUERIES]:
        raise UsageError(f"{path} has the query {listing(unknown)}. It takes {listing(_QUERIES)}.")
    entities = nested.get("bold", {}) | nested.get("statmap", {}) if nested else content
    return {k: v for k, v in entities.items() if k not in ("datatype", "suffix", "extension")}
