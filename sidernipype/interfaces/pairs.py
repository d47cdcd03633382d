"""Cross-decoding between all experiments of a list of maps."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from sidernipype.analysis.lineup import requested_methods
from sidernipype.config.options import Options
from sidernipype.datasets.listed import LISTS
from sidernipype.datasets.selection import listed_parts, pairs_of
from sidernipype.interfaces.base import Directory, Step, traits
from sidernipype.interfaces.fields import AbsoluteFile
from sidernipype.interfaces.maps import CollectMaps, ListedInputs, listed_maps_of
from sidernipype.interfaces.preparing import EncodeCovariates, MaskMaps
from sidernipype.interfaces.questions import CrossDecode, DecodeRegions, FitMethods
from sidernipype.interfaces.results import IMAGE_OUTPUTS, Images, WeightsToNifti
from sidernipype.utils.errors import UsageError, listing
from sidernipype.utils.files import flatten
from sidernipype.utils.names import match
from sidernipype.utils.progress import tracked


class _PairsInputs(ListedInputs):
    mask_file = AbsoluteFile(exists=True, desc="the voxels to use; by default found from the maps")
    library_file = AbsoluteFile(exists=True, desc="from LearnLibrary")


class _PairsOutputs(Images):
    outcomes = traits.List(Directory(exists=True), desc="one for each pair, for WriteReport")


class DecodeEachPair(Step):
    """Train on each experiment, and test on each other that shares two conditions.

    The pairs are known only once the maps are, so this one node runs the chain of each.
    """

    input_spec, output_spec, _always_run = _PairsInputs, _PairsOutputs, True

    def compute(self, folder: Path) -> dict[str, Any]:
        maps, options = listed_maps_of(self, self.inputs.options)
        parts = listed_parts(maps)
        names = [match(name, parts) or name for name in options.task] or list(parts)
        if unknown := set(names) - set(parts):
            raise UsageError(
                f"There is no experiment {listing(unknown)}. There are {listing(parts)}."
            )
        done = [
            self._chain(own, folder)
            for _, own in tracked(pairs_of([parts[n] for n in names], options))
        ]
        images = {name: flatten([getattr(own, name) for own in done]) for name in IMAGE_OUTPUTS}
        return images | {"outcomes": [own.outcome for own in done]}

    def _chain(self, options: Options, folder: Path) -> Any:
        def run(step: type[Step], *names: str, **inputs: Any) -> Any:
            inputs |= {name: self.given(name) for name in names if self.given(name)}
            return step(n_threads=self.inputs.threads(), **inputs).run(cwd=str(folder)).outputs

        values = self.inputs.options | asdict(options)
        collected = run(CollectMaps, *LISTS, "covariates_file", options=values)
        masked = run(MaskMaps, "mask_file", "library_file", selection_file=collected.selection_file)
        encoded = run(EncodeCovariates, selection_file=masked.selection_file)
        analysis = {"matrix": masked.matrix, "analysis_file": encoded.analysis_file}
        results = [run(step, **analysis) for step in (CrossDecode, FitMethods)]
        if options.atlas:
            results.append(run(DecodeRegions, methods=requested_methods(options), **analysis))
        return run(WeightsToNifti, results_files=[own.results_file for own in results], **analysis)
