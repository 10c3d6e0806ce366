"""How each task is dealt out to the clients, and what makes those clients awkward."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np
from pydantic import Field

from fclkit import partition as cut
from fclkit._utils.checks import Checked, Clients, Count, NonNegative, Share, check
from fclkit.data.dataset import Dataset
from fclkit.errors import FclkitError
from fclkit.scenario.common import domains_of

if TYPE_CHECKING:
    from fclkit.scenario import Scenario

CLASSES_PER_CLIENT = 2
Holdings = list[list[np.ndarray]]  # [task][client]: rows of data.train_x


class ClientOptions(Checked):
    """`Scenario.class_incremental` says what each of these means."""

    partition: Literal["per-class", "dirichlet", "iid", "classes", "domain"] = "per-class"
    classes_per_client: Count | None = None
    orders: Literal["shared", "own"] = "shared"
    dropout: Annotated[NonNegative, Field(lt=1)] = 0.0
    imbalance: cut.Imbalance = 1.0
    label_noise: Share = 0.0

    @classmethod
    def checked(cls, **given: object) -> Self:
        how = super().checked(**given)
        if how.classes_per_client and how.partition != "classes":
            raise FclkitError(
                f"classes_per_client plays no part in partition={how.partition}. "
                "Add partition=classes, or leave it out."
            )
        return how


def deal(
    data: Dataset,
    by_task: Sequence[np.ndarray],
    clients: int,
    alpha: float,
    how: ClientOptions,
    seed: int,
) -> Holdings:
    """Share each task's rows among the clients, with a fresh draw for each task."""
    if how.partition == "domain":
        return deal_by(domains_of(data, "train"), by_task, "domain")

    def parts(labels: np.ndarray, seed: int) -> list[np.ndarray]:
        match how.partition:
            case "iid":
                return cut.iid(labels, clients, seed)
            case "classes":
                each = how.classes_per_client or CLASSES_PER_CLIENT
                return cut.few_classes(labels, clients, each, seed)
            case "dirichlet":
                return cut.dirichlet(labels, clients, alpha, seed)
        return cut.per_class_dirichlet(labels, clients, alpha, seed)

    seeds = cut.seeded(seed).integers(2**32, size=len(by_task))
    return [
        [rows[part] for part in parts(data.train_y[rows], own_seed)]
        for rows, own_seed in zip(by_task, seeds, strict=True)
    ]


def deal_by(column: np.ndarray, by_task: Sequence[np.ndarray], name: str) -> Holdings:
    """A client for each value of the column, in sorted order."""
    values, owner = np.unique(column, return_inverse=True)
    check(f"The number of values in the {name} column", len(values), Clients)
    return [[rows[owner[rows] == k] for k in range(len(values))] for rows in by_task]


def awkward(scenario: "Scenario", how: ClientOptions, seed: int) -> "Scenario":
    """The scenario with a long tail, wrong labels, missed tasks and own orders, as `how` asks."""
    # Each has its own seed, so that switching one on changes no draw of another.
    tail, noise, missed, orders = np.random.SeedSequence([seed, 1]).generate_state(4).tolist()
    if how.imbalance > 1:
        scenario = _with_long_tail(scenario, how.imbalance, tail)
    if how.label_noise:
        scenario = _with_noise(scenario, how.label_noise, noise)
    if how.dropout:
        scenario = _with_dropout(scenario, how.dropout, missed)
    if how.orders == "own":
        scenario = _in_own_orders(scenario, orders)
    return replace(scenario, parameters={**scenario.parameters, **how.model_dump()})


def _with_long_tail(scenario: "Scenario", imbalance: float, seed: int) -> "Scenario":
    labels = scenario.data.train_y
    held = np.unique(np.concatenate([rows for task in scenario.train for rows in task]))
    is_kept = np.zeros(len(labels), dtype=bool)
    is_kept[held[cut.long_tail(labels[held], imbalance, seed)]] = True
    sizes = np.unique(labels[is_kept], return_counts=True)[1]
    note = (
        f"A long tail keeps {sizes.sum():,} of {len(held):,} training rows: {sizes.max():,} of the "
        f"largest class, and {sizes.min():,} of the smallest."
    )
    train = [[rows[is_kept[rows]] for rows in task] for task in scenario.train]
    return replace(scenario, train=train, notes=(*scenario.notes, note))


def _with_noise(scenario: "Scenario", share: float, seed: int) -> "Scenario":
    """A wrong label stays within its task, or else every class would come in the first."""
    labels, earlier = scenario.train_y.copy(), np.empty(0, dtype=int)
    seeds = cut.seeded(seed).integers(2**32, size=scenario.tasks)
    for task, own_seed in zip(scenario.train, seeds, strict=True):
        rows = np.setdiff1d(np.concatenate(task), earlier)  # a row that recurs is drawn once
        labels[rows] = cut.noisy_labels(labels[rows], share, own_seed)
        earlier = np.concatenate([earlier, rows])
    wrong = np.flatnonzero(labels != scenario.data.train_y)
    relabelled = dict(zip(wrong.tolist(), labels[wrong].tolist(), strict=True))
    note = f"Label noise makes {len(wrong):,} of {len(earlier):,} training labels wrong."
    return replace(scenario, relabelled=relabelled, notes=(*scenario.notes, note))


def _with_dropout(scenario: "Scenario", chance: float, seed: int) -> "Scenario":
    sizes = _sizes(scenario)
    luck = np.where(sizes > 0, cut.seeded(seed).random(sizes.shape), -1)
    stays = luck >= np.minimum(chance, luck.max(axis=1, keepdims=True))  # the luckiest always does
    train = [
        [rows if stays[t, k] else rows[:0] for k, rows in enumerate(task)]
        for t, task in enumerate(scenario.train)
    ]
    note = (
        f"Clients that miss a task lose {sizes[~stays].sum():,} of {sizes.sum():,} training rows."
    )
    return replace(scenario, train=train, notes=(*scenario.notes, note))


def _in_own_orders(scenario: "Scenario", seed: int) -> "Scenario":
    """Step t holds each client's t-th task, and is tested on all the tasks that are met in it."""
    has_rows, everyone = _sizes(scenario) > 0, np.arange(scenario.clients)
    order = cut.seeded(seed).permuted(np.indices(has_rows.shape)[0], axis=0)  # [step, client]
    # A step in which nobody has rows swaps a client's task with the step in which most have.
    for idle in np.flatnonzero(~has_rows[order, everyone].any(axis=1)):
        active = has_rows[order, everyone]
        busy = active.sum(axis=1).argmax()
        client = active[busy].argmax()
        order[[idle, busy], client] = order[[busy, idle], client]
    train = [[scenario.train[task][k] for k, task in enumerate(step)] for step in order]
    met = [np.unique(step[has_rows[step, everyone]]) for step in order]
    test = [np.unique(np.concatenate([scenario.test[task] for task in own])) for own in met]
    note = "Each client meets the tasks in an order of its own."
    return replace(scenario, train=train, test=test, notes=(*scenario.notes, note))


def _sizes(scenario: "Scenario") -> np.ndarray:
    return np.array([[len(rows) for rows in task] for task in scenario.train])
