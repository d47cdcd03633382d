"""Joint distribution adaptation."""

from functools import partial

from sidernipype.learning.arrays import Array
from sidernipype.learning.domains import mmd_columns, self_label
from sidernipype.learning.fold import Fit, Fold
from sidernipype.learning.kernels import KernelName
from sidernipype.learning.method import Count, Method, Paper, Positive
from sidernipype.learning.methods.tca import transfer_components
from sidernipype.learning.subspace import TRADE_OFF_GRID, Classifier, Subspace


def jda(
    fold: Fold,
    *,
    n_components: Count = 30,
    mu: Positive = 1.0,
    n_rounds: Count = 10,
    C: Positive = 1.0,
    kernel: KernelName = "linear",
    gamma: Positive | None = None,
    classifier: Classifier = "svm",
) -> Fit:
    """Long et al. (2013): TCA that also matches each class, with guesses for missing labels."""
    space = Subspace(fold)
    classify = partial(space.classify, C=C, kernel=kernel, gamma=gamma, classifier=classifier)

    def fit_with(labels: Array | None) -> Fit:
        return classify(transfer_components(space, mmd_columns(fold, labels), n_components, mu))

    return self_label(fold, fit_with, fit_with(None), n_rounds)


LONG_2013 = Paper(
    "Long M, Wang J, Ding G, Sun J, Yu PS",
    2013,
    "Transfer feature learning with joint distribution adaptation",
    "International Conference on Computer Vision",
    "10.1109/ICCV.2013.274",
    is_article=False,
)
METHOD = Method(
    jda,
    "joint distribution adaptation, then a support vector machine",
    LONG_2013,
    TRADE_OFF_GRID,
    sources="required",
    adapts=True,
)
