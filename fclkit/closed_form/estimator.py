"""AFCL as a scikit-learn classifier, twice: from summed statistics, and as printed."""

import copy
import os
from abc import ABC, abstractmethod
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
from torch import Tensor

from fclkit._utils import devices, limits
from fclkit._utils.checks import Gamma, NonNegative, check
from fclkit._utils.files import StrPath, locked
from fclkit.afcl import recursion
from fclkit.closed_form import arrangement, heads, stored
from fclkit.closed_form.accumulation import ROWS_AT_ONCE
from fclkit.closed_form.federated import table_of
from fclkit.closed_form.model import Model, Terms
from fclkit.closed_form.recipe import RunningSums, Solution
from fclkit.closed_form.statistics import join_labels
from fclkit.data.names import require_distinct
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
    def _solve(self) -> Solution:
        """Its head's classes are in the order of `classes_`."""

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
        check("gamma", self.gamma, Gamma)
        if isinstance(X, list) and not X:  # an empty list has no width
            if not hasattr(self, "classes_") and not len(y):
                return self
            X = np.empty((0, getattr(self, "n_features_in_", 1)))
        trial = copy.copy(self)  # scikit-learn's checks write to the model before they can fail
        x, labels = trial._features(X, reset=not hasattr(self, "classes_")), _labels(y)
        if len(x) != len(labels):
            raise FclkitError(f"X has {len(x)} rows and y has {len(labels)}. Give one label a row.")
        announced = labels[:0] if classes is None else _labels(classes)
        known = getattr(self, "classes_", labels[:0])
        trial.classes_ = join_labels(known, labels, announced)
        # Whoever gives an array with both spellings at once has them in hand, and means them.
        may_clash = len(known) or hasattr(trial, "feature_names_in_")
        if may_clash and trial.classes_.dtype.kind == "U" and len(trial.classes_) > len(known):
            require_distinct(trial.classes_.tolist(), "y", known=known.tolist())
        limits.check_size(x.shape[1], len(trial.classes_))
        trial._learn(x, labels)
        trial._solution = None
        self.__dict__.update(vars(trial))
        return self

    @property
    def coef_(self) -> np.ndarray:
        """The (classes, features) weights. They are solved when first asked for."""
        return self._linear().weights.cpu().numpy()

    @property
    def intercept_(self) -> np.ndarray:
        """Each class's constant: 0, unless the columns are standardised."""
        biases = self._linear().biases
        return np.zeros(len(self.classes_)) if biases is None else biases.cpu().numpy()

    def _linear(self) -> heads.Linear:
        solution = self._solved()
        if solution.gamma is None or not solution.linear:
            raise AttributeError("Only the method afcl has coef_: no other is linear in X.")
        return solution.linear

    @property
    def gamma_(self) -> float | None:
        """The γ in force, which "auto" chooses anew after every client."""
        return self._solved().gamma

    def _solved(self) -> Solution:
        check_is_fitted(self)
        asked = self.gamma, getattr(self, "standardise", None)
        if self._solution is None or self._solution[0] != asked:
            self._solution = asked, self._solve()
        return self._solution[1]

    def decision_function(self, X: Any) -> np.ndarray:
        """Scores by class; for two classes, as in scikit-learn, the second's less the first's."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict(self, X: Any) -> np.ndarray:
        best = self._scores(X).argmax(axis=1)
        return self.classes_[best]

    def _scores(self, X: Any) -> np.ndarray:
        head = self._solved().head
        if not len(self.classes_):
            raise FclkitError("Every client so far was empty. Add one with rows, then predict.")
        x = self._features(X, reset=False)
        if not x.isfinite().all():
            raise FclkitError("X holds NaN or infinity. Mend those rows, or leave them out.")
        scores = [head.scores(self._mapped(rows)) for rows in x.split(ROWS_AT_ONCE)]
        return torch.cat(scores).cpu().numpy()

    def _features(self, X: Any, reset: bool) -> Tensor:
        array = _from_torch(X)
        is_named = all(isinstance(name, str) for name in getattr(X, "columns", [0]))
        if not (reset or is_named) and hasattr(self, "feature_names_in_") and len(array):
            raise FclkitError(
                "The model knows its columns by name, and those of X have none. If their order "
                "is the same, give pandas.DataFrame(X, columns=model.feature_names_in_)."
            )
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
    """Ridge regression onto one-hot labels, learned client by client.

    The model is the same however the rows are split and ordered (Theorems 1 and 2). It keeps
    FᵀF and the class sums in float64, and solves once, when the weights are needed.

    Parameters
    ----------
    gamma : float or "auto", default=1.0
        The ridge penalty γ, counted once however many clients there are.
    device : str, default="auto"
        "auto", "cpu", "cuda", "cuda:N" or "mps". With "mps" the work stays on the CPU.
    method : str, default="afcl"
        Or "afcl-compact", "afcl-plus" or "afcl-plus-light" for Gaussian classes, which take no γ.
    blocks : dict, optional
        For those three, a dataset's `block_widths` if X is its `train_blocks`.
    grid : float, optional
        A bound on the features' size. They are then rounded so that all sums are exact.
    standardise : bool, optional
        Whether each column is brought to mean 0 and deviation 1, from the sums, and an intercept
        is added. By default that happens if X has column names, so that a table's units do not
        matter. An array gets the paper's model: γI, and no intercept.

    Examples
    --------
    >>> from fclkit import AFCL
    >>> model = AFCL().partial_fit([[1.0, 0.0]], ["cat"]).partial_fit([[0.0, 1.0]], ["dog"])
    >>> model.predict([[0.9, 0.2]]).tolist()
    ['cat']
    >>> model.coef_.round(2).tolist()
    [[0.5, 0.0], [0.0, 0.5]]
    """

    sums_: RunningSums  # of the rows that this object was given
    loaded_: Model  # what `load` read, if it made this object
    _stamps: dict[str, str]  # by path: the state in which this object last saw a file

    def __init__(
        self,
        gamma: float | str = 1.0,
        device: str = "auto",
        *,
        method: str = "afcl",
        blocks: dict[str, int] | None = None,
        grid: float | None = None,
        standardise: bool | None = None,
    ) -> None:
        super().__init__(gamma, device)
        self.method = method
        self.blocks = blocks
        self.grid = grid
        self.standardise = standardise

    def _learn(self, x: Tensor, y: np.ndarray) -> None:
        if not hasattr(self, "sums_"):
            self.terms_ = Terms.checked(self.method, self.blocks, self.grid)
            self.sums_ = RunningSums.empty(self.terms_.build(), x.shape[1], x.device)
        terms = self.terms_
        if (self.method, self.blocks or {}, self.grid) != (terms.method, terms.blocks, terms.grid):
            asked = Terms.checked(self.method, self.blocks, self.grid)
            if asked != terms:
                raise FclkitError(
                    f"The sums so far are of {terms.build()}, and cannot go on as {asked.build()}. "
                    "Set the parameters back, or start again with fit."
                )
        table = table_of(self._columns(), self.standardise)
        self.sums_ = self.sums_.plus(x, y, self.classes_, table)
        if terms.grid and hasattr(self, "loaded_"):
            self._model()  # refuses sums that are no longer exact

    def _model(self) -> Model:
        check_is_fitted(self)
        own, columns = self.sums_.statistics(), self._columns()
        if not hasattr(self, "loaded_"):
            usual = True if columns else None
            model = Model(statistics=own, recipe=self.terms_, columns=columns, standardise=usual)
        elif len(own.labels):
            model = self.loaded_.plus(own.to(torch.device("cpu")))
        else:
            model = self.loaded_
        chosen = check("standardise", self.standardise, bool | None)
        standardise = model.standardise if chosen is None else chosen
        return model.but(gamma=check("gamma", self.gamma, Gamma), standardise=standardise)

    def _solve(self) -> Solution:
        return self._model().solve(self.sums_.accumulator.totals.device)

    def _mapped(self, x: Tensor) -> Tensor:
        return self.sums_.recipe.features(x.to(self.sums_.accumulator.totals.device))

    @property
    def fingerprint_(self) -> str:
        """The SHA-256 of the sums and labels. With a `grid`, no split or order changes it."""
        return arrangement.fingerprint(self._model().statistics, self._columns())

    def _columns(self) -> list[str] | None:
        named = hasattr(self, "feature_names_in_") and not self.terms_.blocks
        return self.feature_names_in_.tolist() if named else None

    def save(self, path: StrPath) -> None:
        """Write the model as safetensors. The one that `load` gives can go on learning.

        It refuses to replace a file that holds rows which this model has not seen, such as
        uploads that a server added after `load`.
        """
        model, own = self._model(), self.sums_.statistics()
        if own.rows:
            model = model.but(taught=[*model.taught, arrangement.signature(own, model.columns)])
        stamps, place = getattr(self, "_stamps", {}), os.path.realpath(path)
        with locked(path):
            there = stored.peek(path)
            held = {entry.id for entry in model.ledger}
            lacks = any(entry["id"] not in held for entry in there.get("ledger", ()))
            if there and (there["stamp"] != stamps[place] if place in stamps else lacks):
                raise FclkitError(
                    f"{path} has changed, or holds uploads that this model lacks, and saving "
                    "would lose that. Load it again and repeat partial_fit, or save elsewhere."
                )
            if there.get("kind") == "upload":
                raise FclkitError(f"{path} is a site's upload, so it stays. Save elsewhere.")
            stored.write(path, model)
            self._stamps = stamps | {place: stored.peek(path)["stamp"]}

    @classmethod
    def load(cls, path: StrPath, device: str = "auto") -> Self:
        """Open what `save` or `fclkit server` wrote."""
        stamp = stored.peek(path).get("stamp", "")  # first, so that no later change is missed
        saved = stored.read(path, Model)
        terms, recipe = saved.terms, saved.recipe
        model = cls(saved.gamma, device, method=terms.method, grid=terms.grid)
        model.blocks, model.standardise = terms.blocks or None, saved.standardise
        model.classes_ = saved.statistics.labels
        model.n_features_in_ = recipe.given_width(saved.statistics.width)
        model.sums_ = RunningSums.empty(recipe, model.n_features_in_, devices.for_float64(device))
        model.loaded_, model.terms_, model._solution = saved, terms, None
        model._stamps = {os.path.realpath(path): stamp}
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
            self._first_gamma = check("gamma", self.gamma, NonNegative)
        known = [] if server is None else server.labels
        upload = recursion.train_client(x.double(), y, known, self._first_gamma)
        if len(known) + len(upload.new) < len(self.classes_):
            raise FclkitError("The printed protocol registers only classes that a client holds.")
        self.knowledge_ = recursion.aggregate(server, upload)

    def _solve(self) -> Solution:
        by_label = np.argsort(self.knowledge_.labels).tolist()
        weights = recursion.read_out(self.knowledge_, self._first_gamma).T[by_label]
        return Solution(self._first_gamma, heads.Linear(weights))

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
