"""From a table of covariates to columns of numbers."""

import numpy as np
import pandas as pd

from sidernipype.errors import DataError, listing
from sidernipype.learning.fold import Array, one_hot


def codes_of(values: object) -> Array:
    """Number the distinct values in the order of their text, whatever the order of the rows."""
    return np.unique(np.asarray(values).astype(str), return_inverse=True)[1]


def encode(frame: pd.DataFrame) -> Array:
    """(n, d): numeric columns standardised, and any other column one-hot."""
    if len(gaps := frame.columns[frame.isna().any()]):
        raise DataError(f"The covariates {listing(gaps)} have missing values. Fill them in.")
    blocks = [np.empty((len(frame), 0))]
    for _, column in frame.items():
        if pd.api.types.is_numeric_dtype(column):
            values = column.to_numpy(float)[:, None]
            blocks.append((values - values.mean()) / (values.std() or 1))
        else:
            blocks.append(one_hot(codes_of(column)))
    return np.hstack(blocks)
