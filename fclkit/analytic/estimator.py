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

from fclkit import devices, rules
from fclkit.analytic import heads, recursion, stored
from fclkit.analytic.statistics import Tally, join_labels
from fclkit.errors import FclkitError
from fclkit.files import StrPath


class LinearClassifier(ClassifierMixin, BaseEstimator, ABC):
    """What the two solvers share: checked input, all-or-nothing updates, and prediction."""

    classes_: np.ndarray

    def __init__(self, gamma: float = 1.0, device: str = "auto") -> None:
        self.gamma = gamma
        self.device = device

    @abstractmethod
    def _learn(self, x: Tensor, y: np.ndarray) -> None:
        """Take in one client, whose labels are in `classes_`. Change no attribute in place."""

    @abstractmethod
    def _solve(self) -> Tensor:
        """The (classes, features) weights, in the order of `classes_`."""

    def fit(self, X: Any, y: Any) -> Self:
        """Forget everything, learn from these rows as one client, and solve."""
        fresh = clone(self).partial_fit(X, y)
        if not len(getattr(fresh, "classes_", ())):
            raise FclkitError("fit needs at least one row. For an empty client, use partial_fit.")
        _ = fresh.coef_  # a singular system fails here, before this model changes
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
        announced = _labels([] if classes is None else classes)
        trial.classes_ = join_labels(getattr(self, "classes_", labels[:0]), labels, announced)
        rules.check_size(x.shape[1], len(trial.classes_))
        trial._learn(x, labels)
        trial._solution = None
        self.__dict__.update(vars(trial))
        return self

    @property
    def coef_(self) -> np.ndarray:
        """The (classes, features) weights. They are solved when first asked for."""
        check_is_fitted(self)
        solution: tuple[float, np.ndarray] | None = self._solution
        if solution is None or solution[0] != self.gamma:
            solution = self.gamma, self._solve().cpu().numpy()
            self._solution: Any = solution
        return solution[1]

    def decision_function(self, X: Any) -> np.ndarray:
        """Scores by class; for two classes, as in scikit-learn, the second's less the first's."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        best = self._scores(X).argmax(axis=1)
        return self.classes_[best]

    def _scores(self, X: Any) -> np.ndarray:
        weights = torch.tensor(self.coef_, dtype=torch.float64)
        if not len(weights):
            raise FclkitError("Every client so far was empty. Add one with rows, then predict.")
        x = self._features(X, reset=False)
        scores = x.double() @ weights.to(x.device).T
        if not x.isfinite().all():
            raise FclkitError("X holds NaN or infinity. Mend those rows, or leave them out.")
        return scores.cpu().numpy()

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


class AFCL(LinearClassifier):
    """Ridge regression onto one-hot labels, without an intercept, learned client by client.

    The model is the same however the rows are split and ordered (Theorems 1 and 2). It keeps
    FᵀF and the class sums in float64, and solves once, when the weights are needed.

    Parameters
    ----------
    gamma : the ridge penalty γ, counted once however many clients there are.
    device : "auto", "cpu", "cuda", "cuda:N" or "mps". With "mps" the work stays on the CPU.
    """

    tally_: Tally
    provenance_: dict[str, Any]  # of a loaded model: what `save` must hand on to the server

    def _learn(self, x: Tensor, y: np.ndarray) -> None:
        before = getattr(self, "tally_", None) or Tally.empty(x.shape[1], x.device)
        self.tally_ = before.plus(x, y, self.classes_)

    def _solve(self) -> Tensor:
        return heads.ridge(self.tally_.statistics(), rules.GAMMA.check("gamma", self.gamma))

    def save(self, path: StrPath) -> None:
        """Write the statistics as safetensors. The model that `load` gives can go on learning."""
        check_is_fitted(self)
        columns = getattr(self, "feature_names_in_", None)
        model = stored.Model(
            self.tally_.statistics(),
            columns=None if columns is None else columns.tolist(),
            gamma=rules.GAMMA.check("gamma", self.gamma),
            **getattr(self, "provenance_", {}),
        )
        stored.write(path, model)

    @classmethod
    def load(cls, path: StrPath, device: str = "auto") -> Self:
        """Open what `save` or `fclkit server` wrote."""
        saved = stored.read(path, stored.Model)
        model = cls(saved.gamma, device)
        model.tally_ = Tally.resume(saved.statistics.to(devices.for_float64(device)))
        model.classes_, model.n_features_in_ = saved.statistics.labels, len(saved.statistics.gram)
        model.provenance_ = {key: getattr(saved, key) for key in ("features", "backbone", "ledger")}
        model._solution = None
        if saved.columns is not None:
            model.feature_names_in_ = np.array(saved.columns, dtype=object)
        return model


class RecursiveAFCL(LinearClassifier):
    """The same model by the printed recursion. Its γ is fixed by the first client."""

    knowledge_: recursion.Knowledge
    gamma_: float

    def _learn(self, x: Tensor, y: np.ndarray) -> None:
        server = getattr(self, "knowledge_", None)
        if server is None:
            self.gamma_ = rules.GAMMA.check("gamma", self.gamma)
        known = [] if server is None else server.labels
        upload = recursion.train_client(x.double(), y, known, self.gamma_)
        if len(known) + len(upload.new) < len(self.classes_):
            raise FclkitError("The printed protocol registers only classes that a client holds.")
        self.knowledge_ = recursion.aggregate(server, upload)

    def _solve(self) -> Tensor:
        by_label = np.argsort(self.knowledge_.labels).tolist()
        return recursion.read_out(self.knowledge_, self.gamma_).T[by_label]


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
