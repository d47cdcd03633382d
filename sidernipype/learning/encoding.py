"""From a table of covariates to columns of numbers."""

import numpy as np
import pandas as pd

from sidernipype.learning.arrays import Array, codes_of
from sidernipype.utils.errors import DataError, listing


def encode(frame: pd.DataFrame, n_train: int | None = None) -> Array:
    """(n, d): numeric columns standardised, and any other column one-hot.

    The first `n_train` rows set the scales and the categories. Only later rows may have gaps,
    which become NaN.
    """
    if len(gaps := frame.columns[frame[:n_train].isna().any()]):
        raise DataError(f"The covariates {listing(gaps)} have missing values. Fill them in.")
    blocks = [np.empty((len(frame), 0))]
    for _, column in frame.items():
        if pd.api.types.is_numeric_dtype(column):
            values = column.to_numpy(float)[:, None]
            block = (values - values[:n_train].mean()) / (values[:n_train].std() or 1)
        else:
            codes = codes_of(column)
            block = codes[:, None] == np.unique(codes[:n_train])
        blocks.append(np.where(column.isna().to_numpy()[:, None], np.nan, block))
    return np.hstack(blocks)
