"""Chooses a method's settings on held-out training rows of the run's own scenario.

A trial trains as the run will, on most of the clients' rows, and is scored on the rest.
The number of trials bounds the cost, and the clock plays no part, so a choice can be repeated.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import torch

from fclkit._utils import progress
from fclkit.data.splits import drawn
from fclkit.errors import FclkitError
from fclkit.experiment import cache, loop
from fclkit.experiment.trial import Shared, Trial
from fclkit.method import trait
from fclkit.metrics import afcl
from fclkit.metrics.balance import is_uneven

TRIALS = 5
HELD_OUT = (0.2, 0.4)  # the least and the largest share of the rows
ENOUGH = 200  # rows, for which a small dataset gives up the larger share


class Tried(NamedTuple):
    settings: dict[str, Any]
    points: np.ndarray  # each held-out row's share of the score: its weight if right, and else 0

    @property
    def score(self) -> float:
        return round(float(self.points.sum()), 9)  # equal counts must tie, in any order of adding

    def beats(self, other: "Tried") -> bool:
        """Whether it is ahead by more than the standard error of the difference, row by row."""
        return self.score - other.score > np.linalg.norm(self.points - other.points) + 1e-6


def tuned(trial: Trial, shared: Shared, cached: bool) -> tuple[Trial, dict[str, Any] | None]:
    """The trial with the chosen settings, and a record of the search if there was one."""
    usual = 0 if trait(trial.method, "takes") == "images" else TRIALS  # one may take a day
    most = usual if shared.trials is None else shared.trials
    if not trial.candidates or most < 2 or not len(held := _held_out(shared)):
        return trial, None
    probe = _tested_on(trial, held)
    labels = probe.labels["test"]
    counts = np.bincount(labels)
    weights, metric = np.full(len(labels), 100 / len(labels)), "accuracy"
    if is_uneven({"class_rows": counts.tolist()}):
        # Accuracy alone would pass over a rare class, and the balanced one hangs on its few rows.
        weights = (weights + 100 / (counts[labels] * np.count_nonzero(counts))) / 2
        metric = "mean of accuracy and balanced accuracy"

    tried: list[Tried] = []
    settings: dict[str, Any] | None = {name: trial.arguments[name] for name in trial.candidates}
    with progress.bar(most, f"{trial.name}: choosing settings", "trial") as bar:
        while settings and len(tried) < most:
            right = _predictions(probe.changed(settings), cached) == labels
            tried.append(Tried(settings, weights * right))
            settings = _next(tried, trial.candidates)
            bar.update()

    chosen = max(tried, key=lambda each: each.score).settings  # in a tie, the earlier
    varied = [k for k in chosen if any(each.settings[k] is not chosen[k] for each in tried)]
    record = {
        "rows": len(held),
        "metric": metric,
        "trials": [{"settings": each.settings, "score": round(each.score, 2)} for each in tried],
    }
    sources = trial.sources | dict.fromkeys(varied, "tuned")
    return replace(trial.changed(chosen), sources=sources), record


def _next(tried: list[Tried], candidates: Mapping[str, Sequence[Any]]) -> dict[str, Any] | None:
    """The best settings so far with one of them moved, or None if no move is promising."""
    best = max(tried, key=lambda each: each.score)
    for name, values in candidates.items():
        others = [key for key in candidates if key != name]
        line = [t for t in tried if all(t.settings[key] is best.settings[key] for key in others)]
        places = {at: t for at, v in enumerate(values) for t in line if t.settings[name] is v}
        if all(isinstance(value, int | float) for value in values):
            # Halve an untried stretch beside a value that is as good as the best, within noise.
            stretches = [
                (each.score, list(takewhile(lambda place: place not in places, way)))  # noqa: B023
                for at, each in places.items()
                if not best.beats(each)
                for way in (range(at + 1, len(values)), range(at - 1, -1, -1))
            ]
            _, rest = max(stretches, key=lambda pair: (bool(pair[1]), pair[0], len(pair[1])))
            rest = rest[(len(rest) - 1) // 2 :]
        else:
            rest = [at for at in range(len(values)) if at not in places]
        if rest:
            return best.settings | {name: values[rest[0]]}
    return None


def _held_out(shared: Shared) -> np.ndarray:
    """A share of the training rows that clients hold, the same for every method of a run."""
    scenario, data = shared.scenario, shared.scenario.data
    by_task = [np.concatenate(task) for task in scenario.train]
    rows = np.unique(np.concatenate(by_task))
    groups = None if data.train_group is None else data.train_group[rows]
    labels, share = scenario.train_y[rows], float(np.clip(ENOUGH / len(rows), *HELD_OUT))
    # With the seed itself, it would draw the very rows that Si-Blurry sent to other tasks.
    seed = int(np.random.SeedSequence(shared.plan.seed).spawn(1)[0].generate_state(1)[0])
    held = rows[drawn(labels, share, seed, data.train_x[rows], groups, None)[0]]
    for own in by_task:
        if np.isin(own, held).all():  # a task must keep something to train on
            held = np.setdiff1d(held, own)
    return held


def _tested_on(trial: Trial, held: np.ndarray) -> Trial:
    """The trial with those training rows in place of its test part, which is left behind."""
    scenario, data = trial.scenario, trial.scenario.data
    images = data.train_images and [data.train_images[row] for row in held]
    parts = {"test_x": data.train_x[held], "test_y": scenario.train_y[held], "test_images": images}
    scenario = replace(
        scenario,
        data=replace(data, **parts),  # type: ignore[arg-type]
        train=[[rows[~np.isin(rows, held)] for rows in task] for task in scenario.train],
        test=[np.arange(len(held))] * scenario.tasks,
        evaluation=afcl.EVALUATION,  # it asks for no client's own model
    )
    return replace(trial, scenario=scenario)


def _predictions(trial: Trial, cached: bool) -> np.ndarray:
    def predict() -> np.ndarray:
        try:
            return loop.final_predictions(trial)
        except (FclkitError, torch.linalg.LinAlgError, np.linalg.LinAlgError):
            # It diverged. A fault that all settings share is raised by the run itself.
            return np.full(len(trial.labels["test"]), -1)

    if not cached:
        return predict()
    return cache.remembered(trial, trial.scenario.fingerprint, predict)
