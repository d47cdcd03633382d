"""Reading and writing files safely."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from sidernipype.utils.errors import DataError, MissingInputError, UsageError


def require(path: str | Path) -> Path:
    """The path, if there is a file with something in it."""
    path = Path(path)
    if path.is_symlink() and not path.exists():
        raise MissingInputError(f"{path} is a link to missing content. Run `datalad get` on it.")
    if not path.is_file():
        raise MissingInputError(f"{path} does not exist, or is not a file. Correct the path.")
    if not os.access(path, os.R_OK):
        raise MissingInputError(f"{path} may not be read. Change its permissions.")
    if not path.stat().st_size:
        raise DataError(f"{path} is empty. Copy or download it again.")
    return path


def read_text(path: str | Path) -> str:
    """UTF-8, or what Excel saves: its Unicode text (UTF-16) and its Windows CSV (cp1252)."""
    from charset_normalizer import from_bytes

    encodings = ["utf_8", "utf_16", "cp1252"]
    readings = from_bytes(
        require(path).read_bytes(), steps=1, chunk_size=8, threshold=1e9, cp_isolation=encodings
    )
    if not readings:
        raise DataError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    # The library's own ranking takes some short Russian or Greek texts in UTF-8 for cp1252.
    return str(max(readings, key=lambda reading: reading.encoding != "cp1252"))


def read_json(path: str | Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise DataError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(content, dict):
        raise DataError(f"{path} must hold a JSON object, in braces.")
    return content


def write_bytes(path: Path, content: bytes) -> Path:
    """Write a file whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return path


def write_json(path: Path, content: Any, indent: int | None = 2) -> Path:
    text = json.dumps(content, indent=indent, ensure_ascii=False, default=str)
    return write_bytes(path, f"{text}\n".encode())


def stamp(path: str | Path) -> tuple[int, ...]:
    """Numbers that change whenever a file does, even if its size and modification time are put back."""
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]


def sidecar_of(path: str | Path) -> Path:
    return Path(path).with_name(Path(path).name.split(".")[0] + ".json")


def flatten(values: Any) -> list:
    """One value, or any nesting of lists and arrays of them, as a flat list."""
    if isinstance(values, str | bytes | os.PathLike) or not isinstance(values, Iterable):
        return [values]
    return [leaf for value in values for leaf in flatten(value)]


def as_paths(values: Any, argument: str) -> list[Path]:
    """One path or several. `argument` is for the message."""
    paths = (
        [values] if isinstance(values, Mapping) or hasattr(values, "columns") else flatten(values)
    )
    if wrong := [value for value in paths if not isinstance(value, str | os.PathLike)]:
        raise UsageError(
            f"{argument} takes a path or a list of paths, not {type(wrong[0]).__name__} values."
        )
    if not paths:
        raise UsageError(f"{argument} is empty. Give a path.")
    return [Path(path).expanduser() for path in paths]


def as_path(value: Any, argument: str) -> Path:
    """One path, which may be the only item of a list, as a search for it gives."""
    if len(paths := as_paths(value, argument)) > 1:
        raise UsageError(f"{argument} takes one path, and was given {len(paths)}.")
    return paths[0].absolute()
