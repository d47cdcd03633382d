"""The content of a `selection_file` or an `analysis_file`: the maps, and the options set so far."""

from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from sidernipype.config.options import SELECTING, Options, layered, names_of, reject_unknown
from sidernipype.datasets.selection import Selection
from sidernipype.utils.errors import UsageError, listing
from sidernipype.utils.files import flatten, read_json, write_json
from sidernipype.utils.names import match


@dataclass(frozen=True)
class Handover:
    """A typed input wins over an entry of `options`, wherever in the chain each was given."""

    selection: Selection
    #: What earlier nodes were given in `options`, and what in typed inputs.
    loose: dict[str, Any] = field(default_factory=dict)
    typed: dict[str, Any] = field(default_factory=dict)
    #: A digest of the state of the maps' files, so that nipype notices when one changes.
    state: str = ""
    #: Whether an option that the matrix depends on was changed after MaskMaps ran.
    needs_masking: bool = False

    @classmethod
    def load(cls, path: str | Path) -> Self:
        content = read_json(path)
        return replace(cls(**content), selection=Selection.from_json(content["selection"]))

    def save(self, path: Path) -> Path:
        content = {spec.name: getattr(self, spec.name) for spec in fields(self)}
        return write_json(path, content | {"selection": self.selection.to_json()}, None)

    @cached_property
    def options(self) -> Options:
        return layered(Options, [(self.loose, Path()), (self.typed, Path())])

    def given(self, loose: dict[str, Any], typed: dict[str, Any]) -> Self:
        """With the options of one more node."""
        reject_unknown(loose, names_of(Options), "options")
        return replace(self, loose=_updated(self.loose, loose), typed=_updated(self.typed, typed))

    def continued(self, loose: dict[str, Any], typed: dict[str, Any]) -> Self:
        """As `given`, for a node that comes too late to choose the maps."""
        after = self.given(loose, typed)
        changed = [
            name
            for name in SELECTING
            if getattr(after.options, name) != getattr(self.options, name)
        ]
        if late := [
            n
            for n in changed
            if n != "task" or not match(after.options.task[0], [self.selection.target])
        ]:
            raise UsageError(
                f"The option {listing(late)} chooses the maps. Give it to CollectMaps."
            )
        return after


def _updated(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """Checked values, of just the options that were given."""
    later = {name: value for name, value in later.items() if value is not None and flatten(value)}
    merged = asdict(layered(Options, [(earlier, Path()), (later, Path())]))
    return {name: merged[name] for name in earlier | later}
