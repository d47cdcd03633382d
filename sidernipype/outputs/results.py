"""Everything that a group run writes, assembled in one folder."""

import shutil
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from sidernipype._version import __version__
from sidernipype.datasets.maps import MapTable
from sidernipype.datasets.tables import to_tsv
from sidernipype.outputs.report.page import Section, render
from sidernipype.outputs.report.text import cautions
from sidernipype.outputs.tables import Tables, maps_table
from sidernipype.outputs.weights import Images
from sidernipype.utils.files import write_bytes, write_json
from sidernipype.utils.names import file_labels

_LIBRARIES = ("nipype", "nibabel", "nilearn", "pybids", "numpy", "scipy", "pandas", "cvxopt")


@dataclass(frozen=True)
class Outcome:
    """One finished analysis; `folder` has its images."""

    tables: Tables
    images: Images
    folder: Path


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
    outcomes: list[Outcome], found: MapTable | None, settings: dict[str, Any], folder: Path
) -> list[str]:
    """Returns the cautions that the terminal should repeat."""
    analyses = [outcome.tables.analysis for outcome in outcomes]
    labels, sections = file_labels(a.selection.name for a in analyses), []
    for outcome in outcomes:
        tables, images = outcome.tables, outcome.images
        own = folder / "group" / labels[tables.analysis.selection.name]
        shutil.copytree(outcome.folder, own)
        figures = {}
        if tables.analysis.options.figures:
            from sidernipype.outputs.figures.papers import draw_figures

            figures = draw_figures(tables, images, own / "figures")
        sections.append(Section(tables, images, figures))
        for name, table in _own_tables(sections[-1]).items():
            if len(table):
                write_bytes(own / f"{name}.tsv", to_tsv(table))
    shared = {
        "scores": pd.concat(
            s.tables.scores.assign(
                weight_stability=s.tables.scores["method"].map(s.images.stability)
            )
            for s in sections
        ),
        "predictions": pd.concat(section.tables.predictions for section in sections),
        "maps": maps_table(found, [analysis.selection for analysis in analyses]),
    }
    for name, table in shared.items():
        write_bytes(folder / f"{name}.tsv", to_tsv(table))
    write_bytes(folder / "report.html", render(sections).encode())
    options = {analysis.selection.name: asdict(analysis.options) for analysis in analyses}
    write_json(folder / "dataset_description.json", description(settings | {"analyses": options}))
    return [
        f"{section.name}: {caution}" for section in sections for caution in cautions(section.tables)
    ]


def _own_tables(section: Section) -> dict[str, pd.DataFrame]:
    tables = section.tables
    weights = [table.assign(method=m) for m, (table, _) in section.subject_weights.items()]
    return {
        "subjects": tables.subjects().reset_index(),
        "confusion": tables.confusions,
        "comparisons": tables.comparisons,
        "sources": tables.sources,
        "peaks": section.images.peaks,
        "regions": tables.regions,
        "parameters": tables.parameters,
        "single_subjects": tables.single_subjects.rename_axis("trained_on").reset_index(),
        "subject_weights": pd.concat(weights) if weights else pd.DataFrame(),
    }
