"""Nested lists and dictionaries with arrays in them, as one .npz file that holds no pickle.

Each array is stored under its path, such as `0/values/decisions`. All the rest is the JSON text in
`index`, where {"array": path} stands for an array.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np


def save_archive(content: Any, path: Any) -> Any:
    """path: a path that ends in .npz, or an open file."""
    arrays: dict[str, Any] = {}

    def outline(value: Any, where: str) -> Any:
        if isinstance(value, dict):
            return {key: outline(item, f"{where}{key}/") for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [outline(item, f"{where}{number}/") for number, item in enumerate(value)]
        if isinstance(value, np.ndarray):
            arrays[where[:-1]] = value
            return {"array": where[:-1]}
        return value.item() if isinstance(value, np.generic) else value

    index = json.dumps(outline(content, ""), default=str)
    np.savez(path, index=np.array(index.encode()), **arrays)
    return path


def load_archive(path: str | Path) -> Any:
    with np.load(path) as stored:
        return json.loads(
            stored["index"].item(),
            object_hook=lambda own: stored[own["array"]] if [*own] == ["array"] else own,
        )
