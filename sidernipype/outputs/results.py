"""Everything that a group run writes, assembled in one folder."""

import shutil
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from sidernipype._version import __version__
from sidernipype.datasets.maps import IDENTITY, MapTable
from sidernipype.datasets.selection import Selection
from sidernipype.datasets.tables import to_tsv
from sidernipype.outputs.figures.charts import matrix_figure
from sidernipype.outputs.figures.drawing import gather
from sidernipype.outputs.figures.style import Drawn, save_all
from sidernipype.outputs.outcome import Outcome
from sidernipype.outputs.report.cautions import cautions
from sidernipype.outputs.report.page import Section, Shown, render
from sidernipype.utils.errors import UsageError, listing
from sidernipype.utils.files import write_bytes, write_json
from sidernipype.utils.names import file_labels

_LIBRARIES = (
    "nipype",
    "nibabel",
    "nilearn",
    "pybids",
    "numpy",
    "scipy",
    "scikit-learn",
    "pandas",
    "cvxopt",
)


def description(settings: dict[str, Any]) -> dict[str, Any]:
    """dataset_description.json, with all that is needed to repeat the run."""
    made_by = {"Name": "sidernipype", "Version": __version__}
    return {
        "Name": "sidernipype results",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [made_by],
        "Libraries": {name: version(name) for name in _LIBRARIES},
        "Settings": settings,
    }


def write_results(
    outcomes: list[Outcome],
    found: MapTable | None,
    settings: dict[str, Any],
    folder: Path,
    drawn: list[Path],
) -> list[str]:
    """drawn: folders of figures. Returns the cautions that the terminal should repeat."""
    selections = [outcome.analysis.selection for outcome in outcomes]
    if lacking := [
        own.name for own, outcome in zip(selections, outcomes) if outcome.table("scores").empty
    ]:
        raise UsageError(
            f"The outcome of {listing(lacking)} has no scores. Add CrossValidate's results_file."
        )
    if len({own.name for own in selections}) < len(selections):
        raise UsageError("Several outcomes have the same name. Write a report for each of them.")
    labels, sections, shared = file_labels(own.name for own in selections), [], defaultdict(list)
    for outcome in outcomes:
        (own := folder / "group" / labels[outcome.analysis.selection.name]).mkdir(parents=True)
        for image in outcome.folder.glob("images/*"):
            shutil.copyfile(image, own / image.name)
        figures = Shown.all_in(own / "figures", gather(outcome, drawn, own / "figures"), folder)
        sections.append(Section(outcome, figures, len(outcomes)))
        sections[-1].methods.write(own)
        tables = dict(outcome.answer.tables)
        stability = dict(outcome.table("stability").to_numpy())
        tables["scores"] = tables["scores"].assign(
            weight_stability=lambda t, by=stability: t["method"].map(by)
        )
        for name, table in tables.items():
            if name in ("scores", "predictions"):
                shared[name].append(table)
            elif len(table):
                write_bytes(own / f"{name}.tsv", to_tsv(table))
    for name, parts in (shared | {"maps": [_maps_table(found, selections)]}).items():
        write_bytes(folder / f"{name}.tsv", to_tsv(pd.concat(parts)))
    shared_figures = {}
    if len(crossed := _cross_table(pd.concat(shared["scores"]))):
        write_bytes(folder / "group" / "cross.tsv", to_tsv(crossed))
        captions = save_all(_cross_figure(crossed, sections[0]), folder / "group")
        shared_figures = Shown.all_in(folder / "group", captions, folder)
    write_bytes(folder / "report.html", render(sections, shared_figures).encode())
    options = {o.analysis.selection.name: asdict(o.analysis.options) for o in outcomes}
    write_json(folder / "dataset_description.json", description(settings | {"analyses": options}))
    return [f"{o.analysis.selection.name}: {caution}" for o in outcomes for caution in cautions(o)]


def _cross_table(scores: pd.DataFrame) -> pd.DataFrame:
    """For each method and training experiment, the score on each tested one. It needs several analyses."""
    own = scores[scores["question"] == "train_on"].rename(columns={"sources": "trained_on"})
    if own["analysis"].nunique() < 2:
        return pd.DataFrame()
    own["score"] = [row[row["headline"]] for row in own.to_dict("records")]
    table = own.pivot_table("score", ["method", "trained_on"], "target", aggfunc="first")
    return table.reset_index(allow_duplicates=True)


def _cross_figure(table: pd.DataFrame, first: Section) -> Iterator[Drawn]:
    own = table[table.iloc[:, 0] == first.lead]
    if len(own):
        matrix = own.iloc[:, 2:].set_axis(own.iloc[:, 1])
        figure = matrix_figure(matrix, "tested on", "trained on", bool(first.n_classes))
        yield Drawn(
            "cross",
            f"The {first.wording.measure} of {first.lead}, from each experiment to each other.",
            figure,
        )


def _maps_table(found: MapTable | None, selections: list[Selection]) -> pd.DataFrame:
    """Every map found, the analyses that used it, and otherwise the reason why none did."""
    seen = MapTable.concat([selection.maps for selection in selections])
    names = pd.Series(
        [selection.name for selection in selections for _ in range(len(selection.maps))]
    )
    found = found or seen[~seen.found.duplicated()]
    analyses = found.found.map(names.groupby(seen.found.where(seen.reason == "")).agg(", ".join))
    reasons = found.found.map(seen.reason.groupby(seen.found).first())
    reasons = reasons.fillna(found.reason.replace("", "its experiment is in no analysis"))
    used = analyses.notna()
    table = found.public.assign(
        statistic=found.statistic, used=used, analyses=analyses, reason=reasons.mask(used, "")
    )
    right = table.assign(path=found.right)[found.right != ""]
    return pd.concat([table, right]).sort_values([*IDENTITY, "path"])
