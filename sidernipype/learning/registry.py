"""From a method's name to its function and its checked parameters."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from typing import Any

from pydantic import TypeAdapter, ValidationError

from sidernipype.config.methods import METHODS
from sidernipype.learning.fold import Fit
from sidernipype.utils.errors import UsageError, listing


@cache
def function_of(method: str) -> Callable[..., Fit]:
    module, name = METHODS[method].function.split(":")
    return getattr(import_module(f"sidernipype.learning.{module}"), name)


@cache
def parameters_of(method: str) -> dict[str, inspect.Parameter]:
    """A method's keywords; their annotations hold the limits."""
    return dict(list(inspect.signature(function_of(method)).parameters.items())[1:])


@cache
def _adapter(method: str, name: str) -> TypeAdapter:
    return TypeAdapter(parameters_of(method)[name].annotation)


def check_params(method: str, params: Mapping[str, Any]) -> dict[str, Any]:
    """Convert values, which may be text, to their types, or say what is wrong with them."""
    checked = {}
    for name, value in params.items():
        if name not in parameters_of(method):
            raise UsageError(
                f"{method} has no parameter '{name}'. It has {listing(parameters_of(method))}."
            )
        try:
            checked[name] = _adapter(method, name).validate_python(value)
        except ValidationError as error:
            causes = "; or ".join(problem["msg"].lower() for problem in error.errors())
            raise UsageError(f"{method}.{name}={value}: {causes}.") from None
    return checked
