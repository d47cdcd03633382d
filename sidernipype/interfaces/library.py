"""The interfaces that find a library's maps and learn from them."""

import json
import tempfile
from pathlib import Path
from typing import Any

from sidernipype.analysis.library import check_destination, learn_library
from sidernipype.config.options import Inputs, Options, build
from sidernipype.datasets.catalogue import find_library
from sidernipype.datasets.maps import MapTable
from sidernipype.interfaces.base import File, Spec, Step, TraitedSpec, state_of, traits
from sidernipype.interfaces.fields import AbsoluteFile, Flat, option_traits, set_values, with_traits
from sidernipype.utils.errors import UsageError
from sidernipype.utils.files import read_json, write_bytes, write_json


class _FindInputs(with_traits(Spec, option_traits("library", "reduce", "features", "space"))):  # type: ignore[misc]
    excluded = Flat(traits.Str, desc="columns that are no features, whatever the patterns")
    planned = traits.Str(nohash=True, desc="the maps as a workflow's builder found them, as JSON")
    after = Flat(traits.Str, nohash=True, desc="files or folders that must be made first")


def _maps_of(step: Step) -> MapTable:
    if planned := step.given("planned"):
        return MapTable.of(**json.loads(planned))
    given = set_values(step.inputs, "option") | {"covariates": step.given("excluded")}
    if not len(maps := find_library(build(Options, given), build(Inputs, given))):
        raise UsageError("There is nothing to learn from. Set library to datasets or tables.")
    return maps


class _FindOutputs(TraitedSpec):
    maps_file = File(exists=True, desc="JSON: the library's maps, and the state of their files")


class FindLibrary(Step):
    """List a library's maps. It runs every time, so that nipype notices when one has changed."""

    input_spec, output_spec, _always_run = _FindInputs, _FindOutputs, True

    def compute(self, folder: Path) -> dict[str, Any]:
        content = {"maps": (maps := _maps_of(self)).to_json(), "state": state_of(maps)}
        return {"maps_file": write_json(folder / self.named("library", ".json"), content, None)}


class _LearnInputs(with_traits(_FindInputs, option_traits("family"))):  # type: ignore[misc]
    maps_file = File(exists=True, desc="from FindLibrary, in place of `library`")


class _LearnOutputs(TraitedSpec):
    library_file = File(exists=True, desc="for MaskMaps; it holds each map's coordinates")
    saved_file = File(
        exists=True, desc="the same without any map, to share and to give as `library`"
    )


class LearnLibrary(Step):
    """Learn how people differ, and how conditions do, from experiments with any conditions."""

    input_spec, output_spec = _LearnInputs, _LearnOutputs

    def compute(self, folder: Path) -> dict[str, Any]:
        listed, options = self.given("maps_file"), build(Options, set_values(self.inputs, "option"))
        maps = MapTable.of(**read_json(listed)["maps"]) if listed else _maps_of(self)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            library = learn_library(maps, options, Path(scratch), self.inputs.threads())
        return {
            "library_file": library.save(folder / self.named("library", ".npz"), with_maps=True),
            "saved_file": library.save(folder / self.named("saved", ".npz")),
        }


class _KeepInputs(Spec):
    saved_file = File(exists=True, mandatory=True, desc="from LearnLibrary")
    destination = AbsoluteFile(mandatory=True, nohash=True, desc="where to keep it")


class KeepLibrary(Step):
    """Copy a learned library to the file that --save-library names."""

    input_spec, output_spec, _always_run = _KeepInputs, _LearnOutputs, True

    def compute(self, folder: Path) -> dict[str, Any]:
        check_destination(path := Path(self.inputs.destination))
        return {"saved_file": write_bytes(path, Path(self.inputs.saved_file).read_bytes())}
