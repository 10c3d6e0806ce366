"""How long a method will train, from a short rehearsal of a copy of it."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from fclkit.experiment.loop import Plan, Training, schedule, trait
from fclkit.scenario import Scenario

LONG_RUN = 1_000_000  # rows × epochs, above which a run on features is worth an estimate
LONG_WAIT = 60  # seconds, likewise for images
PROBE_ROWS = (2, 8, 32, 128, 512)  # of images
PROBE_SECONDS = 1.5  # a probe that takes this long is the last


def seconds(scenario: Scenario, plan: Plan, name: str, method: Any) -> float | None:
    """None if the run is short, or cannot be rehearsed."""
    rows = sum(step.size for step in schedule(scenario, plan, method))
    on_images = trait(method, "takes") == "images"
    if not on_images and (trait(method, "one_shot") or rows * plan.epochs < LONG_RUN):
        return None
    try:
        twin = copy.deepcopy(method)
    except (TypeError, RuntimeError):  # a user's object that holds a file, say
        return None
    short = replace(plan, epochs=1 if on_images else max(1, plan.epochs // 15))
    probe = Training(scenario, short, name, twin, rehearsal=True)
    epochs = 1 if trait(method, "one_shot") else plan.epochs / short.epochs
    with probe.started():
        if not on_images:
            return rows * epochs * _whole_rounds(probe)
        total = rows * epochs * _few_images(probe)
        if hasattr(twin, "other_seconds"):
            total += twin.other_seconds(_arrivals(probe))
    return total if total >= LONG_WAIT else None


def _whole_rounds(probe: Training) -> float:
    """Seconds a row."""
    for step in [step for step in probe.steps if step.rows][:2]:
        probe.log["runtime_s"] = 0.0  # the first round warms up, and has no teachers
        probe.take(step)
    return probe.log["runtime_s"] / step.size


def _few_images(probe: Training) -> float:
    """Seconds a row, from ever more rows of one client, as a whole round may take hours."""
    step = next((step for step in probe.steps if step.rows), None)
    if step is None:
        return 0.0
    client, rows = max(step.rows.items(), key=lambda held: len(held[1]))
    for count in PROBE_ROWS:
        probe.log["runtime_s"] = 0.0
        probe.take(step._replace(rows={client: rows[:count]}))
        warm = count > PROBE_ROWS[0]
        if warm and (probe.log["runtime_s"] > PROBE_SECONDS or count >= len(rows)):
            break
    return probe.log["runtime_s"] / len(rows[:count])


def _arrivals(probe: Training) -> int:
    """The classes that each client holds in each task, summed."""
    held = {(step.task, client): rows for step in probe.steps for client, rows in step.rows.items()}
    return sum(len(np.unique(probe.examiner.train_y[rows])) for rows in held.values())
