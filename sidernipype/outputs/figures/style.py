"""What all figures share: a journal column's width, its type, and colours that the colour-blind can tell apart."""

import contextlib
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.rcsetup import cycler

#: In inches, and in points.
WIDTH, TYPE = 3.5, 7
#: From Okabe and Ito's palette.
BLUE, SKY, ORANGE, GREY = "#0072b2", "#56b4e9", "#d55e00", "#666666"
_CYCLE = [BLUE, ORANGE, "#009e73", "#cc79a7", SKY, "#e69f00", "#000000"]
#: For scripts that matplotlib's own font lacks, if they are installed.
_FALLBACKS = ("Noto Sans CJK JP", "Noto Sans", "Arial Unicode MS", "WenQuanYi Zen Hei")


class Drawn(NamedTuple):
    #: Of its files, without their ending.
    name: str
    caption: str
    figure: Figure


def save_all(figures: Iterable[Drawn], folder: Path) -> dict[str, str]:
    """Draw the figures, and write each as SVG and PNG. Returns their captions by name."""
    folder.mkdir(parents=True, exist_ok=True)
    captions = {}
    with _styled():
        for name, captions[name], figure in figures:
            figure.savefig(folder / f"{name}.png", dpi=300, pil_kwargs={"compress_level": 2})
            figure.set_layout_engine(
                "none"
            )  # It has been laid out, which takes as long as drawing it.
            figure.savefig(folder / f"{name}.svg", dpi=300, metadata={"Date": None})
    return captions


@contextlib.contextmanager
def _styled() -> Iterator[None]:
    """The same figure, whatever the user's own settings, and with their names never read as mathematics."""
    installed = {font.name for font in fontManager.ttflist}
    settings = {
        "font.family": [
            "DejaVu Sans",
            *(name for name in _FALLBACKS if name in installed),
            "sans-serif",
        ],
        "font.size": TYPE,
        "axes.titlesize": TYPE,
        "axes.prop_cycle": cycler(color=_CYCLE),
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.formatter.use_mathtext": False,
        "lines.markersize": 3,
        "lines.linewidth": 1,
        "text.parse_math": False,
        "svg.fonttype": "none",
        "svg.hashsalt": "sidernipype",
    }
    with matplotlib.style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def new_figure(height: float) -> Any:
    return Figure(figsize=(WIDTH, height), layout="constrained")


def wrapped(name: object, width: int = 20) -> str:
    """A user's name, whole, on as many lines as it needs."""
    return textwrap.fill("".join(filter(str.isprintable, str(name))), width)


def rows_of(names: Iterable[object]) -> tuple[list[str], float]:
    """Labels for the rows of a chart, and the inches that they need."""
    labels = list(map(wrapped, names))
    return labels, len(labels) * (0.05 + 0.115 * max(label.count("\n") + 1 for label in labels))
