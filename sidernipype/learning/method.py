"""What the file of a method tells the rest of the package about it."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from annotated_types import Ge, Gt, Lt
from pydantic import TypeAdapter, ValidationError

from sidernipype.config.presets import Preset
from sidernipype.learning.fold import Fit
from sidernipype.utils.errors import UsageError, listing
from sidernipype.utils.names import in_words

#: Types for a method's parameters. Values from users are checked against them.
Positive = Annotated[float, Gt(0), Lt(np.inf)]
Weight = Annotated[float, Ge(0), Lt(np.inf)]
Count = Annotated[int, Ge(1)]
#: The usual candidates of a search.
DECADES = [10.0**power for power in range(-4, 4)]
#: What the parameters mean, for the help of the interfaces.
MEANINGS = {
    "C": "the weight of the loss",
    "hsic_weight": "the weight of SIDeR's penalty, the paper's λ̃",
    "loss": "auto is the square loss, and the hinge under the published preset",
    "kernel": "the kernel; only a linear one gives weight images",
    "gamma": "of the RBF kernel; by default one over the mean squared distance between maps",
    "solver": "for the hinge loss: our ADMM, or cvxopt's interior-point method",
    "n_estimators": "how many arrangements of the maps the ensemble has",
    "voting": "soft averages the members' decisions, and hard counts their votes",
    "n_diverse": "keep only this many members, chosen for their diversity",
    "eliminate": "drop the subjects of small weight, as many as helps",
    "random_state": "seeds the arrangements; by default the analysis's seed",
    "n_components": "the dimensions of the subspace",
    "mu": "the trade-off against variance in the subspace",
    "label_weight": "the weight of the dependence on the labels",
    "manifold_weight": "the weight of the penalty on differences between neighbouring maps",
    "n_neighbors": "how many neighbours each map has in that penalty",
    "mmd_weight": "the weight of the discrepancy between sources and target",
    "conditional": "also penalise the discrepancy within each class",
    "n_rounds": "how often to guess the missing labels anew, at most",
    "classifier": "what decides in the subspace: an SVM, or the nearest training map",
}
_adapter = cache(TypeAdapter)


class Paper(NamedTuple):
    #: Each as a family name and initials, with commas between them.
    authors: str
    year: int
    title: str
    venue: str
    doi: str
    is_article: bool = True

    @property
    def names(self) -> list[list[str]]:
        return [name.rsplit(" ", 1) for name in self.authors.split(", ")]

    @property
    def short(self) -> str:
        """As the methods text cites it."""
        first, *others = (family for family, _ in self.names)
        return (
            f"{first} et al., {self.year}"
            if others[1:]
            else f"{in_words([first, *others])}, {self.year}"
        )

    @property
    def full(self) -> str:
        return f"{self.authors} ({self.year}). {self.title}. {self.venue}."

    @property
    def bibtex(self) -> str:
        kind, where = ("article", "journal") if self.is_article else ("inproceedings", "booktitle")
        authors = " and ".join(
            f"{family}, {'. '.join(initials)}." for family, initials in self.names
        )
        entries = {
            "author": authors,
            "title": f"{{{self.title}}}",
            where: self.venue,
            "year": self.year,
            "doi": self.doi,
        }
        lines = "".join(f"  {key} = {{{value}}},\n" for key, value in entries.items())
        return f"@{kind}{{{self.names[0][0].lower()}{self.year},\n{lines}}}\n"


class Protocol(NamedTuple):
    """How a paper evaluated its methods, which `--preset published` repeats."""

    search: str
    folds: str | None


SIDER_PROTOCOL = Protocol(search="coordinate", folds=None)
MSL_PROTOCOL = Protocol(search="none", folds="loso")


@dataclass(frozen=True)
class Method:
    #: From a `Fold` to a `Fit`. Its keywords are the method's parameters.
    function: Callable[..., Fit]
    #: Completes "<name> is ..." in the methods text.
    summary: str
    paper: Paper
    #: The candidates of `--search`, in the order in which they are searched.
    grid: dict[str, list] = field(default_factory=dict)
    sources: Literal["ignored", "used", "required"] = "ignored"
    #: How many of the conditions a person must have.
    conditions_each: Literal["one", "several", "all"] = "one"
    #: Reads a held-out person's other maps, without their labels.
    adapts: bool = False
    #: Adapts only by subtracting that person's mean.
    centers: bool = False
    #: Fits many columns of labels at once, which makes permutations cheap.
    batched: bool = False
    #: Can predict a number.
    regresses: bool = False
    #: Needs the voxels themselves, and not only their Gram matrix.
    needs_voxels: bool = False
    #: Makes its kernel without the labels, and then fits a hinge loss.
    blind: bool = False
    #: Its decisions are log-likelihoods, whatever the mix of classes in a fold.
    calibrated: bool = False
    #: Its linear kernel is that of the fold's prior, which has the library unless sources are ignored.
    has_prior: bool = False
    #: Within a person, `personal` takes its place, and borrows unless sources are ignored.
    personal: bool = False
    #: For a parameter whose candidates are in other units: that unit, given the number of maps.
    units: dict[str, Callable[[int], float]] = field(default_factory=dict)
    protocol: Protocol = SIDER_PROTOCOL
    #: The fields above that are different under `--preset published`.
    published: dict[str, Any] = field(default_factory=dict)

    def under(self, preset: Preset) -> Self:
        return replace(self, **self.published) if preset.follows_papers else self

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        return dict(list(inspect.signature(self.function).parameters.items())[1:])

    def checked(self, params: Mapping[str, Any], name: str) -> dict[str, Any]:
        """Convert values, which may be text, to their types. `name` is the method's, for messages."""
        checked = {}
        for key, value in params.items():
            if key not in self.parameters:
                raise UsageError(
                    f"{name} has no parameter '{key}'. It has {listing(self.parameters)}."
                )
            try:
                checked[key] = _adapter(self.parameters[key].annotation).validate_python(value)
            except ValidationError as error:
                causes = "; or ".join(problem["msg"].lower() for problem in error.errors())
                raise UsageError(f"{name}.{key}={value}: {causes}.") from None
        return checked
