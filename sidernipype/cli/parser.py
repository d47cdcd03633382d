"""The command line, generated from the options."""

import argparse
from collections.abc import Iterable
from dataclasses import Field, fields
from typing import Any, NoReturn, get_origin

from sidernipype._version import __version__
from sidernipype.config.options import GROUPS, choices, flag
from sidernipype.learning.methods import METHOD_NAMES
from sidernipype.utils.errors import UsageError

_FOR_SCORING = (
    *("task", "conditions", "label_column", "label_type", "covariates", "family", "folds"),
    *("permutations", "random_seed", "derivatives", "participant_label", "bids_filter_file"),
    *("space", "stat", "work_dir", "nprocs", "mem", "dry_run"),
)


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)
        self.add_argument("--version", action="version", version=f"sidernipype {__version__}")

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See {self.prog} --help.")


class _WriteExamples(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, folder: Any, option_string: Any = None) -> None:
        from sidernipype.cli.examples import write_examples

        print(f"Wrote simulated example data to {write_examples(folder)}")
        parser.exit()


def is_many(spec: Field) -> bool:
    return get_origin(spec.type) in (list, dict)


def main_parser() -> Parser:
    parser = Parser(
        prog="sidernipype",
        usage="%(prog)s INPUT OUTPUT_DIR {participant,group} [options]",
        description="Decode fMRI statistical maps in new people, helped by other experiments.",
    )
    parser.add_argument(
        "input",
        metavar="INPUT",
        help="a BIDS dataset or folder of results, a table of maps, or a study file",
    )
    parser.add_argument("output_dir", metavar="OUTPUT_DIR", help="where to write the results")
    parser.add_argument(
        "level",
        choices=["participant", "group"],
        help="participant makes each subject's maps; group does so too, and decodes",
    )
    parser.add_argument(
        "--write-examples",
        action=_WriteExamples,
        metavar="DIR",
        default=argparse.SUPPRESS,
        help="write small simulated datasets for a first try, and exit",
    )
    for group in GROUPS:
        _add_options(parser.add_argument_group(group.__doc__), fields(group))
    return parser


def _add_options(section: Any, specs: Iterable[Field]) -> None:
    for spec in specs:
        settings: dict[str, Any] = {"action": "store_true"}
        if spec.type is not bool:
            settings = {"metavar": spec.metadata["metavar"], "choices": choices(spec)}
            settings |= {"nargs": "+", "action": "extend"} if is_many(spec) else {}
        names = sorted(
            [flag(spec.name), *spec.metadata.get("flags", [])], key=lambda name: name[1] == "-"
        )
        section.add_argument(
            *names, dest=spec.name, default=argparse.SUPPRESS, help=help_of(spec), **settings
        )


def apply_parser() -> Parser:
    parser = Parser(
        prog="sidernipype-apply",
        description="Predict new maps with a shared model, and print a table. With --output-dir, score a "
        "model or any weight image on labelled maps.",
    )
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a stat-model image, with its sidecar beside it; to be scored, any weight image",
    )
    parser.add_argument(
        "maps",
        metavar="MAPS",
        nargs="+",
        help="images, or one table with the columns path and subject; to be scored, any INPUT of sidernipype",
    )
    parser.add_argument(
        "--center",
        action="store_true",
        help="centre each person's decisions, given the usual mix of conditions; "
        "images on the command line are one person's",
    )
    section = parser.add_argument_group("To score it")
    section.add_argument(
        "--output-dir", metavar="DIR", help="where to write the scores and the report"
    )
    _add_options(
        section, (spec for group in GROUPS for spec in fields(group) if spec.name in _FOR_SCORING)
    )
    return parser


def help_of(spec: Field) -> str:
    return spec.metadata["help"].format(methods=", ".join(METHOD_NAMES))
