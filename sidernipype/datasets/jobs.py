"""Work that makes maps from first-level results or from a preprocessed run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self, TypedDict


class Output(TypedDict):
    path: str
    condition: str
    item: Any  # which part of the job's work this map is


@dataclass(frozen=True)
class Job:
    """Maps that are made together. `images.participant` carries a job out."""

    kind: Literal["feat", "spm", "glm"]
    #: The folder or file that the maps come from.
    source: str
    #: The paths of its inputs, by their role.
    files: dict[str, str]
    settings: dict[str, Any] = field(default_factory=dict)
    outputs: list[Output] = field(default_factory=list)

    @classmethod
    def of(cls, kind: Any, source: Path, files: Mapping[str, Path | None], **settings: Any) -> Self:
        present = {role: str(path) for role, path in files.items() if path is not None}
        return cls(kind, str(source), present, settings)
