"""Scores to accuracies. Test rows and label masks stay here, out of any method's reach."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fclkit.errors import FclkitError
from fclkit.experiment.trial import Trial
from fclkit.metrics.base import Snapshot, percent

ROWS_AT_ONCE = 4096
NO_CLASS = -1  # what a model predicts when it knows none of the candidates


def evaluate(trial: Trial, task: int, heard: Collection[int]) -> tuple[dict[str, Any], Tensor]:
    """Accuracies after a task, and the global model's predictions.

    Until the server has `heard` from a client there is no model, and a client that it has not
    heard from has no model but the global one.
    """
    scenario, seen = trial.scenario, trial.seen(task)
    train_y, test_y = trial.labels["train"], trial.labels["test"]

    def accuracy(tested: int, client: int, local: bool) -> dict[str, float]:
        rows = scenario.test[tested][client]
        classes = np.concatenate([train_y[scenario.train[tested][client]], test_y[rows]])
        masks = {"task_aware": trial.mask(classes), "all_seen": seen}
        model = client if local and trial.local_models and client in heard else None
        right = (
            predict(trial, rows, list(masks.values()), model, bool(heard)).numpy() == test_y[rows]
        )
        return dict(zip(masks, map(percent, right), strict=True))

    # A row of a class that is not yet seen is wrong whatever it scores, so it waits for the end.
    asked = np.flatnonzero(seen.cpu().numpy()[test_y] | (task == scenario.tasks - 1))
    predicted = torch.full((len(test_y),), NO_CLASS)
    predicted[asked] = predict(trial, asked, [seen], None, bool(heard))[0]
    models = Snapshot(predicted.numpy() == test_y, scenario.test[: task + 1], accuracy)
    return {"pooled": percent(models.right)} | scenario.evaluation.test(models), predicted


def predict(
    trial: Trial, rows: np.ndarray, masks: Sequence[Tensor], client: int | None, has_model: bool
) -> Tensor:
    """(masks, rows): for these test rows, the best class within each mask."""
    predicted = torch.full((len(masks), len(rows)), NO_CLASS)
    for at in range(0, len(rows) if has_model else 0, ROWS_AT_ONCE):
        scores = _scores(trial, rows[at : at + ROWS_AT_ONCE], client)
        for labels, mask in zip(predicted, masks, strict=True):
            top, best = scores.masked_fill(~mask.to(scores.device), -torch.inf).max(dim=1)
            labels[at : at + ROWS_AT_ONCE] = best.masked_fill(top.isneginf(), NO_CLASS).cpu()
    return predicted


def _scores(trial: Trial, rows: np.ndarray, client: int | None) -> Tensor:
    with torch.no_grad():
        scores = trial.method.scores(trial.x("test", rows), client)
    shape = (len(rows), len(trial.scenario.data.classes))
    found = tuple(scores.shape) if hasattr(scores, "shape") else type(scores).__name__
    if found != shape:
        raise FclkitError(
            f"{trial.name}.scores returned {found}. It must return a tensor of shape "
            f"(rows, setup.classes), here {shape}."
        )
    scores = torch.as_tensor(scores)  # where they are, since MPS has no float64
    if scores.isnan().any():
        raise FclkitError(
            f"{trial.name}.scores returned NaN. Check that training has not diverged, and "
            "score a class that the model does not know as minus infinity."
        )
    return scores if scores.is_floating_point() else scores.float()
