"""What the page's viewer needs: NiiVue, which comes with nilearn, and each image on its own grid."""

import base64
from importlib.resources import files
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip

from sidernipype.outputs.layers import Layer, Layers, strongest_place

#: The most bytes that all images of a page may take. The first of each analysis is always there.
_MOST_BYTES = 7_000_000


def niivue() -> str:
    return next(Path(str(files("nilearn"))).rglob("niivue*.js")).read_text("utf-8")


def encoded(image: nib.Nifti1Image) -> str:
    return base64.b64encode(igzip.compress(image.to_bytes(), 2, mtime=0)).decode()


def viewer_data(layers: Layers, n_analyses: int) -> dict[str, Any] | None:
    """None if there is no volume to show."""
    if not layers.voxels:
        return None
    shown, room, is_whole = list[dict](), _MOST_BYTES / n_analyses, True
    for layer in layers.of("searchlight", "regions", "pattern", "weight"):
        own = _described(layers, layer)
        if (room := room - len(own["values"])) < 0 and shown:
            is_whole = False
            break
        shown.append(own)
    anatomy = None if layers.is_on_template else encoded(layers.anatomy())
    return {"layers": shown, "anatomy": anatomy, "is_whole": is_whole} if shown else None


def _described(layers: Layers, layer: Layer) -> dict[str, Any]:
    # With the three digits that the page's tables have, an image takes half the room.
    unit = 10.0 ** (np.floor(np.log10(np.abs(layer.values, dtype=float) + 1e-30)) - 2)
    values = (np.round(layer.values / unit) * unit).astype(np.float32)
    has_any = layer.significant is not None and layer.significant.any()
    strength = np.abs(values) if layer.chance is None else values
    image = layers.image((strength * layer.significant if has_any else strength).astype(np.float32))
    return {
        "name": layer.name,
        "values": encoded(layers.image(values)),
        "significant": None
        if layer.significant is None
        else encoded(layers.image(layer.significant.view(np.uint8))),
        "has_any": bool(has_any),
        "chance": layer.chance,
        "top": float(strength.max()),
        "peak": strongest_place(image),
        "affine": image.affine.tolist(),
    }
