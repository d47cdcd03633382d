"""Multiple Subject Learning with a single arrangement of the maps."""

from dataclasses import replace

from sidernipype.learning.fold import Fit, Fold
from sidernipype.learning.kernels import KernelName
from sidernipype.learning.method import Positive
from sidernipype.learning.methods import msl_ensemble as ensemble
from sidernipype.learning.methods.msl_ensemble import Seed


def msl(
    fold: Fold,
    *,
    C: Positive = 1.0,
    eliminate: bool = False,
    kernel: KernelName = "linear",
    gamma: Positive | None = None,
    random_state: Seed = 0,
) -> Fit:
    """One arrangement of each subject's maps into tuples (eq. 6)."""
    return ensemble.msl_ensemble(
        fold,
        C=C,
        n_estimators=1,
        eliminate=eliminate,
        kernel=kernel,
        gamma=gamma,
        random_state=random_state,
    )


METHOD = replace(
    ensemble.METHOD,
    function=msl,
    summary="Multiple Subject Learning, which weights one kernel per subject",
)
