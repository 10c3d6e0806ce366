"""AFCL as a scikit-learn classifier, twice: from summed statistics, and as printed."""

import os
from abc import ABC, abstractmethod
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
from torch import Tensor

from fclkit._utils import devices, limits
from fclkit._utils.arrays import plain_array
from fclkit._utils.checks import Gamma, NonNegative, check
from fclkit._utils.files import StrPath
from fclkit._utils.progress import note
from fclkit.afcl import recursion
from fclkit.afcl.sums import Linear, Statistics, join_labels
from fclkit.closed_form import units
from fclkit.closed_form.arrangement import Signature, fingerprint, signature
from fclkit.closed_form.recipe import ROWS_AT_ONCE, Private, Recipe, Solution, named
from fclkit.data.names import require_distinct
from fclkit.errors import FclkitError
from fclkit.sites import stored
from fclkit.sites.model import Model

CPU = torch.device("cpu")
DISTINCT_ROWS = 5  # two clients with fewer rows than this may be equal by chance


class BaseAFCL(ClassifierMixin, BaseEstimator, ABC):
    """What the two forms share: checked input, all-or-nothing updates, and prediction."""

    classes_: np.ndarray
    _solution: Any

    def __init__(self, gamma: float | str = 1.0, device: str = "auto") -> None:
        self.gamma = gamma
        self.device = device

    @abstractmethod
    def _learn(self, x: np.ndarray, y: np.ndarray) -> None:
        """Take in one client, whose labels are in `classes_`. Change no attribute in place."""

    @abstractmethod
    def _solve(self) -> Solution:
        """Its head's classes are in the order of `classes_`."""

    def _mapped(self, x: Tensor) -> Tensor:
        """The features that the head scores."""
        return x.double()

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
        trial = object.__new__(type(self))  # so that a refusal leaves this model as it was
        trial.__dict__.update(vars(self))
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

    def _linear(self) -> Linear:
        gamma, head = self._solved()
        linear = units.as_linear(head)
        if gamma is None or not linear:
            raise AttributeError("Only the method afcl has coef_: no other is linear in X.")
        return linear

    @property
    def gamma_(self) -> float | None:
        """The γ in force, which "auto" chooses anew after every client."""
        return self._solved().gamma

    def _solved(self) -> Solution:
        check_is_fitted(self)
        asked = [
            getattr(self, name, None) for name in ("gamma", "device", "standardise", "balanced")
        ]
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
        x = self._tensor(self._features(X, reset=False))
        if not x.isfinite().all():
            raise FclkitError("X holds NaN or infinity. Mend those rows, or leave them out.")
        scores = [head.scores(self._mapped(rows)) for rows in x.split(ROWS_AT_ONCE)]
        return torch.cat(scores).cpu().numpy()

    def _features(self, X: Any, reset: bool) -> np.ndarray:
        array = plain_array(X, "X") if isinstance(X, np.ma.MaskedArray) else _from_torch(X)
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
        return array

    def _tensor(self, x: np.ndarray) -> Tensor:
        x = np.require(x, requirements=["C", "W"])
        return torch.from_numpy(x).to(devices.for_float64(self.device))

    def _is_plain(self, X: Any) -> bool:
        """Whether scikit-learn's checks, a tenth of a client's time, would pass X as it is."""
        return (
            type(X) is np.ndarray
            and X.dtype in (np.float64, np.float32)
            and X.shape[1:] == (self.n_features_in_,)
            and not hasattr(self, "feature_names_in_")
        )


class AFCL(BaseAFCL):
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
    balanced : bool, default=False
        Whether every class counts the same, whatever its size. It needs no other sums, so it
        can be changed after fitting.

    Examples
    --------
    >>> from fclkit import AFCL
    >>> model = AFCL().partial_fit([[1.0, 0.0]], ["cat"]).partial_fit([[0.0, 1.0]], ["dog"])
    >>> model.predict([[0.9, 0.2]]).tolist()
    ['cat']
    >>> model.coef_.round(2).tolist()
    [[0.5, 0.0], [0.0, 0.5]]
    """

    recipe_: Recipe
    _saved: Model | None  # what `load` last read or `save` last wrote
    _stamps: dict[str, str]  # by path: the state in which this object last saw a file
    _sums: Statistics  # of the new rows since `_saved`, apart from those in `_waiting`
    _given: Statistics | None  # of all rows since `_saved`, repeats included
    _signatures: list[Signature]  # of the new clients since `_saved`
    _waiting: tuple[tuple[np.ndarray, np.ndarray], ...]  # small clients' rows and labels
    _waiting_rows: int

    def __init__(
        self,
        gamma: float | str = 1.0,
        device: str = "auto",
        *,
        method: str = "afcl",
        blocks: dict[str, int] | None = None,
        grid: float | None = None,
        standardise: bool | None = None,
        balanced: bool = False,
    ) -> None:
        super().__init__(gamma, device)
        self.method = method
        self.blocks = blocks
        self.grid = grid
        self.standardise = standardise
        self.balanced = balanced

    def _learn(self, x: np.ndarray, y: np.ndarray) -> None:
        if not hasattr(self, "recipe_"):
            self.recipe_, self._stamps = self._asked_recipe(), {}
            self._start_from(None)
            devices.for_float64(self.device)  # a wrong name is refused now
        recipe = self._same_recipe()
        if isinstance(recipe, Private):
            raise FclkitError(
                "AFCL adds no noise, so it can predict with afcl-private but not learn. Use "
                "`fclkit client --method afcl-private`, or that method in fclkit.run."
            )
        recipe.check_size(self._sums.width, len(self.classes_))
        columns = None if self.standardise is False else self._columns()
        # Each product has a fixed cost, so small clients share one. Rows that could be refused
        # are summed at once, so that their own call is the one that fails.
        is_plain = recipe == Recipe() and not (columns or self._saved)
        if is_plain and len(x) < ROWS_AT_ONCE // 2 and np.vdot(x, x) < 1e30:
            if self._waiting_rows + len(x) > ROWS_AT_ONCE:
                self._sum_waiting()
            if len(x):
                self._waiting = (*self._waiting, (x.copy(), y.copy()))
                self._waiting_rows += len(x)
            return
        client = recipe.summarise(self._tensor(x), y, columns)
        if not self._is_saved(client):
            self._sums = self._sums.to(client.gram.device) + client
        if recipe.grid:
            recipe.require_exact(self.sums_)

    def _is_saved(self, client: Statistics) -> bool:
        """Whether the file has this batch already, as when a script is run twice."""
        if not (self._saved and self._given and client.rows):
            return False
        self._given = self._given + client.to(CPU)
        own, given = (signature(part, self._columns()) for part in (client, self._given))
        if self._saved.has_rows(given):  # so the small clients before this one were repeats too
            self._sums, self._signatures = self._no_rows(), []
        elif not self._saved.has_rows(own):
            if client.rows >= DISTINCT_ROWS:
                self._signatures = [*self._signatures, own]
            return False
        note("The saved model has these rows already, so they are not counted again.")
        return True

    def _no_rows(self) -> Statistics:
        return self.recipe_.summarise(torch.zeros(0, self.n_features_in_), self.classes_[:0])

    def _start_from(self, saved: Model | None) -> None:
        self._sums = self._no_rows()
        self._given = self._sums if saved else None
        self._saved, self._signatures, self._waiting, self._waiting_rows = saved, [], (), 0

    def _sum_waiting(self) -> None:
        # `predict` comes here too, so the state is read and written at once, for threads' sake.
        state = vars(self).copy()
        if state["_waiting"]:
            xs, ys = zip(*state["_waiting"], strict=True)
            F = self._tensor(np.concatenate(xs, dtype=np.float64))
            clients = self.recipe_.summarise(F, np.concatenate(ys))
            total = state["_sums"].to(clients.gram.device) + clients
            self.__dict__.update(_sums=total, _waiting=(), _waiting_rows=0)

    def _asked_recipe(self) -> Recipe:
        return named(self.method, self.blocks, self.grid, hasattr(self, "feature_names_in_"))

    def _same_recipe(self) -> Recipe:
        recipe = self.recipe_
        if (self.method, self.blocks or {}, self.grid) == (recipe.name, recipe.blocks, recipe.grid):
            return recipe
        if (asked := self._asked_recipe()) != recipe:
            raise FclkitError(
                f"The sums so far are of {recipe}, and cannot go on as {asked}. "
                "Set the parameters back, or start again with fit."
            )
        return recipe

    def _unsaved_sums(self) -> Statistics:
        """The sums since the last `load` or `save`, with zeros for the other known classes."""
        check_is_fitted(self)
        self._sum_waiting()
        total = self._sums.over(self.classes_)
        if not (size := self.recipe_.class_size(total.width)):
            return total
        nothing = dict.fromkeys(self.classes_.tolist(), total.gram.new_zeros(size))
        return replace(total, squares=nothing | total.squares)

    @property
    def sums_(self) -> Statistics:
        """FᵀF, the class sums and the counts of all rows so far."""
        own = self._unsaved_sums()
        return self._saved.plus(own.to(CPU)).statistics if self._saved else own

    def _settings(self) -> dict[str, Any]:
        """What the server may change without new sums, checked."""
        standardise = check("standardise", self.standardise, bool | None)
        if standardise is None and self._saved:
            standardise = self._saved.standardise
        elif standardise is None and self._columns():
            standardise = True
        gamma, balanced = check("gamma", self.gamma, Gamma), check("balanced", self.balanced, bool)
        return {"gamma": gamma, "standardise": standardise, "balanced": balanced}

    def _solve(self) -> Solution:
        gamma, standardise, balanced = self._settings().values()
        columns = (self._columns() or ()) if standardise else None
        total = self.sums_.to(devices.for_float64(self.device))
        return self.recipe_.solve(total, gamma, columns, balanced)

    def _mapped(self, x: Tensor) -> Tensor:
        return self.recipe_.features(x)

    @property
    def fingerprint_(self) -> str:
        """The SHA-256 of the sums and labels. With a `grid`, no split or order changes it."""
        return fingerprint(self.sums_, self._columns())

    def _columns(self) -> list[str] | None:
        has_names = hasattr(self, "feature_names_in_") and not self.recipe_.blocks
        return self.feature_names_in_.tolist() if has_names else None

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds no rows, and nothing that needs a card to open."""
        if not hasattr(self, "recipe_"):
            return super().__getstate__()
        self._sum_waiting()
        return super().__getstate__() | {"_sums": self._sums.to(CPU), "_solution": None}

    def save(self, path: StrPath) -> None:
        """Write the model as safetensors. The one that `load` gives can go on learning.

        It refuses to replace a file that has changed since `load`, or that holds sites' uploads
        which this model lacks.
        """
        own, columns = self._unsaved_sums().to(CPU), self._columns()
        if self._saved:
            model = self._saved.plus(own)
        else:
            model = Model(statistics=own, recipe=self.recipe_, columns=columns)
        together = [signature(self._given or self._sums, columns)] if own.rows else []
        signatures = dict.fromkeys([*model.python_signatures, *self._signatures, *together])
        model = model.but(python_signatures=list(signatures), **self._settings())
        place = os.path.realpath(path)
        stamp = stored.replace_model(path, model, self._stamps.get(place))
        self._stamps = self._stamps | {place: stamp}
        self._start_from(model)

    @classmethod
    def load(cls, path: StrPath, device: str = "auto") -> Self:
        """Open what `save` or `fclkit server` wrote.

        The file keeps no rows, so `partial_fit` knows a repeat only by its sums. It skips a whole
        upload, all that one `save` added, or a batch that a loaded model was given before. Any
        other batch counts in full, even if the model has some of its rows already.
        """
        stamp = stored.peek(path).get("stamp", "")  # first, so that no later change is missed
        saved = stored.read(path, Model)
        devices.for_float64(device)  # a wrong name is refused now
        recipe = saved.recipe
        model = cls(saved.gamma, device, method=recipe.name, blocks=dict(recipe.blocks) or None)
        model.set_params(grid=recipe.grid, standardise=saved.standardise, balanced=saved.balanced)
        model.recipe_, model.classes_, model._solution = recipe, saved.statistics.labels, None
        model.n_features_in_ = recipe.given_width(saved.statistics.width)
        if saved.columns is not None:
            model.feature_names_in_ = np.array(saved.columns, dtype=object)
        model._stamps = {os.path.realpath(path): stamp}
        model._start_from(saved)
        return model


class RecursiveAFCL(BaseAFCL):
    """The same model by the printed recursion. Its γ is fixed by the first client."""

    knowledge_: recursion.Knowledge
    _first_gamma: float

    def _learn(self, x: np.ndarray, y: np.ndarray) -> None:
        server = getattr(self, "knowledge_", None)
        if server is None:
            self._first_gamma = check("gamma", self.gamma, NonNegative)
        known = [] if server is None else server.labels
        upload = recursion.train_client(self._tensor(x).double(), y, known, self._first_gamma)
        if len(known) + len(upload.new) < len(self.classes_):
            raise FclkitError("The printed protocol registers only classes that a client holds.")
        self.knowledge_ = recursion.aggregate(server, upload)

    def _solve(self) -> Solution:
        by_label = np.argsort(self.knowledge_.labels).tolist()
        weights = recursion.read_out(self.knowledge_, self._first_gamma).T[by_label]
        return Solution(self._first_gamma, Linear(weights))


def _from_torch(value: Any) -> Any:
    if not isinstance(value, Tensor):
        return value
    value = value.detach().cpu()
    return (value.float() if value.dtype == torch.bfloat16 else value).numpy()


def _labels(y: Any) -> np.ndarray:
    """Integers or strings, from NumPy, torch, pandas or a list."""
    if y is None:
        raise FclkitError("AFCL requires y to be passed, but the target y is None.")
    labels = plain_array(_from_torch(y), "y")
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
