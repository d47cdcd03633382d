"""Pictures of a volume's values on nilearn's MNI template, made without a plotting library."""

import base64
import io
from typing import Any

import nibabel as nib
import numpy as np
from nilearn.datasets import load_mni152_template
from nilearn.image import resample_img
from numpy.typing import NDArray as Array
from PIL import Image

from sidernipype.images.grids import Volume
from sidernipype.images.resampling import sampler

_MNI_BOX = np.array([[-78.0, -112, -72], [78, 78, 86]])
_NEGATIVE, _POSITIVE = np.array([33, 102, 172]), np.array([202, 0, 32])


def data_uri(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _png(pixels: Array) -> str:
    Image.fromarray(pixels.astype(np.uint8)).save(buffer := io.BytesIO(), "PNG", compress_level=2)
    return data_uri(buffer.getvalue(), "image/png")


def top_percent(values: Array, percent: float = 1) -> Array:
    return values * (np.abs(values) >= np.percentile(np.abs(values), 100 - percent))


class Brain:
    """A box with axes (z, y, x), rising to the top, front and right, that holds brain and mask."""

    def __init__(self, grid: Volume, index: Array) -> None:
        points = np.r_[_MNI_BOX, grid.positions(index)]
        self.origin, extent = points.min(axis=0), np.ptp(points, axis=0)
        self.step = max(2.0, extent.max() / 110)
        self.shape = (extent / self.step).astype(int) + 1
        affine = nib.affines.from_matvec(self.step * np.eye(3), self.origin)
        box = Volume(tuple(self.shape.tolist()), tuple(affine.ravel().tolist()))
        self._grid, self._index = grid, index
        self._sampler = sampler(grid, box, np.arange(box.size), "A picture", nearest=True)
        anatomy = resample_img(load_mni152_template(), affine, box.shape, "nearest").get_fdata().T
        self.anatomy = anatomy / anatomy.max()

    def _volume(self, values: Array) -> Array:
        full = np.zeros(self._grid.size, values.dtype)
        full[self._index] = values
        return self._sampler(full).reshape(self.shape[::-1])

    def glass(self, values: Array) -> str:
        """The strongest value along each line of sight, from the side, from behind and from above."""
        volume, panels = self._volume(values / max(np.abs(values).max(), 1e-30)), []
        for axis in (2, 1, 0):
            high, low = volume.max(axis), volume.min(axis)
            strength = np.where(high >= -low, high, low)[::-1, :, None]
            middle = self.anatomy.take(int(self.shape[2 - axis] * 0.46), axis)
            grey = (255 - 25 * (self.anatomy.max(axis) > 0.3) - 45 * middle)[::-1, :, None]
            opacity = (0.3 + 0.7 * np.abs(strength)) * (strength != 0)
            panel = grey * (1 - opacity) + np.where(strength > 0, _POSITIVE, _NEGATIVE) * opacity
            spare = max(self.shape[1:]) - len(panel)
            panels.append(
                np.pad(
                    panel, ((spare // 2, spare - spare // 2), (3, 3), (0, 0)), constant_values=255
                )
            )
        return _png(np.hstack(panels))

    def viewer(self, layers: dict[str, tuple[Array, float]]) -> dict[str, Any]:
        """Data for the page's viewer: each layer's values, and the share of their range to hide."""

        def sheet(volume: Array) -> str:
            return _png(volume.reshape(-1, self.shape[0]))

        def layer(name: str, values: Array, threshold: float) -> dict[str, Any]:
            limit = float(np.abs(values).max()) or 1.0
            levels = self._volume(np.rint(values / limit * 127).astype(np.int16)) + 128
            peak = np.unravel_index(np.abs(levels - 128).argmax(), levels.shape)[::-1]
            return {
                "name": name,
                "limit": limit,
                "cut": threshold / limit,
                "peak": list(map(int, peak)),
                "sheet": sheet(levels),
            }

        return {
            "shape": self.shape.tolist(),
            "origin": self.origin.tolist(),
            "step": self.step,
            "anatomy": sheet(self.anatomy * 63 // 1 * 4),
            "layers": [layer(name, *content) for name, content in layers.items()],
        }
