"""The rules in which our defaults differ from the two papers.

Code asks a preset for the one rule that it needs, and never for the preset's name. What differs for
a single method stands in that method's file.
"""

from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class Preset:
    #: Methods run as their papers describe them, with the papers' folds and searches.
    follows_papers: bool
    #: A voxel's mean stands in for a gap in a map, unevenly covered voxels are dropped, and noisy
    #: subjects count for less when voxels are standardised. Otherwise a gap counts as zero.
    robust_scaling: bool
    #: Voxels are standardised over the target and its sources together, not within each.
    pools_experiments: bool
    #: A kernel is centred within each experiment and scaled, so that C always means the same.
    scales_kernel: bool
    #: Covariates, and the site, are regressed out of the maps. Otherwise they join SIDeR's penalty.
    regresses_covariates: bool
    #: Holding a person out hides only the labels of their target maps. Their source maps still train.
    transductive: bool
    #: Folds are stratified for a number that belongs to the person, as they are for a diagnosis.
    stratifies_numbers: bool
    #: The weight image is the mean over the folds, not the fit to all labelled maps.
    averages_weights: bool


DEFAULT = Preset(
    follows_papers=False,
    robust_scaling=True,
    pools_experiments=False,
    scales_kernel=True,
    regresses_covariates=True,
    transductive=False,
    stratifies_numbers=True,
    averages_weights=False,
)
#: The papers differ from the default in every rule.
PUBLISHED = Preset(**{rule: not holds for rule, holds in asdict(DEFAULT).items()})
PRESETS = {"default": DEFAULT, "published": PUBLISHED}
