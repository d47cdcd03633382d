"""Fold schemes. Each says which people are held out together, and none can split a person."""

from dataclasses import dataclass

import numpy as np

from sidernipype.evaluation.recipe import Recipe
from sidernipype.learning.arrays import Array
from sidernipype.learning.design import Design


@dataclass(frozen=True)
class Scheme:
    """How people are split. The folds depend on the people and the seed, never on the method."""

    n_folds: int = 5
    repeats: int = 10
    seed: int = 0
    #: The people of each fold, if the folds are not dealt at random.
    fixed: list[Array] | None = None

    def draw(self, design: Design, draw: int = 0) -> list[list[Array]]:
        """For each repeat, the people of each fold."""
        if self.fixed:
            return [self.fixed]
        rng = np.random.default_rng([self.seed, draw])
        return [design.deal(self.n_folds, rng) for _ in range(self.repeats)]

    def follows_labels(self, design: Design) -> bool:
        return design.stratified and not self.fixed

    def restrict[Maps: Design](self, everyone: Maps, recipe: Recipe) -> Maps:
        """The maps that a method reads in any fold."""
        return recipe.restrict(everyone)

    def split[Maps: Design](self, everyone: Maps, people: Array) -> tuple[Maps, Array]:
        """The fold that holds these people out, and the positions of the maps that it predicts."""
        return everyone.hold_out(people)

    def whole[Maps: Design](self, everyone: Maps) -> Maps:
        """The fold of the final fit, which holds nobody out."""
        return everyone
