"""What our interfaces share: an exact cache key, a limit on threads, and no calling home."""

import multiprocessing
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from sidernipype.config.options import Resources
from sidernipype.config.resources import Budget
from sidernipype.datasets.hemispheres import right_of
from sidernipype.datasets.maps import MapTable
from sidernipype.images.formats import files_of
from sidernipype.images.region_names import name_table
from sidernipype.utils.files import digest, flatten, stamp
from sidernipype.utils.progress import listening


@contextmanager
def offline() -> Iterator[None]:
    """Nipype looks for updates when it is imported or an interface is built, unless told not to."""
    added = "NIPYPE_NO_ET" not in os.environ
    os.environ.setdefault("NIPYPE_NO_ET", "1")
    try:
        yield
    finally:
        if added:
            del os.environ["NIPYPE_NO_ET"]


with offline():
    from nipype.interfaces.base import (
        BaseInterfaceInputSpec,
        Directory,
        File,
        InputMultiObject,
        SimpleInterface,
        TraitedSpec,
        isdefined,
        traits,
    )

__all__ = [
    "Directory",
    "File",
    "InputMultiObject",
    "Spec",
    "Step",
    "TraitedSpec",
    "isdefined",
    "offline",
    "traits",
]


#: While a step runs in another process, this file in its folder has the share of its work that is done.
PROGRESS_FILE = ".progress"


@cache
def _code() -> str:
    sources = sorted(Path(__file__).parents[1].glob("**/*.*"))
    return digest(
        [p.read_text("utf-8") for p in sources if p.suffix in (".py", ".html", ".js", ".css")]
    )


def _state(inputs: dict[str, Any]) -> Any:
    """The inputs, and the state of each file that they name. JSON files count by their content."""
    texts: set[str] = set()

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            texts.update(str(name_table(Path(path))) for path in flatten(value.get("atlas") or []))
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        if isinstance(value, str | Path):
            texts.add(str(value))
        return repr(value)

    def content(path: Path) -> Any:
        if path.is_dir():
            return [stamp(inner) for inner in sorted(path.iterdir())]
        return digest(path.read_text("utf-8")) if path.suffix == ".json" else file_state(path)

    values = plain(inputs)
    return values, {t: content(Path(t)) for t in texts if os.path.isabs(t) and os.path.exists(t)}


def file_state(path: Path) -> list:
    """The state of a file and of those read with it: an .img's header, the other hemisphere."""
    return [stamp(own) for own in (*files_of(path), right_of(path)) if own and own.exists()]


def state_of(maps: MapTable, more: Iterable[Path] = ()) -> str:
    paths = filter(None, dict.fromkeys([*maps.path, *maps.right, *more]))
    return digest([file_state(Path(path)) for path in paths])


class Spec(BaseInterfaceInputSpec):
    n_threads = traits.Int(
        1,
        usedefault=True,
        nohash=True,
        desc="most threads to use; 0 for all CPUs, unless it runs in a worker process",
    )
    size = traits.Tuple(
        *[traits.Int] * 3,
        nohash=True,
        desc="from CollectMaps, to tell a scheduler the memory needed",
    )

    def threads(self) -> int:
        """A worker has others beside it. The main process, as under nipype's default plugin, has none."""
        return self.n_threads or (
            1 if multiprocessing.parent_process() else Budget.of(Resources()).threads
        )

    def get_hashval(self, hash_method: str | None = None) -> tuple[list, str]:
        """Nipype's own key misses changed code, small changes in numbers, and some changed files."""
        hashed = self.trait_get(nohash=lambda flag: not flag).items()
        key = digest([_code(), _state({name: value for name, value in hashed if isdefined(value)})])
        return [("key", key)], key


class Step(SimpleInterface):
    """Subclasses write `compute`, which returns the outputs."""

    def __init__(self, **inputs: Any) -> None:
        with offline():
            super().__init__(**inputs)

    def given(self, name: str) -> Any:
        """An optional input, or None."""
        return value if isdefined(value := getattr(self.inputs, name)) else None

    def named(self, start: str, end: str = "") -> str:
        """A name for an output that no node with other inputs gives its own, as a DataSink needs."""
        return f"{start}_{self.inputs.get_hashval()[1][:8]}{end}"

    def new_folder(self, folder: Path, start: str) -> Path:
        shutil.rmtree(own := folder / self.named(start), ignore_errors=True)
        own.mkdir()
        return own

    def compute(self, folder: Path) -> dict[str, Any]:
        raise NotImplementedError

    def _run_interface(self, runtime: Any) -> Any:
        # Once glibc has freed a block this large, it reuses the memory of smaller arrays. Until
        # then it asks the system for each anew, which takes a tenth of a small run. See mallopt(3).
        bytes(30_000_000)
        note = Path(runtime.cwd, PROGRESS_FILE)
        try:
            with (
                threadpool_limits(self.inputs.threads()),
                listening(lambda done: note.write_text(f"{done:.4f}")),
            ):
                outputs = self.compute(Path(runtime.cwd))
        finally:
            note.unlink(missing_ok=True)
        self._results.update({k: str(v) if isinstance(v, Path) else v for k, v in outputs.items()})
        return runtime
