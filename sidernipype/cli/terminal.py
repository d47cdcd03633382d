"""The scores as the command prints them."""

import pandas as pd

from sidernipype.analysis.scores import FORCED_CHOICE
from sidernipype.outputs.report.text import KINDS

_OF_THE_HEADLINE = ["ci_low", "ci_high", "p_value"]


def summary(scores: pd.DataFrame) -> str:
    """A table for each kind of score, so that no column sets one kind beside another."""
    adapted, blocks = scores["uses_held_out_maps"].astype(bool), []
    for kind, heading in KINDS.items():
        is_single = kind.startswith("single")
        table = scores.reindex(columns=["analysis", "method", kind, *_OF_THE_HEADLINE])
        table.loc[(adapted == is_single) | (kind == FORCED_CHOICE), _OF_THE_HEADLINE] = float("nan")
        table = table[table[kind].notna() & (adapted | is_single | (kind == FORCED_CHOICE))]
        if len(table):
            shown = table.dropna(axis=1, how="all")
            text = shown.to_string(index=False, float_format="{:.3f}".format, na_rep="")
            blocks.append(f"{heading}:\n{text}")
    return "\n\n".join(blocks)
