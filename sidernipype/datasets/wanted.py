"""What the analyses ask for, as far as reading the maps depends on it."""

from collections.abc import Iterable
from typing import NamedTuple

from sidernipype.config.options import Options


class Wanted(NamedTuple):
    #: The conditions that are named. Only if NA is among them is it a name, and not missing.
    conditions: tuple[str, ...] = ()
    #: The columns that options name. They are never features.
    columns: tuple[str, ...] = ()
    needs_condition: bool = True

    @classmethod
    def of(cls, analyses: list[Options], mapped: Iterable[str] = ()) -> Wanted:
        """mapped: the conditions that a study file gives other names."""
        columns = (
            c
            for own in analyses
            for c in (own.label_column, own.family, own.fold_column, *own.covariates)
        )
        return cls(
            (*(name for own in analyses for name in own.conditions), *mapped),
            tuple(filter(None, columns)),
            not any(own.label_column for own in analyses),
        )
