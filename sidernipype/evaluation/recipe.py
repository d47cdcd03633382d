"""A method with its parameters, and the search that tunes them on training people."""

from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Self

import numpy as np

from sidernipype.learning.arrays import Array
from sidernipype.learning.design import Design
from sidernipype.learning.fitting import fit_method
from sidernipype.learning.fold import Fit, Fold
from sidernipype.learning.method import Method
from sidernipype.learning.registry import METHODS
from sidernipype.learning.scoring import Scorer

Params = dict[str, Any]


@dataclass(frozen=True)
class Recipe:
    """`search` is "coordinate", "grid" or "none". Parameters in `params` are never searched."""

    method: str
    params: Params = field(default_factory=dict)
    search: str = "none"
    seed: int = 0

    @property
    def info(self) -> Method:
        return METHODS[self.method]

    @property
    def is_batched(self) -> bool:
        """Whether one fit serves many permutations."""
        return self.info.batched and self.search == "none"

    def restrict[Maps: Design](self, fold: Maps) -> Maps:
        """The maps that this method reads. One that ignores sources ignores the library too."""
        if self.info.sources != "ignored":
            return fold
        if isinstance(own := fold.take(fold.target), Fold) and own.prior:
            return replace(own, prior=own.prior.alone)
        return own

    def fit(self, fold: Fold) -> Fit:
        """Fit with the parameters as they stand, to each column of labels."""
        seed = {"random_state": self.seed} if "random_state" in self.info.parameters else {}
        return fit_method(self.info, seed | self.params, fold)

    def decisions(self, fold: Fold) -> Array:
        """(maps, c, P) after tuning and fitting anew for each column of labels."""
        if self.is_batched:
            return self.fit(fold).decisions
        singles = (replace(fold, labels=labels[:, None]) for labels in fold.labels.T)
        return np.dstack([self.tuned(one).fit(one).decisions for one in singles])

    def fixing(self, **params: Any) -> Self:
        return replace(self, params=self.params | params, search="none")

    def units(self, fold: Fold) -> dict[str, float]:
        """The unit of each parameter that the method's paper searches in units of its own."""
        return {name: of(len(fold)) for name, of in self.info.under(fold.preset).units.items()}

    def tuned(self, fold: Fold) -> Self:
        """The recipe with its best parameters on ten 80/20 splits of the training people."""
        grid = {name: values for name, values in self.info.grid.items() if name not in self.params}
        if self.search == "none" or not grid:
            return self
        chosen = {name: self.info.parameters[name].default for name in grid}
        for name, unit in self.units(fold).items():
            if name in grid:
                grid[name], chosen[name] = [unit * value for value in grid[name]], unit
        rng = np.random.default_rng(self.seed)
        splits = fold.deal(5, rng) + fold.deal(5, rng)
        for stage in [list(grid)] if self.search == "grid" else [[name] for name in grid]:
            # Of equally good candidates, the first wins: the one nearest to the present values.
            axes = [sorted(grid[k], key=lambda v, k=k: abs(np.log(v / chosen[k]))) for k in stage]  # type: ignore[misc]
            candidates = [chosen | dict(zip(stage, values)) for values in product(*axes)]
            chosen = candidates[int(self._scores(fold, splits, candidates).round(9).argmax())]
        return self.fixing(**chosen)

    def _scores(self, fold: Fold, splits: list[Array], candidates: list[Params]) -> Array:
        owners = fold.people[: fold.n_train]
        held = np.array([np.isin(owners, people) for people in splits])
        held &= fold.target[: fold.n_train]
        hinge = fold.n_classes and self.params.get("loss", "hinge") == "hinge"
        if fold.preset.transductive and self.info.blind and hinge:
            decisions = self._together(fold, held, candidates)
        else:
            inner = [fold.hold_out(people)[0] for people in splits]
            decisions = np.dstack(
                [
                    np.vstack([self.fixing(**c).fit(f).decisions[f.n_train :] for f in inner])
                    for c in candidates
                ]
            )
        rows = np.nonzero(held)[1]
        return Scorer(fold.take(rows))(decisions)

    def _together(self, fold: Fold, held: Array, candidates: list[Params]) -> Array:
        """The decisions on all inner splits, for a method whose kernel does not depend on the labels.

        Every split and every C is then a column of one problem, in which a cost of zero hides a label.
        """
        split, rows = np.nonzero(held)
        groups: dict[tuple, list[int]] = {}
        for index, candidate in enumerate(candidates):
            groups.setdefault(tuple((candidate | {"C": 1.0}).items()), []).append(index)
        decisions = np.empty((len(rows), fold.targets.shape[1], len(candidates)))
        for params, indices in groups.items():
            costs = np.hstack([~held.T * (self.params | candidates[i])["C"] for i in indices])
            many = replace(fold, labels=fold.labels.repeat(costs.shape[1], 1), costs=costs)
            answer = self.fixing(**dict(params)).fit(many).decisions
            for position, index in enumerate(indices):
                decisions[:, :, index] = answer[rows, :, position * len(held) + split]
        return decisions
