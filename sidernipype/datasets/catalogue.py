"""From a study to the selection of each of its analyses."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from sidernipype.config.options import FIRST_LEVEL, Inputs, Options
from sidernipype.config.study import Study
from sidernipype.datasets.choosing import (
    check_one_origin,
    choose_space,
    choose_statistic,
    choose_variant,
)
from sidernipype.datasets.discovery import find_maps, raw_root
from sidernipype.datasets.layouts import Layouts
from sidernipype.datasets.library import features_for, is_saved, library_maps
from sidernipype.datasets.making import assign_paths
from sidernipype.datasets.maps import IDENTITY, MapTable
from sidernipype.datasets.selection import Part, Selection, pairs_of, select
from sidernipype.datasets.wanted import Wanted
from sidernipype.utils.errors import DataError, UsageError, listing
from sidernipype.utils.files import flatten
from sidernipype.utils.names import capitalized, file_labels, match, subject_key

logger = logging.getLogger(__name__)
#: In place of the folders to take results from, this marks a place as a library.
_LIBRARY = (Path("library"),)


class Catalogue:
    """Every map of a study's datasets, in one table, and the experiments by name."""

    def __init__(self, study: Study, output_dir: Path, layouts: Layouts) -> None:
        self.study, inputs = study, study.inputs
        others = Inputs(**{name: getattr(inputs, name) for name in ("features", *FIRST_LEVEL)})
        # A place is a dataset or table, with the folders to take its results from. Filters apply
        # only to the study's own places, and not to those of --dataset.
        own = {
            name: (e.path, tuple(e.derivatives or inputs.derivatives))
            for name, e in study.experiments.items()
        }
        own = own or {"": (study.path, tuple(inputs.derivatives))}
        extra = {name: (path, ()) for name, path in inputs.dataset.items()}
        places = dict.fromkeys(extra.values(), others) | dict.fromkeys(own.values(), inputs)
        # A library is read without the filters, even where it is the input too.
        libraries = {
            (path, _LIBRARY): replace(others, features=features_for(path, inputs, options))
            for _, options in study.analyses
            for path in options.library
            if not is_saved(path)
        }
        if any(options.reduce for _, options in study.analyses):
            places = {place: replace(settings, features=[]) for place, settings in places.items()}
        names = _dataset_names([path for path, _ in places | libraries], inputs.dataset)
        mapped = flatten([e.conditions.values() for e in study.experiments.values()])
        wanted = Wanted.of([options for _, options in study.analyses], mapped)
        self._places: dict[tuple, MapTable] = {}
        for (path, derivatives), settings in (places | libraries).items():
            dataset, folder, is_library = names[path], output_dir, derivatives == _LIBRARY
            if path != study.path:
                folder = output_dir / "datasets" / file_labels(names.values())[dataset]
            if is_library:
                settings = replace(settings, derivatives=inputs.derivatives * (path == study.path))
            else:
                settings = replace(settings, derivatives=list(derivatives))
            asked = wanted._replace(needs_condition=False) if is_library else wanted
            maps = find_maps(path, settings, layouts, folder, asked)
            numbers = sum(map(len, self._places.values())) + np.arange(len(maps))
            maps = named(maps, dataset, path).assign(found=numbers)
            self._places[path, derivatives] = assign_paths(maps, folder)
        self.maps = MapTable.concat([self._places[place] for place in places])
        self._own, self._extra = own, extra
        found = {subject_key(s) for place in own.values() for s in self._places[place].subject}
        if unknown := [s for s in inputs.participant_label if subject_key(s) not in found]:
            raise UsageError(
                f"--participant-label: {study.path} has no maps of {listing(unknown)}."
            )
        if not found:
            raise DataError(
                f"{study.path} has no map of a single subject, or none that the filter admits."
            )

    def experiments(self) -> list[str]:
        """The input's, other than those of which nothing can be used."""
        if self.study.experiments:
            return list(self.study.experiments)
        maps = self._places[self._own[""]]
        return sorted(set((maps.usable or maps).experiment))

    def part(self, name: str) -> Part:
        """The experiment TASK or NAME:TASK."""
        prefix, colon, task = name.partition(":")
        if colon and prefix in self._extra:
            return self._part(self._extra[prefix], [task], prefix=prefix)
        if self.study.experiments:
            if (found := match(name, self.study.experiments)) is None:
                raise UsageError(
                    f"{self.study.path.name} has no experiment '{name}'. It has {listing(self.study.experiments)}."
                )
            experiment = self.study.experiments[found]
            part = self._part(self._own[found], experiment.task, fallback=found)
            return replace(part, name=found, conditions=experiment.conditions)
        if colon and not match(name, self.experiments()):
            if prefix not in set(self.maps.dataset):
                raise UsageError(
                    f"'{name}': there is no dataset '{prefix}'. Add --dataset {prefix}=PATH."
                )
            return self._part(self._own[""], [task], prefix=prefix, dataset=prefix)
        return self._part(self._own[""], [name])

    def _part(
        self,
        place: tuple,
        names: list[str],
        prefix: str = "",
        dataset: str = "",
        fallback: str = "",
    ) -> Part:
        maps = self._places[place]
        maps = maps[maps.dataset == dataset] if dataset else maps
        tasks = sorted(set(maps.experiment))
        names = list(filter(None, names)) or (tasks if len(tasks) == 1 else [fallback])
        if (found := next(filter(None, (match(name, tasks) for name in names)), None)) is None:
            raise UsageError(f"{place[0]} has no task {listing(names)}. It has {listing(tasks)}.")
        name = f"{prefix}:{found}" if prefix else found
        return Part(name, maps[maps.experiment == found], not maps.origin.any())

    def analyses(self) -> list[tuple[Selection, Options]]:
        planned = []
        for name, given in self.study.analyses:
            targets = self._targets(given)
            for target, options in targets:
                sources = self._parts(options.train_on or options.source)
                selection = select(target, sources, options, self.study.inputs)
                if name:
                    own = selection.name if given.cross else target.name * (len(targets) > 1)
                    selection = replace(selection, name=name + capitalized(own))
                planned.append((selection, options))
        return _distinct(planned)

    def _parts(self, names: list[str]) -> list[Part]:
        return list({part.name: part for part in map(self.part, names)}.values())

    def _targets(self, options: Options) -> list[tuple[Part, Options]]:
        """Each target that these options stand for, with options of its own."""
        if options.cross:
            further = [
                f"{prefix}:{task}"
                for prefix, place in self._extra.items()
                for task in sorted(set(self._places[place].usable.experiment))
            ]
            return pairs_of(self._parts(options.task or self.experiments() + further), options)
        sources = [part.name for part in self._parts(options.train_on or options.source)]
        if not (names := options.task or [e for e in self.experiments() if e not in sources]):
            raise UsageError("Every experiment is a source. Name the target with --task.")
        return [(part, replace(options, task=[part.name])) for part in self._parts(names)]

    def library(self, options: Options) -> MapTable:
        """The maps that an analysis's library is still to be learned from."""
        tables = [self._places[path, _LIBRARY] for path in options.library if not is_saved(path)]
        return library_maps(tables, self.study.inputs) if tables else self.maps[[]]

    def participant_maps(self) -> MapTable:
        """The input's maps that the participant level makes: of every condition, unless named."""
        inputs, options = self.study.inputs, self.study.analyses[0][1]
        named = (
            [*options.task, *options.source, *options.train_on]
            if options.task and not self.study.experiments
            else []
        )
        tables = [self.maps[[]]]
        for name in named or self.experiments():
            if name.partition(":")[0] in self._extra:
                continue
            try:
                part = self.part(name)
            except UsageError:
                if not inputs.participant_label:
                    raise
                logger.warning("These subjects have no run of '%s'.", name)
                continue
            check_one_origin(part.maps, part.name)
            maps = choose_statistic(part.maps, inputs.stat, []) if inputs.stat else part.maps
            spaced = choose_space(maps, inputs.space)
            tables += map(choose_variant, spaced.split("statistic").values())
        maps = MapTable.concat(tables)
        return maps[~maps.frame.duplicated(["path", *IDENTITY])]


def _home(path: Path) -> Path:
    """A dataset and its derivatives have the same people."""
    raw = raw_root(path.resolve())
    return raw if path.is_dir() and (raw / "dataset_description.json").exists() else path.resolve()


def named(maps: MapTable, dataset: str, path: Path) -> MapTable:
    """Give a dataset's name to the maps that have none."""
    unnamed = maps.dataset == ""
    return maps.assign(
        dataset=maps.dataset.mask(unnamed, dataset), home=maps.home.mask(unnamed, str(_home(path)))
    )


def _dataset_names(paths: list[Path], given: dict[str, Path]) -> dict[Path, str]:
    """A name for each path's dataset."""
    names = {_home(path): name for name, path in given.items()}
    for real in map(_home, paths):
        if real not in names:
            name = real.name if real.is_dir() else real.stem
            while name in names.values():
                name = f"{name}+"
            names[real] = name
    return {path: names[_home(path)] for path in paths}


def find_library(options: Options, inputs: Inputs) -> MapTable:
    """The finished maps of a library, for a pipeline that has no study."""
    tables, paths = [], [path for path in options.library if not is_saved(path)]
    for path, name in _dataset_names(paths, {}).items():
        own = replace(inputs, features=features_for(path, inputs, options))
        maps = find_maps(
            path, own, Layouts(), None, Wanted.of([options])._replace(needs_condition=False)
        )
        if maps.job.notna().any():
            raise UsageError(
                f"The library {path} has no finished maps. Run `participant` on it, and give its output."
            )
        tables.append(named(maps, name, path))
    return library_maps(tables, inputs) if tables else MapTable.of([])


def _distinct(planned: list[tuple[Selection, Options]]) -> list[tuple[Selection, Options]]:
    """Number the analyses that would share a name."""
    taken: list[str] = []
    for selection, _ in planned:
        name, number = selection.name, 1
        while name in taken:
            name = f"{selection.name}{(number := number + 1)}"
        taken.append(name)
    return [
        (replace(selection, name=name), options)
        for (selection, options), name in zip(planned, taken)
    ]
