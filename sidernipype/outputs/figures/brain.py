"""Pictures of a volume's values on nilearn's MNI template, made without a plotting library."""

import base64
import io
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray as Array
from PIL import Image

from sidernipype.datasets.maps import MapFile
from sidernipype.images.grids import Volume
from sidernipype.images.reading import read_map

_MNI_BOX = np.array([[-78.0, -112, -72], [78, 78, 86]])
_NEGATIVE, _POSITIVE = np.array([33, 102, 172]), np.array([202, 0, 32])


def data_uri(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _png(pixels: Array) -> str:
    Image.fromarray(pixels.astype(np.uint8)).save(buffer := io.BytesIO(), "PNG", compress_level=2)
    return data_uri(buffer.getvalue(), "image/png")


@cache
def _template() -> tuple[Any, Array]:
    """Read from nilearn's folder: importing nilearn would take longer than the whole report."""
    spec: Any = find_spec("nilearn")
    return read_map(
        MapFile(str(next(Path(spec.origin).parent.glob("datasets/data/mni_icbm152_t1_*"))))
    )


def top_percent(values: Array) -> Array:
    return values * (np.abs(values) >= np.quantile(np.abs(values), 0.99))


class Brain:
    """A box with axes (z, y, x), rising to the top, front and right, that holds brain and mask."""

    def __init__(self, grid: Volume, index: Array) -> None:
        points = np.r_[_MNI_BOX, grid.positions(index)]
        self.origin, extent = points.min(axis=0), np.ptp(points, axis=0)
        self.step = max(2.0, extent.max() / 110)
        self.shape = (extent / self.step).astype(int) + 1
        lookup = np.full(grid.size + 1, len(index))
        lookup[index] = np.arange(len(index))
        self._positions = lookup[self._nearest(grid)]
        template, values = _template()
        anatomy = np.append(values, 0)[self._nearest(template)]
        self.anatomy = anatomy / anatomy.max()

    def _nearest(self, grid: Volume) -> Array:
        """The number of the grid's voxel at each point of the box; its size where there is none."""
        z, y, x = np.ogrid[tuple(map(slice, self.shape[::-1]))]
        mm = [(o + self.step * axis).astype(np.float32) for o, axis in zip(self.origin, (x, y, z))]
        flat, inside, stride = 0, True, 1
        for row, size in zip(np.linalg.inv(grid.affine).astype(np.float32), grid.shape):
            voxel = np.floor(sum(w * axis for w, axis in zip(row, mm) if w) + row[3] + 0.5).astype(
                np.int32
            )
            flat, inside, stride = (
                flat + stride * voxel,
                inside & (voxel >= 0) & (voxel < size),
                stride * size,
            )
        return np.where(inside, flat, grid.size)

    def _volume(self, values: Array) -> Array:
        return np.append(values, values.dtype.type(0))[self._positions]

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
