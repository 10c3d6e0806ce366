"""Scores to accuracies. Test rows and label masks stay here, out of any method's reach."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fclkit.data.lazy import LazyImages
from fclkit.errors import FclkitError
from fclkit.metrics import LABEL_SPACES, TABLES
from fclkit.scenario import Scenario

ROWS_AT_ONCE = 4096
NO_CLASS = -1  # what a model predicts when it knows none of the candidates


class Examiner:
    def __init__(
        self,
        scenario: Scenario,
        name: str,
        method: Any,
        device: torch.device,
        test_x: Callable[[np.ndarray], Tensor | LazyImages],
    ) -> None:
        self.scenario, self.name, self.method = scenario, name, method
        self.device, self.test_x = device, test_x
        data = scenario.data
        self.train_y = np.searchsorted(data.classes, data.train_y)
        self.test_y = np.searchsorted(data.classes, data.test_y)

    def seen(self, task: int) -> Tensor:
        """The classes that any client has met up to and including this task."""
        rows = [rows for holdings in self.scenario.train[: task + 1] for rows in holdings]
        return self._mask(self.train_y[np.concatenate(rows)])

    def examine(self, task: int, heard: bool, local: Collection[int]) -> tuple[dict, Tensor]:
        """Accuracies after a task, and the global model's prediction for every test row.

        Until the server has `heard` from a client there is no model, and a client that is not
        in `local` has no model but the global one.
        """
        self.heard, seen = heard, self.seen(task)
        (predicted,) = self._predict(np.arange(len(self.test_y)), [seen], None)
        right = predicted.numpy() == self.test_y
        record: dict[str, Any] = {"pooled": _percent(right)}
        if self.scenario.kind == "afcl":
            record["tasks"] = [_percent(right[rows]) for rows in self.scenario.test[: task + 1]]
            return record, predicted

        record |= {space: {table: [] for table in TABLES} for space in LABEL_SPACES}
        for client in range(self.scenario.clients):
            own = client if client in local else None
            for table, tested, model in zip(TABLES, (task, task, 0), (own, None, own), strict=True):
                rows = self.scenario.test[tested][client]
                trained = self.train_y[self.scenario.train[tested][client]]
                masks = [self._mask(np.concatenate([trained, self.test_y[rows]])), seen]
                for space, labels in zip(
                    LABEL_SPACES, self._predict(rows, masks, model), strict=True
                ):
                    record[space][table].append(_percent(labels.numpy() == self.test_y[rows]))
        return record, predicted

    def _mask(self, labels: np.ndarray) -> Tensor:
        counts = np.bincount(labels, minlength=len(self.scenario.data.classes))
        return torch.from_numpy(counts > 0).to(self.device)

    def _predict(self, rows: np.ndarray, masks: Sequence[Tensor], client: int | None) -> Tensor:
        """(masks, rows): the best class within each mask."""
        predicted = torch.full((len(masks), len(rows)), NO_CLASS)
        for at in range(0, len(rows) if self.heard else 0, ROWS_AT_ONCE):
            scores = self._scores(rows[at : at + ROWS_AT_ONCE], client)
            for labels, mask in zip(predicted, masks, strict=True):
                top, best = scores.masked_fill(~mask, -torch.inf).max(dim=1)
                labels[at : at + ROWS_AT_ONCE] = best.masked_fill(top.isneginf(), NO_CLASS).cpu()
        return predicted

    def _scores(self, rows: np.ndarray, client: int | None) -> Tensor:
        with torch.no_grad():
            scores = self.method.scores(self.test_x(rows), client)
        shape = (len(rows), len(self.scenario.data.classes))
        found = tuple(scores.shape) if hasattr(scores, "shape") else type(scores).__name__
        if found != shape:
            raise FclkitError(
                f"{self.name}.scores returned {found}. It must return a tensor of shape "
                f"(rows, setup.classes), here {shape}."
            )
        scores = torch.as_tensor(scores, device=self.device)
        if scores.isnan().any():
            raise FclkitError(
                f"{self.name}.scores returned NaN. Check that training has not diverged, and "
                "score a class that the model does not know as minus infinity."
            )
        return scores if scores.is_floating_point() else scores.float()


def _percent(right: np.ndarray) -> float:
    return 100 * int(right.sum()) / len(right)
