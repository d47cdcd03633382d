"""PyBIDS layouts for the folders of a study: the user's own, saved ones, or new ones."""

import logging
import os
import re
from pathlib import Path
from typing import Any

from bids import BIDSLayout, BIDSLayoutIndexer
from bids.layout import Config
from filelock import FileLock

from sidernipype.utils.errors import DataError
from sidernipype.utils.files import digest

logger = logging.getLogger(__name__)
#: Folders with these names never hold first-level results.
_NOT_RESULTS = re.compile(r"\..*|derivatives|sourcedata|code|datasets|group|figures")
#: What a new index can skip: those folders, FEAT's, and images that are no map and no run.
_SKIPPED = [
    re.compile(rf"/({_NOT_RESULTS.pattern})(/|$)|\.g?feat$"),
    re.compile(r"(?<!_statmap)(?<!_bold)\.(nii|nii\.gz|img|hdr)$"),
]
#: The tables about people lie at the top of a dataset, or directly in a subject's folder.
_BELOW_TABLES = [re.compile(r"^/[^/]+/(?![^/]*\.tsv$)|^/(?!sub-|participants\.)[^/]")]
#: The entities that we query. Indexing all the others would take a third longer.
_QUERIED = ("subject", "suffix", "extension")
_INDEX_FILE = "layout_index.sqlite"


class Layouts:
    """Indexes each folder once.

    own: a layout from the user. database: a folder of saved indexes, which is added to if `save`.
    """

    def __init__(
        self, own: BIDSLayout | None = None, database: Path | None = None, save: bool = True
    ) -> None:
        self.database, self.save = database, save
        self._given: dict[Path, BIDSLayout] = {}
        self._made: dict[Path, BIDSLayout] = {}
        for layout in filter(None, [self._saved(database), own]):
            for part in (layout, *layout.derivatives.values()):
                self._given[Path(part.root).resolve()] = part

    def derivatives_of(self, root: Path) -> list[Path]:
        """The derivative folders that the user's layout of a dataset includes."""
        given = self._given.get(root.resolve())
        return [Path(part.root) for part in given.derivatives.values()] if given else []

    def of(self, root: Path) -> BIDSLayout:
        if (real := root.resolve()) not in self._made:
            self._made[real] = self._usable(self._given.get(real)) or self._index(real)
        return self._made[real]

    def of_tables(self, root: Path) -> BIDSLayout:
        """A layout that has at least the tables about people. It is quick even for a raw dataset."""
        known = self._given | self._made
        return known.get(root.resolve()) or _quick_layout(root.resolve(), _BELOW_TABLES)

    @staticmethod
    def _usable(layout: BIDSLayout | None) -> BIDSLayout | None:
        """Statistical maps are not valid BIDS, so by default a layout omits them, and says nothing."""
        wanted = {"suffix": ["statmap", "bold", "events"], "return_type": "filename"}
        return layout if layout and layout.get(scope="self", **wanted) else None

    @staticmethod
    def _saved(folder: Path | None) -> BIDSLayout | None:
        if not (folder and (folder / _INDEX_FILE).exists()):
            return None
        try:
            return BIDSLayout(database_path=folder, validate=False)
        except Exception as error:
            raise DataError(
                f"--bids-database-dir: the index in {folder} cannot be used ({error}). Its dataset "
                "may have moved. Delete the folder, and the index will be made again."
            ) from None

    def _index(self, root: Path) -> BIDSLayout:
        if not self.database:
            return _quick_layout(root)
        # The first dataset's index lies where fMRIPrep has it, and any other in a folder below.
        below = self.database / digest(root)
        if not self.save:
            return self._usable(self._saved(below)) or _quick_layout(root)
        try:
            with FileLock(self.database / "lock"):  # The jobs of an array all start at once.
                first = self._saved(self.database)
                folder = below if first and Path(first.root) != root else self.database
                saved = self._saved(folder) or BIDSLayout(root, False, database_path=folder)
        except OSError:  # A shared index may be read-only, and a sidecar may be broken.
            logger.warning("No index of %s could be saved in %s.", root, self.database)
            saved = None
        return self._usable(saved) or _quick_layout(root)


def _quick_layout(root: Path, ignore: list[re.Pattern] | None = None) -> BIDSLayout:
    """An index in memory, without the sidecars. PyBIDS would follow a loop of links for ever."""
    loops = (
        re.compile(f"^/{re.escape(str(link.relative_to(root)))}$")
        for link in ([] if ignore else walk(root)[1])
    )
    entities = Config.load("bids").entities
    config = {
        "name": "bids",
        "entities": [{"name": n, "pattern": entities[n].pattern} for n in _QUERIED],
    }
    indexer = BIDSLayoutIndexer(
        validate=False, index_metadata=False, ignore=ignore or [*_SKIPPED, *loops]
    )
    return BIDSLayout(root, validate=False, config=[config], indexer=indexer)


def query(layout: BIDSLayout, root: Path, **entities: Any) -> list[Path]:
    """The layout's files with these entities, as paths below `root`, which may be a link."""
    start = len(layout.root) + 1
    return [root / name[start:] for name in layout.get("filename", scope="self", **entities)]


def walk(root: Path, skipped: Path | None = None) -> tuple[list[Path], list[Path]]:
    """The folders that may hold results, each once; and the links that lead to one of them again."""
    found = list[Path]()
    repeated = list[Path]()
    visited = {os.path.realpath(skipped)} if skipped else set()
    for name, inner, _ in os.walk(root, followlinks=True):
        is_new = (real := os.path.realpath(name)) not in visited
        visited.add(real)
        (found if is_new else repeated).append(Path(name))
        descend = is_new and not name.endswith((".feat", ".gfeat"))
        inner[:] = sorted(own for own in inner if descend and not _NOT_RESULTS.fullmatch(own))
    return found, repeated
