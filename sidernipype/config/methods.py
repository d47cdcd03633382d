"""The registry of methods. It imports none of them, so options can list their names at once."""

from dataclasses import dataclass, field
from typing import Literal

DECADES = [10.0**power for power in range(-4, 4)]
_C = {"C": DECADES}
_SIDER = {**_C, "hsic_weight": DECADES}
_SUBSPACE: dict[str, list] = {"n_components": [10, 30, 100], **_C}
_TRADE_OFF = {**_SUBSPACE, "mu": [0.01, 0.1, 1.0, 10.0]}
_MMD = {**_C, "mmd_weight": DECADES}


@dataclass(frozen=True)
class Method:
    """What the rest of the package needs to know about a method.

    function: ``module:name`` under ``sidernipype.learning``; its keywords are the parameters.
    summary: completes "<name> is ..." in the methods text.
    sources: whether the method ignores the sources, uses them, or cannot do without.
    grid: the candidates of ``--search``, in the order in which they are searched.
    traits:
        adapts     reads a held-out person's maps, without their labels
        centers    adapts only by subtracting that person's mean
        batched    fits many relabellings at once, so permutations are cheap
        regresses  can predict a number
        paired     needs several conditions per person
        voxels     needs the voxels themselves, and tunes itself
        blind      makes its kernel without the labels, and then fits a hinge loss
        calibrated decides by log-likelihoods, whatever a fold's mix of classes
    """

    function: str
    summary: str
    paper: str
    sources: Literal["ignored", "used", "required"] = "ignored"
    grid: dict[str, list] = field(default_factory=dict)
    traits: str = ""

    def has(self, trait: str) -> bool:
        return trait in self.traits.split()

    def is_calibrated(self, published: bool) -> bool:
        """The published preset has no read-out, so no method is calibrated under it."""
        return self.has("calibrated") and not published


METHODS = {
    "sider": Method(
        "methods.sider:sider",
        "a support vector machine penalised for depending on experiment, subject and run (SIDeR)",
        "zhou2020",
        "used",
        _SIDER,
        "adapts batched regresses blind calibrated",
    ),
    "sider-alone": Method(
        "methods.sider:sider",
        "SIDeR on the target alone",
        "zhou2020",
        "ignored",
        _SIDER,
        "adapts batched regresses blind calibrated",
    ),
    "msl": Method(
        "methods.msl:msl",
        "Multiple Subject Learning, which weights one kernel per subject",
        "takerkart2014",
        "ignored",
        _C,
        "adapts centers paired",
    ),
    "msl-ensemble": Method(
        "methods.msl_ensemble:msl_ensemble",
        "an ensemble of MSL classifiers over random arrangements of each subject's maps",
        "takerkart2014",
        "ignored",
        _C,
        "adapts centers paired",
    ),
    "svm": Method(
        "methods.svm:svm",
        "a support vector machine on the target alone",
        "cortes1995",
        "ignored",
        _C,
        "batched regresses blind",
    ),
    "svm-centered": Method(
        "methods.svm_centered:svm_centered",
        "a support vector machine after subtracting each subject's mean map",
        "cortes1995",
        "ignored",
        _C,
        "adapts centers batched regresses paired blind",
    ),
    "svm-pooled": Method(
        "methods.svm_pooled:svm_pooled",
        "a support vector machine on all training maps, after univariate selection",
        "takerkart2014",
        "used",
        {},
        "voxels",
    ),
    "svm-vote": Method(
        "methods.svm_vote:svm_vote",
        "a vote of single-subject support vector machines, after univariate selection",
        "takerkart2014",
        "ignored",
        {},
        "voxels paired",
    ),
    "svm-single": Method(
        "methods.svm_single:svm_single",
        "the single-subject support vector machine that best decodes the other training subjects",
        "takerkart2014",
        "ignored",
        {},
        "voxels paired",
    ),
    "pca": Method(
        "methods.pca:pca",
        "principal components of the target, then a support vector machine",
        "zhou2020",
        "ignored",
        _SUBSPACE,
        "adapts blind",
    ),
    "pca-pooled": Method(
        "methods.pca:pca",
        "principal components of sources and target, then a support vector machine",
        "zhou2020",
        "required",
        _SUBSPACE,
        "adapts blind",
    ),
    "tca": Method(
        "methods.tca:tca",
        "transfer component analysis, then a support vector machine",
        "pan2011",
        "required",
        _TRADE_OFF,
        "adapts blind",
    ),
    "sstca": Method(
        "methods.sstca:sstca",
        "semi-supervised transfer component analysis, then a support vector machine",
        "pan2011",
        "required",
        _TRADE_OFF,
        "adapts",
    ),
    "jda": Method(
        "methods.jda:jda",
        "joint distribution adaptation, then a support vector machine",
        "long2013",
        "required",
        _TRADE_OFF,
        "adapts",
    ),
    "mida": Method(
        "methods.mida:mida",
        "maximum independence domain adaptation, then a support vector machine",
        "yan2018",
        "used",
        _TRADE_OFF,
        "adapts blind",
    ),
    "smida": Method(
        "methods.smida:smida",
        "semi-supervised maximum independence domain adaptation, then a support vector machine",
        "yan2018",
        "used",
        _TRADE_OFF,
        "adapts",
    ),
    "arsvm": Method(
        "methods.arsvm:arsvm",
        "a support vector machine penalised for the mean discrepancy between sources and target",
        "long2014",
        "required",
        _MMD,
        "adapts",
    ),
    "meda": Method(
        "methods.meda:meda",
        "manifold embedded distribution alignment",
        "wang2018",
        "required",
        _MMD,
        "adapts",
    ),
}

MSL_PAPER = {name for name, method in METHODS.items() if method.paper == "takerkart2014"}
REFERENCES = ("sider-alone", "svm-centered", "svm")
