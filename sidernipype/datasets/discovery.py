"""Find every map in a dataset, a folder of results or a table."""

import re
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

from sidernipype.config.options import Inputs
from sidernipype.datasets import readers
from sidernipype.datasets.choosing import keep_one_level
from sidernipype.datasets.entities import known_entities, parse_entities
from sidernipype.datasets.features import feature_query
from sidernipype.datasets.filters import MapFilter
from sidernipype.datasets.layouts import Layouts
from sidernipype.datasets.listed import read_maps_table
from sidernipype.datasets.maps import Map, MapTable
from sidernipype.datasets.participants import join_bids_tables, join_participants
from sidernipype.datasets.reader import Folder, Reader
from sidernipype.datasets.tables import TABLE_SUFFIXES
from sidernipype.datasets.tidying import tidy
from sidernipype.datasets.wanted import Wanted
from sidernipype.utils.errors import DataError, MissingInputError, UsageError, listing

READERS: list[Reader] = [
    import_module(f"{readers.__name__}.{module.name}").READER
    for module in iter_modules(readers.__path__)
]
_NOT_TABLES = {".nii", ".gz", ".gii", ".img", ".xls", ".ods", ".mat", ".zip"}
Found = list[tuple[Reader, Folder, list[Path]]]


def find_maps(
    path: Path,
    inputs: Inputs,
    layouts: Layouts,
    output_dir: Path | None = None,
    wanted: Wanted = Wanted(),
) -> MapTable:
    """The table of maps, with covariates. `output_dir` is searched only if nothing else is found."""
    if not path.exists():
        raise MissingInputError(f"{path} does not exist. Give a dataset or a table of maps.")
    admits = MapFilter(inputs)
    if inputs.features and path.is_dir() and not (path := path / "maps.tsv").exists():
        raise UsageError(
            f"--features takes a table, and {path.parent} is a folder with no maps.tsv."
        )
    if path.is_dir():
        whole = Folder(path, raw_root(path), inputs, layouts, output_dir, wanted.conditions)
        admits.check(known_entities())
        maps = tidy(MapTable.of(map(vars, _read(_recognise(whole), admits))))
        maps = maps.assign(
            experiment=maps.experiment.replace("", path.resolve().name.split(".")[0])
        )
        for root in dict.fromkeys([path, raw_root(path)]):
            maps = join_bids_tables(maps, layouts.of_tables(root), root)
        return maps
    if path.suffix.lower() in _NOT_TABLES:
        raise UsageError(
            f"{path} is not a dataset or a table. List the maps in a .tsv, .csv or .xlsx file."
        )
    maps = read_maps_table(path, feature_query(inputs.features, wanted.columns))
    admits.check([*known_entities(), *maps.public])
    if admits.subjects or admits.entities:
        maps = maps[[admits(row) for row in maps.public.to_dict("records")]]
    beside = [p for end in TABLE_SUFFIXES if (p := path.with_name(f"participants{end}")).exists()]
    if beside and beside[0] != path and maps.dataset.nunique() == 1:
        maps = join_participants(maps, beside[0])
    if wanted.needs_condition and len(maps) and not maps.condition.any():
        raise DataError(
            f"{path} lacks the column 'condition', or it is empty. Fill it, or give --label-column."
        )
    return maps


def _recognise(whole: Folder) -> Found:
    """What each reader recognises in the folders that may hold a dataset's results."""
    path, inputs, layouts, output_dir = whole.root, whole.inputs, whole.layouts, whole.output_dir

    def search(roots: list[Path], skipped: Path | None) -> Found:
        folders = [replace(whole, root=root, output_dir=skipped) for root in roots]
        pairs = [(reader, folder) for folder in folders for reader in READERS]
        return [
            (reader, folder, own) for reader, folder in pairs if (own := reader.recognise(folder))
        ]

    given = [_derivative(root) for root in inputs.derivatives]
    roots = given or [path, *(layouts.derivatives_of(path) or _derivatives_of(path))]
    others = [root for root in roots if not _same(root, output_dir)]
    found = search(others, output_dir)
    if not found and output_dir and output_dir.is_dir() and (others != roots or not given):
        found = search([output_dir], None)
    if not found:
        raise MissingInputError(
            f"{listing(inputs.derivatives or [path])} holds no statistical maps, FEAT or SPM results, "
            "or preprocessed runs. Preprocess the raw data with fMRIPrep, and pass its output with -d. "
            "Maps with other names can be listed in a table, which is then the input."
        )
    return found


def _read(found: Found, admits: MapFilter) -> list[Map]:
    maps: list[Map] = []
    finished: set[str] = set()
    for reader, folder, paths in sorted(found, key=lambda one: one[0].last_resort):
        if reader.last_resort:  # Finished maps that name no task stand for every task.
            named = (
                (path, parse_entities(path, folder.root)) for path in paths if "" not in finished
            )
            paths = [
                p
                for p, e in named
                if admits.subject(e["subject"]) and e.get("task") not in finished
            ]
        own = (
            [one for one in reader.read(paths, folder) if admits(vars(one), one.entities)]
            if paths
            else []
        )
        for one in own:
            one.origin = f"{folder.root} ({reader.kind})"
        if not reader.last_resort:
            keep_one_level(own)
            finished |= {one.experiment for one in own if not one.reason}
        maps += own
    return maps


def raw_root(path: Path) -> Path:
    """The dataset that a derivative lies in, or else the folder itself."""
    return next((p.parent for p in [path, *path.parents][:3] if p.name == "derivatives"), path)


def _same(path: Path, other: Path | None) -> bool:
    return other is not None and path.resolve() == other.resolve()


def _derivative(root: Path) -> Path:
    if not root.exists() and "=" in str(root):  # This is fMRIPrep's form, NAME=PATH.
        root = Path(str(root).split("=", 1)[1]).absolute()
    if not root.is_dir():
        raise MissingInputError(f"-d {root} is not a folder. Correct the path.")
    return root


def _derivatives_of(path: Path) -> list[Path]:
    folders = sorted(p for p in (path / "derivatives").glob("[!.]*") if p.is_dir())
    directly = [f for f in folders if re.match(r"sub-?\d|sub-|node-|.*\.g?feat$", f.name)]
    return [path / "derivatives"] if directly else folders
