"""The one loop that trains any method on any scenario, and keeps its clock and byte counts."""

import copy
import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fclkit._utils import devices, generators, progress, trees
from fclkit.data import lazy
from fclkit.errors import FclkitError
from fclkit.experiment import provenance
from fclkit.experiment.evaluation import evaluate, predict
from fclkit.experiment.trial import Plan, Trial
from fclkit.method import Client, Round, Setup, implements, trait
from fclkit.metrics.base import percent
from fclkit.scenario import Scenario

MANY_IMAGES = 100_000  # passes over an image, which take a CPU about an hour or more


@dataclass
class Log:
    """All that comes back from the loop. Checkpoints and the result cache hold it."""

    environment: dict[str, Any]
    steps: int = 0
    runtime_s: float = 0.0
    bytes_sent: int = 0
    bytes_received: int | None = None  # if the method says what it sends back
    bytes_stored: int | None = None
    tasks: list[dict[str, Any]] = field(default_factory=list)  # accuracies and runtime, after each
    predictions: Tensor = field(default_factory=Tensor)  # the global model's, after the last
    weights: Tensor | None = None  # of a closed-form method
    rounds: list[dict[str, Any]] = field(default_factory=list)  # if `on_round` asks for them


class Hooks(NamedTuple):
    """A user's functions, as `fclkit.run` describes them."""

    on_upload: Callable[[Any, int, Round], Any] | None = None
    on_round: Callable[[dict[str, Any]], Any] | None = None

    def check(self) -> None:
        calls = {"on_upload": ("upload", "client", "round"), "on_round": ("figures",)}
        for name, hook in self._asdict().items():
            try:
                if hook is not None:
                    with suppress(ValueError):  # a compiled function may not tell its arguments
                        inspect.signature(hook).bind(*calls[name])
            except TypeError:
                raise FclkitError(
                    f"{name} must be a function that takes ({', '.join(calls[name])})."
                ) from None

    def report(self, trial: Trial, rounds: list[dict[str, Any]]) -> None:
        if self.on_round:
            with generators.seeded(trial.plan.seed, trial.device):  # its draws change no result
                for figures in rounds:
                    self.on_round(dict(figures))


class Step(NamedTuple):
    task: int
    round: int
    rows: dict[int, np.ndarray]  # by client, for those that take part and have some
    ends_task: bool

    @property
    def size(self) -> int:
        return sum(map(len, self.rows.values()))


def drawn(plan: Plan, clients: int, task: int, index: int) -> list[int]:
    """Who takes part in a round. It depends on no method, so it is the same for all."""
    count = max(1, round(plan.participation * clients))
    generator = np.random.default_rng([plan.seed, task, index])
    return sorted(generator.choice(clients, count, replace=False).tolist())


def schedule(scenario: Scenario, plan: Plan, method: Any) -> Iterator[Step]:
    one_shot = trait(method, "one_shot")
    pool = np.empty(0, dtype=int)
    sent = [pool] * scenario.clients
    for task, holdings in enumerate(scenario.train):
        draws = [drawn(plan, scenario.clients, task, index) for index in range(plan.rounds)]
        if trait(method, "pooled"):
            pool = np.unique(np.concatenate([pool, *holdings]))
            rounds = [{0: pool}] * (1 if one_shot else plan.rounds)
        elif one_shot:
            rounds = [{k: np.setdiff1d(holdings[k], sent[k]) for draw in draws for k in draw}]
            for client, rows in rounds[0].items():
                sent[client] = np.concatenate([sent[client], rows])
        else:
            rounds = [{k: holdings[k] for k in draw} for draw in draws]
        for index, held in enumerate(rounds):
            present = {client: rows for client, rows in held.items() if len(rows)}
            yield Step(task, index, present, index == len(rounds) - 1)


def train(trial: Trial, hooks: Hooks, checkpoint: Path | None = None) -> Log:
    """Train and evaluate to the end, from `checkpoint` if it holds an earlier try."""
    method, setup = trial.method, _setup(trial)
    steps = list(schedule(trial.scenario, trial.plan, method))
    log = Log(provenance.environment(trial.device))
    if not trial.builtin:
        import_module("torch._dynamo")  # or its first torch.optim call takes seconds, on the clock
    _warn_if_long(trial, steps)
    with generators.seeded(trial.plan.seed, trial.device), devices.deterministic():
        method.start(setup)
        if checkpoint and (saved := trees.load(checkpoint)):
            log = _resume(trial, setup, *saved)
            hooks.report(trial, log.rounds)
        with progress.bar(len(steps), trial.name, "round", log.steps) as bar:
            for step in steps[log.steps :]:
                log.steps += 1
                if step.rows:
                    _round(trial, step, log, hooks)
                if hooks.on_round:
                    log.rounds.append(_figures(trial, setup, steps[: log.steps], log))
                    hooks.report(trial, log.rounds[-1:])
                if step.ends_task:
                    _end_task(trial, steps[: log.steps], log)
                if checkpoint and log.steps < len(steps):
                    state = lazy.packed(method.state())
                    states = generators.states(trial.device) | {"own": setup.generator.get_state()}
                    trees.save(checkpoint, [state, states, vars(log)])
                bar.update()
    weights = getattr(method, "coef_", None) if trial.builtin else None
    log.weights = None if weights is None else torch.from_numpy(weights)
    return log


def final_predictions(trial: Trial) -> np.ndarray:
    """Train to the end, and only then ask the global model about the test rows."""
    steps = [step for step in schedule(trial.scenario, trial.plan, trial.method) if step.rows]
    with generators.seeded(trial.plan.seed, trial.device), devices.deterministic():
        trial.method.start(_setup(trial))
        for step in steps:
            _round(trial, step, Log({}), Hooks())
        rows, seen = np.arange(len(trial.labels["test"])), trial.seen(trial.scenario.tasks - 1)
        return predict(trial, rows, [seen], None, has_model=bool(steps))[0].numpy()


def _setup(trial: Trial) -> Setup:
    data = trial.scenario.data
    return Setup(
        classes=len(data.classes),
        width=data.train_x.shape[1],
        clients=1 if trait(trial.method, "pooled") else trial.scenario.clients,
        rounds=trial.plan.rounds,
        epochs=trial.plan.epochs,
        local_models=trial.local_models,
        device=trial.device,
        generator=torch.Generator().manual_seed(trial.plan.seed),
        blocks=data.block_widths if trait(trial.method, "takes") == "blocks" else {},
        columns=data.columns,
    )


def _warn_if_long(trial: Trial, steps: list[Step]) -> None:
    """The bar shows the time left after one round, and on images that alone may take hours."""
    epochs = 1 if trait(trial.method, "one_shot") else trial.plan.epochs
    passes = epochs * sum(step.size for step in steps)
    on_images = trait(trial.method, "takes") == "images"
    if on_images and trial.device.type == "cpu" and passes >= MANY_IMAGES:
        progress.note(
            f"{trial.name} makes {passes:,} passes over an image, which may take a CPU hours or "
            "days. For less, take a slice (classes=10 per_class=50), budget=quick or a GPU."
        )


def _round(trial: Trial, step: Step, log: Log, hooks: Hooks) -> None:
    """Only the client and server steps are on the clock (AFCL, B.2)."""
    method, labels = trial.method, trial.labels["train"]
    clients = [
        Client(client, trial.x("train", rows), torch.from_numpy(labels[rows]).to(trial.device))
        for client, rows in step.rows.items()
    ]
    this_round = Round(step.task, step.round, trial.seen(step.task))
    with _timed(log, trial.device):
        uploads = method.client_step(clients, this_round)
    if not isinstance(uploads, list | tuple) or len(uploads) != len(clients):
        raise FclkitError(
            f"{trial.name}.client_step must return a list with one upload for each client "
            f"that it is given, here {len(clients)}."
        )
    if trait(method, "pooled"):  # pooling means that each row travelled, once
        on_images = trait(method, "takes") == "images"
        row = clients[0].x.subset([0]) if on_images else trial.scenario.data.train_x[0]
        log.bytes_sent = step.size * (_nbytes(row) + 8)
    else:
        if hooks.on_upload:
            uploads = list(uploads)
            for at, client in enumerate(step.rows):
                own = copy.deepcopy(uploads[at])  # the client may still use what it sent
                changed = hooks.on_upload(own, client, this_round)
                uploads[at] = own if changed is None else changed
                if trial.builtin and not isinstance(uploads[at], type(own)):
                    raise FclkitError(
                        f"on_upload was given a {type(own).__name__} and returned a "
                        f"{type(changed).__name__}. Return the whole upload, or edit it in place."
                    )
        log.bytes_sent += sum(map(_nbytes, uploads))
    del clients  # their rows would add to the server's peak
    with _timed(log, trial.device):
        method.server_step(uploads, this_round)
    if implements(method, "sent_back"):
        log.bytes_received = (log.bytes_received or 0) + len(uploads) * _nbytes(method.sent_back())


def _figures(trial: Trial, setup: Setup, so_far: list[Step], log: Log) -> dict[str, Any]:
    """What `on_round` gets. Scoring may draw random numbers, so the generators are put back."""
    step, labels, state = so_far[-1], trial.labels["test"], setup.generator.get_state()
    seen = trial.seen(step.task)
    rows = np.flatnonzero(seen.cpu().numpy()[labels])
    with generators.seeded(trial.plan.seed, trial.device):
        predicted = predict(trial, rows, [seen], None, any(each.rows for each in so_far))
    setup.generator.set_state(state)
    right = predicted[0].numpy() == labels[rows]
    return {
        "method": trial.name,
        "task": step.task,
        "round": step.round,
        "step": log.steps,
        "accuracy": 100 * int(right.sum()) / len(labels),
        "seen_accuracy": percent(right) if len(rows) else None,
        "bytes_sent": log.bytes_sent,
        "bytes_received": log.bytes_received,
        "runtime_s": log.runtime_s,
    }


def _end_task(trial: Trial, so_far: list[Step], log: Log) -> None:
    heard = {client for step in so_far for client in step.rows}
    accuracies, log.predictions = evaluate(trial, so_far[-1].task, heard)
    log.tasks.append(accuracies | {"runtime_s": log.runtime_s})
    state = trial.method.state() if heard and implements(trial.method, "state") else None
    rows_kept = log.bytes_sent if trait(trial.method, "pooled") else 0
    log.bytes_stored = None if state is None else _nbytes(state) + rows_kept


def _nbytes(tree: Any) -> int:
    return trees.nbytes(lazy.weighed(tree))


@contextmanager
def _timed(log: Log, device: torch.device) -> Iterator[None]:
    devices.synchronize(device)
    start = time.perf_counter()
    yield
    devices.synchronize(device)
    log.runtime_s += time.perf_counter() - start


def _resume(trial: Trial, setup: Setup, state: Any, states: dict, log: dict) -> Log:
    if trait(trial.method, "takes") == "images":
        state = lazy.unpacked(state, trial.x("train", np.arange(len(trial.labels["train"]))))
    trial.method.restore(state)
    setup.generator.set_state(states["own"])
    generators.restore(states, trial.device)
    progress.note(f"{trial.name}: resuming after round {log['steps']}.")
    return Log(**log)
