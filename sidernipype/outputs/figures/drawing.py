"""Drawing an outcome's figures into a folder, which also gets their captions."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from sidernipype.outputs.figures.brain import brain_figures
from sidernipype.outputs.figures.charts import chart_figures
from sidernipype.outputs.figures.papers import paper_figures
from sidernipype.outputs.figures.style import save_all
from sidernipype.outputs.outcome import Outcome
from sidernipype.utils.files import read_json, write_json

#: The sets of figures, which can be drawn side by side.
SETS = {"brain": brain_figures, "charts": chart_figures, "papers": paper_figures}


def draw(outcome: Outcome, sets: Iterable[str], folder: Path) -> Path:
    captions = {name: save_all(SETS[name](outcome), folder) for name in sets}
    write_json(
        folder / "figures.json", {"analysis": outcome.analysis.selection.name, "captions": captions}
    )
    return folder


def gather(outcome: Outcome, drawn: list[Path], folder: Path) -> dict[str, str]:
    """Put all of an outcome's figures in a folder, and draw those that are not among the drawn ones.

    Returns their captions by name.
    """
    folder.mkdir()
    sets: dict[str, dict[str, str]] = {}
    for own in drawn:
        if (content := read_json(own / "figures.json"))[
            "analysis"
        ] == outcome.analysis.selection.name:
            sets |= content["captions"]
            shutil.copytree(
                own, folder, ignore=shutil.ignore_patterns("*.json"), dirs_exist_ok=True
            )
    captions = (
        sets[name] if name in sets else save_all(own(outcome), folder) for name, own in SETS.items()
    )
    return {name: caption for own in captions for name, caption in own.items()}
