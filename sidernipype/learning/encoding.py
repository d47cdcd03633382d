"""From a table of covariates to columns of numbers."""

import numpy as np
import pandas as pd
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sidernipype.utils.errors import DataError, listing


def encode(frame: pd.DataFrame, n_train: int | None = None) -> pd.DataFrame:
    """Standardise each numeric column, and turn any other into a column for each of its values.

    The first `n_train` rows set the scales and the values. Only later rows may have gaps, which
    stay gaps.
    """
    if len(gaps := frame.columns[frame[:n_train].isna().any()]):
        raise DataError(f"The covariates {listing(gaps)} have missing values. Fill them in.")
    blocks = [pd.DataFrame(index=frame.index, dtype=float)]
    for name, column in frame.items():
        if pd.api.types.is_numeric_dtype(column):
            encoder, values = StandardScaler(), column.to_numpy(float)[:, None]
        else:
            encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
            values = np.asarray(column).astype(str)[:, None]
        numbers = encoder.fit(values[:n_train]).transform(values)
        block = pd.DataFrame(numbers, frame.index, encoder.get_feature_names_out([str(name)]))
        blocks.append(block.mask(column.isna(), axis=0))
    return pd.concat(blocks, axis=1)
