"""Multiple Subject Learning with a single arrangement of the maps."""

from sidernipype.learning.fold import Fit, Fold, Positive
from sidernipype.learning.kernels import KernelName
from sidernipype.learning.methods.msl_ensemble import Seed, msl_ensemble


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
    return msl_ensemble(
        fold,
        C=C,
        n_estimators=1,
        eliminate=eliminate,
        kernel=kernel,
        gamma=gamma,
        random_state=random_state,
    )
