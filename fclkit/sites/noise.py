"""The noise that a real site adds. It comes from OpenDP, whose sampler is exact and has no seed."""

from types import ModuleType
from typing import Any

import numpy as np

from fclkit._utils.checks import check
from fclkit.afcl.sums import Statistics
from fclkit.closed_form import private
from fclkit.closed_form.recipe import Private, Recipe
from fclkit.data.batches import Source
from fclkit.data.names import NAMES, canonical, require_distinct
from fclkit.data.options import Names
from fclkit.errors import FclkitError
from fclkit.sites.model import Delta, Epsilon, Privacy

DELTA = 1e-5


def asked_for(
    recipe: Recipe, epsilon: Any, delta: Any, labels: str | None
) -> tuple[Privacy | None, list[str]]:
    """The flags of afcl-private, checked. The labels come back sorted."""
    if not isinstance(recipe, Private):
        if (epsilon, delta, labels) != (None, None, None):
            raise FclkitError(
                f"{recipe.name} adds no noise, so it takes no --epsilon, --delta or --labels. "
                "Add --method afcl-private, or leave them out. --label names a table's column."
            )
        return None, []
    if epsilon is None or not labels:
        raise FclkitError(
            "afcl-private needs --epsilon and --labels, as in --epsilon 1 --labels cat,dog. List "
            "every class that a row could have, since a list made from the rows would tell of them."
        )
    names = sorted(set(map(canonical, check("--labels", labels, Names))))
    require_distinct(names, "--labels")
    opendp()  # now, and not after the backbone has run
    epsilon = check("--epsilon", epsilon, Epsilon)
    return Privacy(epsilon=epsilon, delta=check("--delta", delta or DELTA, Delta)), names


def added(statistics: Statistics, privacy: Privacy, shares: int = 1) -> Statistics:
    """With all the noise, or with one of so many equal shares of its variance."""
    return private.noised(statistics, privacy.epsilon, privacy.delta, discrete_gaussian, shares)


def discrete_gaussian(values: np.ndarray, scale: float) -> np.ndarray:
    """These integers, each with noise of the deviation `scale`."""
    dp = opendp()
    integers = dp.vector_domain(dp.atom_domain(T="i64")), dp.l2_distance(T="f64")
    noisy = dp.m.make_gaussian(*integers, scale=scale)(values.ravel())
    return np.array(noisy, np.int64).reshape(values.shape)


def opendp() -> ModuleType:
    try:
        import opendp.prelude as dp
    except ImportError:
        raise FclkitError(
            "afcl-private takes its noise from OpenDP, which is not installed. "
            "Run: pip install 'fclkit[private]'"
        ) from None
    dp.enable_features("contrib")
    return dp


def require_public_shape(source: Source, data: str) -> None:
    """A table's columns, and whether pixels have colour, are found by looking at the rows."""
    if source.columns or (source.backbone == "pixels" and data not in NAMES):
        raise FclkitError(
            f"afcl-private is for a backbone's features, and the columns of {data} depend on its "
            "rows, which noise cannot hide. Give images or sentences with a backbone, or a .npz "
            "file of such features. For a table, use a masked round: see `fclkit offer`."
        )
