"""Decode fMRI statistical maps in new people, helped by other experiments.

Names are imported on first use, so that the command starts at once.
"""

from importlib import import_module

from sidernipype._version import __version__

_EXPORTS = {
    "SIDeR": "learning.estimators",
    "Library": "learning.library",
    "MSL": "learning.estimators",
    "MSLEnsemble": "learning.estimators",
    "hsic": "learning.dependence",
    "mmd": "learning.dependence",
    "apply_model": "images.applying",
    "write_examples": "cli.examples",
    "run_study": "workflows.run",
    "UserError": "utils.errors",
}
__all__ = ["__version__", *_EXPORTS]


def __getattr__(name: str) -> object:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return __all__
