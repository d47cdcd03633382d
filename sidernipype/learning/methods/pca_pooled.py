"""Principal component analysis of sources and target together."""

from dataclasses import replace

from sidernipype.learning.methods import pca

METHOD = replace(
    pca.METHOD,
    summary="principal components of sources and target, then a support vector machine",
    sources="required",
)
