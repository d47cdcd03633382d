"""What the benchmarks share."""

import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from sidernipype.config.presets import DEFAULT, PUBLISHED
from sidernipype.images import screening
from sidernipype.images.matrix import standardize
from sidernipype.learning.arrays import one_hot
from sidernipype.learning.design import Design
from sidernipype.learning.fold import Fold
from sidernipype.learning.prior import prior_on


def fold_of(X, y, published=False, library=None, **design):
    n_classes = int(y.max()) + 1 if y.dtype.kind in "iu" else None
    known = {"people": np.arange(len(X)), "preset": PUBLISHED if published else DEFAULT} | design
    return with_prior(Fold.on(Design.of(y, n_classes, **known), X @ X.T, X.T), library)


def with_prior(fold, library=None):
    """With the prior that the command gives to maps of voxels."""
    return replace(fold, prior=prior_on(fold.all_voxels.T, fold.all_gram, fold, library))


def standardized(X, y, people, experiments):
    """Float32 maps, scaled within each experiment as the command scales them."""
    X = X.astype(np.float32)
    for rows in one_hot(experiments).T > 0:
        own, everyone = X[rows], np.ones(rows.sum(), bool)
        far = screening.distances(own[:, :: -(-X.shape[1] // 2000)], people[rows], everyone)
        standardize(own, screening.scaling_weights(far, people[rows], y[rows]))
        X[rows] = own
    return X


def in_parallel(function, *arguments):
    """One single-threaded worker for each CPU."""
    with ProcessPoolExecutor(
        os.process_cpu_count(), get_context("fork"), threadpool_limits, (1,)
    ) as pool:
        return list(pool.map(function, *arguments))


def show(title, table: pd.DataFrame, digits=1):
    """Print a table as Markdown."""

    def cell(value):
        return (
            ("" if np.isnan(value) else f"{value:.{digits}f}")
            if isinstance(value, float)
            else str(value)
        )

    table = table.reset_index()
    rows = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
    print(
        f"\n## {title}\n",
        *(f"| {' | '.join(map(cell, row))} |" for row in rows),
        sep="\n",
        flush=True,
    )
