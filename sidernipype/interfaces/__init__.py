"""Nipype interfaces. Each loads its inputs, calls one function and saves the result."""

from sidernipype.interfaces.library import FindLibrary, KeepLibrary, LearnLibrary
from sidernipype.interfaces.maps import CollectMaps, ListMaps, MakeMaps, PlannedMaps
from sidernipype.interfaces.pairs import DecodeEachPair
from sidernipype.interfaces.preparing import EncodeCovariates, MaskMaps, ReadMaps
from sidernipype.interfaces.questions import (
    CrossDecode,
    CrossValidate,
    DecodeRegions,
    DecodeWithinSubject,
    FitMethods,
    FitMSL,
    FitMSLEnsemble,
    FitSIDeR,
    Permute,
    ScoreWeights,
    Searchlight,
    TraceCurves,
)
from sidernipype.interfaces.results import (
    ApplyModel,
    DrawFigures,
    Publish,
    WeightsToNifti,
    WriteReport,
)

__all__ = [
    "ApplyModel",
    "CollectMaps",
    "CrossDecode",
    "CrossValidate",
    "DecodeEachPair",
    "DecodeRegions",
    "DecodeWithinSubject",
    "DrawFigures",
    "EncodeCovariates",
    "FindLibrary",
    "FitMSL",
    "FitMSLEnsemble",
    "FitMethods",
    "FitSIDeR",
    "KeepLibrary",
    "LearnLibrary",
    "ListMaps",
    "MakeMaps",
    "MaskMaps",
    "Permute",
    "PlannedMaps",
    "Publish",
    "ReadMaps",
    "ScoreWeights",
    "Searchlight",
    "TraceCurves",
    "WeightsToNifti",
    "WriteReport",
]
