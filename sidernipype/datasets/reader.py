"""What a reader is, and the folder that it is given."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from sidernipype.config.options import Inputs
from sidernipype.datasets.layouts import Layouts, query, walk
from sidernipype.datasets.maps import Map


@dataclass(frozen=True)
class Folder:
    """A folder that may hold results, with the two ways to search it."""

    root: Path
    #: The raw dataset that it belongs to, which has the events.
    raw_root: Path
    inputs: Inputs
    layouts: Layouts
    #: A folder within it that is not searched, because this run writes there.
    output_dir: Path | None
    #: The conditions that the user has named.
    conditions: Collection[str] = ()

    def query(self, **entities: Any) -> list[Path]:
        """The files that PyBIDS finds for these entities."""
        searched = set(self.directories)
        found = query(self.layouts.of(self.root), self.root, **entities)
        return [path for path in found if path.parent in searched and path.name[0] != "."]

    @cached_property
    def directories(self) -> list[Path]:
        """The folders within it that may hold results."""
        return walk(self.root, self.output_dir)[0]


class Reader(NamedTuple):
    """Each file in `readers/` defines one, as `READER`."""

    #: The kind of results, for messages.
    kind: str
    #: The files or folders of this kind, which may be none.
    recognise: Callable[[Folder], list[Path]]
    #: The maps in those.
    read: Callable[[list[Path], Folder], Iterable[Map]]
    #: Whether it reads BIDS files that need a first-level model, and so only tasks without maps.
    last_resort: bool = False
