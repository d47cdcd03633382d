"""Traits for our inputs. Those of options and parameters follow from their one definition."""

import os
from dataclasses import fields
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import pandas as pd

from sidernipype.config.options import Inputs, Options
from sidernipype.interfaces.base import File, InputMultiObject, isdefined, traits
from sidernipype.learning.method import MEANINGS
from sidernipype.learning.registry import METHODS
from sidernipype.utils.files import flatten

_OPTIONS = {spec.name: spec for spec in (*fields(Options), *fields(Inputs))}


class AbsoluteFile(File):
    """Nodes run in folders of their own, so a path is made absolute when it is set.

    Links are not followed, because the target of a git-annex link has lost the file's name.
    """

    def validate(self, owner: Any, name: str, value: Any, return_pathlike: bool = False) -> Any:
        is_path = isinstance(value, str | os.PathLike)
        return super().validate(
            owner, name, os.path.abspath(os.path.expanduser(value)) if is_path else value
        )


class AbsolutePath(AbsoluteFile):
    """A file or a folder."""

    _is_file = False


class Flat(InputMultiObject):
    """One value, or any nesting of lists and arrays of them, as a flat list."""

    def validate(self, owner: Any, name: str, value: Any) -> Any:
        return super().validate(owner, name, flatten(value) if isdefined(value) else value)


class Name(traits.BaseStr):
    """A label, or a number that serves as one. None and NaN become the empty label."""

    def validate(self, owner: Any, name: str, value: Any) -> Any:
        if not pd.api.types.is_scalar(value):
            self.error(owner, name, value)
        return "" if pd.isna(value) else str(value)


def _trait(kind: Any, least: float | None = None, **metadata: Any) -> Any:
    origin, parts = get_origin(kind), [part for part in get_args(kind) if part is not NoneType]
    if origin is Annotated:
        limit = parts[1]
        if (above := getattr(limit, "gt", None)) is not None:
            return traits.Range(float(above), value=1.0, exclude_low=True, **metadata)
        return _trait(parts[0], limit.ge, **metadata)
    if origin in (Union, UnionType):
        if len(parts) == 1:
            return _trait(parts[0], least, **metadata)
        return traits.Union(*(_trait(part, least) for part in parts), **metadata)
    if origin is Literal:
        return traits.Enum(*parts, **metadata)
    if origin is list:
        return Flat(_trait(parts[0]), **metadata)
    if origin is dict:
        return traits.Dict(traits.Str, **metadata)
    if least is not None:  # Beside a number, a name must be given as text.
        return traits.Str(**metadata) if kind is str else traits.Range(kind(least), **metadata)
    return {Path: AbsolutePath, str: Name, bool: traits.Bool, int: traits.Int, float: traits.Float}[
        kind
    ](**metadata)


def option_traits(*names: str) -> dict[str, Any]:
    specs = {name: _OPTIONS[name] for name in names}
    return {
        name: _trait(
            spec.type,
            spec.metadata.get("least"),
            desc=spec.metadata["help"].format(methods="the methods"),
            option=True,
        )
        for name, spec in specs.items()
    }


def parameter_traits(*methods: str) -> dict[str, Any]:
    """A parameter that several methods have takes its type from the first of them."""
    return {
        name: _trait(
            spec.annotation, desc=MEANINGS.get(name, f"a parameter of {method}"), parameter=True
        )
        for method in methods[::-1]
        for name, spec in METHODS[method].parameters.items()
    }


def with_traits(base: type, more: dict[str, Any]) -> Any:
    """A base class for an input specification, with these traits added to those of `base`."""
    return type(base)(f"{base.__name__}WithTraits", (base,), more)


def set_values(inputs: Any, kind: str) -> dict[str, Any]:
    """The inputs that were set, of those that are an "option" or a "parameter"."""
    return inputs.get_traitsfree(**{kind: True})
