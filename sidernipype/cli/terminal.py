"""The scores as the command prints them."""

import pandas as pd

from sidernipype.outputs.words import KINDS

_OF_THE_HEADLINE = ["ci_low", "ci_high", "p_value"]
_SINGLE = {"balanced_accuracy": "single_map_accuracy", "correlation": "single_map_correlation"}


def summary(scores: pd.DataFrame) -> str:
    """A table for each kind of score, so that no column sets one kind beside another."""
    adapted, blocks = scores["uses_held_out_maps"].astype(bool), []
    # The own score of a method that does not adapt is its single-map score.
    leading = scores["headline"].mask(~adapted, scores["headline"].replace(_SINGLE))
    for kind, heading in KINDS.items():
        table = scores.reindex(columns=["analysis", "method", kind, *_OF_THE_HEADLINE])
        table.loc[leading != kind, _OF_THE_HEADLINE] = float("nan")
        table = table[table[kind].notna() & (adapted | (kind not in _SINGLE))]
        table = table[table["ci_low"].notna() | (kind != "auc")]
        if len(table):
            shown = table.dropna(axis=1, how="all")
            text = shown.to_string(index=False, float_format="{:.3f}".format, na_rep="")
            blocks.append(f"{heading}:\n{text}")
    return "\n\n".join(blocks)
