"""Fold schemes. Each says which people are held out together, and none can split a person."""

from dataclasses import dataclass

import numpy as np

from sidernipype.learning.arrays import Array
from sidernipype.learning.design import Design


@dataclass(frozen=True)
class Scheme:
    """How people are split. The folds depend on the people and the seed, never on the method."""

    n_folds: int = 5
    repeats: int = 10
    seed: int = 0

    def draw(self, design: Design, draw: int = 0) -> list[list[Array]]:
        """For each repeat, the people of each fold."""
        rng = np.random.default_rng([self.seed, draw])
        return [design.deal(self.n_folds, rng) for _ in range(self.repeats)]
