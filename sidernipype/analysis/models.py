"""Finished models and the maps that they are to be scored on: their labels, their space, and who is new."""

import os
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from sidernipype.config.options import Options
from sidernipype.datasets.choosing import NATIVE_SPACES
from sidernipype.datasets.families import family_names
from sidernipype.datasets.library import identities
from sidernipype.datasets.maps import MapTable
from sidernipype.datasets.selection import Selection
from sidernipype.images.model import Model
from sidernipype.images.reading import read_data
from sidernipype.images.store import Store
from sidernipype.learning.arrays import Array
from sidernipype.utils.errors import DataError, UsageError, listing
from sidernipype.utils.names import is_adult_mni, loose, match, match_all

TRAINED = "its subject trained the model"


def training_record(maps: MapTable, trained: Array, digests: list[str]) -> dict[str, list[str]]:
    """For a model's sidecar. trained: a mask of the maps. digests: as `Matrix` has them."""
    own = [*np.array(digests[: len(maps)])[trained[: len(digests)]], *digests[len(maps) :]]
    people = identities(maps[trained], Options(family="none"))["people"]
    return {"TrainingMaps": sorted(filter(None, own)), "TrainingPeople": sorted(set(people))}


def without_trained(selection: Selection, store: Store, options: Options) -> Selection:
    """Leave out everybody who trained a model, or has a map that did, and their relatives."""
    maps, used = selection.maps, selection.used
    for model in (own for own in Model.load_all(options.weights) if own.get("TrainingPeople")):
        theirs, files = set(model.get("TrainingMaps")), pd.Series(used.files, used.frame.index)
        same = files.map(store.checksum).isin(theirs)
        same |= files.map(partial(store.checksum, grid=model.grid)).isin(theirs)
        # A row of few features can be equal by chance, so then all of a person's must be.
        known = (same & files.map(store.digest).astype(bool)) | same.groupby(used.people).transform(
            "all"
        )
        known |= np.isin(identities(used, options)["people"], model.get("TrainingPeople"))
        families = family_names(used, options)
        known = used.people.isin(used.people[known]) | families.isin(set(families[known]) - {""})
        maps = maps.leave_out(maps.frame.index.isin(used.frame.index[known]), TRAINED)
        if not (maps.usable.labelled).any():
            raise DataError(
                f"All of these subjects trained {model.path.name}, so a score would not be one of new data. "
                "Give other people's maps, or use --train-on, which holds people out. If they are other "
                "people in a table of the same name, give them a column 'dataset'."
            )
    return replace(selection, maps=maps)


def with_model_labels(options: Options) -> Options:
    """Unless they are named, the labels are those that our model predicts."""
    if options.conditions or options.label_column:
        return options
    for model in (own for own in Model.load_all(options.weights) if own.parts):
        column = None if model.conditions else model.get("Positive")
        return replace(options, conditions=model.conditions, label_column=column)
    return options


def model_features(analyses: list[Options]) -> list[str]:
    """The features of the models that are of features."""
    models = (model for options in analyses for model in Model.load_all(options.weights))
    return list(dict.fromkeys(name for model in models for name in model.features))


def columns_for(model: Model, selection: Selection, label_column: str | None) -> tuple[Array, bool]:
    """The matrix that turns a model's decisions into the analysis's, and whether its threshold then holds."""
    ours, theirs = selection.conditions, model.conditions
    found = match_all(ours, theirs)
    if ours and len(found) == len(ours):
        picked = np.array([[0.5, -0.5]]) if len(theirs) == 2 else np.eye(len(theirs))
        picked = picked[:, [theirs.index(found[name]) for name in ours]]
        return (picked[:, :1] - picked[:, 1:] if len(ours) == 2 else picked), True
    if len(theirs) > 2:
        raise UsageError(
            f"{model.path.name} tells apart {listing(theirs)}. Name some of them in --conditions."
        )
    if len(ours) > 2:
        raise UsageError(
            f"{model.path.name} has one value for each map, and '{selection.target}' has {listing(ours)}. Name "
            "two with --conditions A B, where a higher value favours A."
        )
    is_same_number = not (ours or theirs) and bool(
        match(label_column or "", [model.get("Positive") or "/"])
    )
    return np.ones((1, 1)), is_same_number


def check_models(selection: Selection, options: Options) -> None:
    """Refuse a model that is of other labels, or in another space."""
    maps = selection.labelled_target
    for model in Model.load_all(options.weights):
        columns_for(model, selection, options.label_column)
        if options.adapt:
            model.check_centering()
        theirs, ours = (
            {"mni" if is_adult_mni(n) else loose(n) for n in own if n}
            for own in (model.spaces, maps.space)
        )
        if (theirs and ours and theirs != ours) or set(model.spaces) & NATIVE_SPACES:
            raise DataError(
                f"{model.path.name} is in {listing(model.spaces)}, and the maps are in "
                f"{listing(filter(None, maps.space)) or 'a template'}. Bring it to the maps' space."
            )
        first = maps.files[0]
        if os.path.exists(first.path) and next(read_data([first]))[2].any():
            model.apply([first])
