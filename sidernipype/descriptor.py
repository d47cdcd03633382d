"""The Boutiques descriptor, from the command's own options: `python -m sidernipype.descriptor`."""

import json
from dataclasses import Field, fields
from pathlib import Path
from typing import Any, get_args

from sidernipype._version import __version__
from sidernipype.cli.parser import help_of, is_many, main_parser
from sidernipype.config.options import GROUPS, choices, flag


def _input(name: str, kind: str, description: str, **more: Any) -> dict[str, Any]:
    entry = {"id": name, "name": name.replace("_", " "), "type": kind, "description": description}
    return entry | {"value-key": f"[{name.upper()}]", **more}


def _option(spec: Field) -> dict[str, Any]:
    types = set(get_args(spec.type) or [spec.type]) - {type(None)}
    kinds: dict[Any, str] = {bool: "Flag", int: "Number", float: "Number", Path: "File"}
    only = types.pop() if len(types) == 1 else str
    kind = "String" if spec.name == "work_dir" else kinds.get(only, "String")
    extras = {"list": is_many(spec), "integer": only is int, "value-choices": choices(spec)}
    more = {"command-line-flag": flag(spec.name), **{k: v for k, v in extras.items() if v}}
    return _input(spec.name, kind, help_of(spec), optional=True, **more)


def descriptor() -> dict[str, Any]:
    inputs = [
        _input(
            "bids_dir",
            "File",
            "a BIDS dataset or folder of results, a table of maps, or a study file",
        ),
        _input("output_dir", "String", "where to write the results"),
        _input(
            "analysis_level", "String", "what to run", **{"value-choices": ["participant", "group"]}
        ),
        *(_option(spec) for group in GROUPS for spec in fields(group)),
    ]
    return {
        "name": "sidernipype",
        "description": main_parser().description,
        "tool-version": __version__,
        "schema-version": "0.5",
        "command-line": " ".join(["sidernipype", *(entry["value-key"] for entry in inputs)]),
        "inputs": inputs,
        "output-files": [{"id": "results", "name": "results", "path-template": "[OUTPUT_DIR]"}],
    }


if __name__ == "__main__":
    print(json.dumps(descriptor(), indent=2))
