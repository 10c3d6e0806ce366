"""AFCL as a scikit-learn classifier, twice: from summed statistics, and as printed."""

import copy
from abc import ABC, abstractmethod
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
from torch import Tensor

from fclkit._utils import devices, rules
from fclkit._utils.files import StrPath
from fclkit.analytic import arrangement, heads, recursion, stored
from fclkit.analytic.recipe import Recipe, Running
from fclkit.analytic.statistics import ROWS_AT_ONCE, join_labels
from fclkit.errors import FclkitError


class Solver(ClassifierMixin, BaseEstimator, ABC):
    """What the two solvers share: checked input, all-or-nothing updates, and prediction."""

    classes_: np.ndarray
    _solution: Any

    def __init__(self, gamma: float | str = 1.0, device: str = "auto") -> None:
        self.gamma = gamma
        self.device = device

    @abstractmethod
    def _learn(self, x: Tensor, y: np.ndarray) -> None:
        """Take in one client, whose labels are in `classes_`. Change no attribute in place."""

    @abstractmethod
    def _solve(self) -> tuple[float | None, heads.Head]:
        """γ as a number, and the head, whose classes are in the order of `classes_`."""

    @abstractmethod
    def _mapped(self, x: Tensor) -> Tensor:
        """What the head scores, on its device."""

    def fit(self, X: Any, y: Any) -> Self:
        """Forget everything, learn from these rows as one client, and solve."""
        fresh = clone(self).partial_fit(X, y)
        if not len(getattr(fresh, "classes_", ())):
            raise FclkitError("fit needs at least one row. For an empty client, use partial_fit.")
        fresh._solved()  # a singular system fails here, before this model changes
        for learned in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, learned)
        self.__dict__.update(vars(fresh))
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Add one virtual client, which may be empty. `classes` announces labels ahead of time."""
        rules.GAMMA.check("gamma", self.gamma)
        if isinstance(X, list) and not X:  # an empty list has no width
            if not hasattr(self, "classes_") and not len(y):
                return self
            X = np.empty((0, getattr(self, "n_features_in_", 1)))
        trial = copy.copy(self)  # scikit-learn's checks write to the model before they can fail
        x, labels = trial._features(X, reset=not hasattr(self, "classes_")), _labels(y)
        if len(x) != len(labels):
            raise FclkitError(f"X has {len(x)} rows and y has {len(labels)}. Give one label a row.")
        announced = labels[:0] if classes is None else _labels(classes)
        trial.classes_ = join_labels(getattr(self, "classes_", labels[:0]), labels, announced)
        rules.check_size(x.shape[1], len(trial.classes_))
        trial._learn(x, labels)
        trial._solution = None
        self.__dict__.update(vars(trial))
        return self

    @property
    def coef_(self) -> np.ndarray:
        """The (classes, features) weights. They are solved when first asked for."""
        head = self._solved()[1]
        if not isinstance(head, heads.Linear) or head.biases is not None:
            raise AttributeError("Only the method afcl has coef_: no other is linear in X.")
        return head.weights.cpu().numpy()

    @property
    def gamma_(self) -> float | None:
        """The γ in force, which "auto" chooses anew after every client."""
        return self._solved()[0]

    def _solved(self) -> tuple[float | None, heads.Head]:
        check_is_fitted(self)
        if self._solution is None or self._solution[0] != self.gamma:
            self._solution = self.gamma, self._solve()
        return self._solution[1]

    def decision_function(self, X: Any) -> np.ndarray:
        """Scores by class; for two classes, as in scikit-learn, the second's less the first's."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        best = self._scores(X).argmax(axis=1)
        return self.classes_[best]

    def _scores(self, X: Any) -> np.ndarray:
        head = self._solved()[1]
        if not len(self.classes_):
            raise FclkitError("Every client so far was empty. Add one with rows, then predict.")
        x = self._features(X, reset=False)
        if not x.isfinite().all():
            raise FclkitError("X holds NaN or infinity. Mend those rows, or leave them out.")
        scores = [head.scores(self._mapped(rows)) for rows in x.split(ROWS_AT_ONCE)]
        return torch.cat(scores).cpu().numpy()

    def _features(self, X: Any, reset: bool) -> Tensor:
        array = _from_torch(X)
        if reset or not self._is_plain(array):
            array = validate_data(
                self,
                array,
                reset=reset,
                dtype=[np.float64, np.float32],
                ensure_min_samples=0,
                ensure_all_finite=False,  # the sums show it, without another pass over the rows
            )
        array = np.require(array, requirements=["C", "W"])
        return torch.from_numpy(array).to(devices.for_float64(self.device))

    def _is_plain(self, X: Any) -> bool:
        """Whether scikit-learn's checks, a tenth of a client's time, would pass X as it is."""
        return (
            type(X) is np.ndarray
            and X.dtype in (np.float64, np.float32)
            and X.shape[1:] == (self.n_features_in_,)
            and not hasattr(self, "feature_names_in_")
        )


class AFCL(Solver):
    """Ridge regression onto one-hot labels, without an intercept, learned client by client.

    The model is the same however the rows are split and ordered (Theorems 1 and 2). It keeps
    FᵀF and the class sums in float64, and solves once, when the weights are needed.

    Parameters
    ----------
    gamma : the ridge penalty γ, counted once however many clients there are; or "auto".
    device : "auto", "cpu", "cuda", "cuda:N" or "mps". With "mps" the work stays on the CPU.
    method : "afcl", or "afcl-plus" or "afcl-plus-light" for Gaussian classes, which take no γ.
    blocks : for those two, a dataset's `block_widths` if X is its `train_blocks`.
    grid : a bound on the features' size. They are then rounded so that all sums are exact.
    """

    sums_: Running
    provenance_: dict[str, Any]  # of a loaded model: what `save` must hand on to the server

    def __init__(
        self,
        gamma: float | str = 1.0,
        device: str = "auto",
        *,
        method: str = "afcl",
        blocks: dict[str, int] | None = None,
        grid: float | None = None,
    ) -> None:
        super().__init__(gamma, device)
        self.method = method
        self.blocks = blocks
        self.grid = grid

    def _learn(self, x: Tensor, y: np.ndarray) -> None:
        recipe = Recipe.checked(self.method, self.blocks, self.grid)
        before = getattr(self, "sums_", None) or Running.empty(recipe, x.shape[1], x.device)
        if recipe != before.recipe:
            raise FclkitError(
                f"The sums so far are of {before.recipe}, and cannot go on as {recipe}. "
                "Set the parameters back, or start again with fit."
            )
        self.sums_ = before.plus(x, y, self.classes_)

    def _solve(self) -> tuple[float | None, heads.Head]:
        recipe, total = self.sums_.recipe, self.sums_.statistics()
        gamma = recipe.penalty(total, rules.GAMMA.check("gamma", self.gamma))
        return gamma, recipe.solve(total, gamma or 0.0)

    def _mapped(self, x: Tensor) -> Tensor:
        return self.sums_.recipe.features(x.to(self.sums_.tally.sums.device))

    @property
    def fingerprint_(self) -> str:
        """The SHA-256 of the sums and labels. With a `grid`, no split or order changes it."""
        check_is_fitted(self)
        return arrangement.fingerprint(self.sums_.statistics(), self._columns())

    def _columns(self) -> list[str] | None:
        named = hasattr(self, "feature_names_in_") and not self.sums_.recipe.blocks
        return self.feature_names_in_.tolist() if named else None

    def save(self, path: StrPath) -> None:
        """Write the statistics as safetensors. The model that `load` gives can go on learning."""
        check_is_fitted(self)
        model = stored.Model(
            self.sums_.statistics(),
            columns=self._columns(),
            recipe=self.sums_.recipe,
            gamma=rules.GAMMA.check("gamma", self.gamma),
            **getattr(self, "provenance_", {}),
        )
        stored.write(path, model)

    @classmethod
    def load(cls, path: StrPath, device: str = "auto") -> Self:
        """Open what `save` or `fclkit server` wrote."""
        saved = stored.read(path, stored.Model)
        recipe, total = saved.recipe, saved.statistics.to(devices.for_float64(device))
        blocks = recipe.blocks or None
        model = cls(saved.gamma, device, method=recipe.method, blocks=blocks, grid=recipe.grid)
        model.sums_ = Running.resume(recipe, total)
        model.classes_, model.n_features_in_ = total.labels, recipe.given_width(len(total.gram))
        handed_on = ("features", "backbone", "ledger", "peaks", "nameless")
        model.provenance_ = {key: getattr(saved, key) for key in handed_on}
        model._solution = None
        if saved.columns is not None:
            model.feature_names_in_ = np.array(saved.columns, dtype=object)
        return model


class RecursiveAFCL(Solver):
    """The same model by the printed recursion. Its γ is fixed by the first client."""

    knowledge_: recursion.Knowledge
    _first_gamma: float

    def _learn(self, x: Tensor, y: np.ndarray) -> None:
        server = getattr(self, "knowledge_", None)
        if server is None:
            self._first_gamma = rules.PENALTY.check("gamma", self.gamma)
        known = [] if server is None else server.labels
        upload = recursion.train_client(x.double(), y, known, self._first_gamma)
        if len(known) + len(upload.new) < len(self.classes_):
            raise FclkitError("The printed protocol registers only classes that a client holds.")
        self.knowledge_ = recursion.aggregate(server, upload)

    def _solve(self) -> tuple[float, heads.Head]:
        by_label = np.argsort(self.knowledge_.labels).tolist()
        weights = recursion.read_out(self.knowledge_, self._first_gamma).T[by_label]
        return self._first_gamma, heads.Linear(weights)

    def _mapped(self, x: Tensor) -> Tensor:
        return x.to(self.knowledge_.G)


def _from_torch(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    value = value.detach().cpu()
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy()


def _labels(y: Any) -> np.ndarray:
    """Integers or strings, from NumPy, torch, pandas or a list."""
    if y is None:
        raise FclkitError("AFCL requires y to be passed, but the target y is None.")
    labels = np.asarray(_from_torch(y))
    if labels.ndim != 1:
        labels = column_or_1d(labels, warn=True)
    if labels.dtype.kind in "OT":
        if all(isinstance(label, str) for label in labels):
            return np.array(labels.tolist(), dtype=str)
        if all(isinstance(label, Integral) for label in labels):
            labels = np.array(labels.tolist())
    if labels.dtype.kind == "u" and labels.max(initial=0) < 2**63:
        return labels.astype(np.int64)  # joined with signed ones, they would become floats
    whole = labels.dtype.kind == "f" and (np.isfinite(labels) & (labels == labels.round())).all()
    if whole or labels.dtype.kind in "biU":
        return labels
    raise FclkitError(
        "Unknown label type: y is continuous, mixes types, or holds NaN, infinity or None. "
        "Labels must be all 64-bit integers or all strings."
    )
