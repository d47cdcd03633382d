"""Nipype interfaces. Each loads its inputs, calls one function and saves the result."""

from sidernipype.interfaces.decoding import (
    CrossValidate,
    DecodeRegions,
    FitMethods,
    FitMSL,
    FitMSLEnsemble,
    FitSIDeR,
    Permute,
    Searchlight,
    TraceCurves,
)
from sidernipype.interfaces.maps import (
    CollectMaps,
    EncodeCovariates,
    ListMaps,
    MakeMaps,
    MaskMaps,
    ReadMaps,
)
from sidernipype.interfaces.results import ApplyModel, Publish, WeightsToNifti, WriteReport

__all__ = [
    "ApplyModel",
    "CollectMaps",
    "CrossValidate",
    "DecodeRegions",
    "EncodeCovariates",
    "FitMSL",
    "FitMSLEnsemble",
    "FitMethods",
    "FitSIDeR",
    "ListMaps",
    "MakeMaps",
    "MaskMaps",
    "Permute",
    "Publish",
    "ReadMaps",
    "Searchlight",
    "TraceCurves",
    "WeightsToNifti",
    "WriteReport",
]
