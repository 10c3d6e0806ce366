"""The one loop that trains any method on any scenario, and keeps its clock and byte counts."""

import random
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from fclkit._utils import devices, progress, trees
from fclkit.data import lazy
from fclkit.data.dataset import Dataset
from fclkit.errors import FclkitError
from fclkit.experiment.evaluation import Examiner
from fclkit.method import Client, Method, Round, Setup
from fclkit.scenario import Scenario

VERSION = 1  # raise it with any change that alters results, so that cached ones lapse


@dataclass(frozen=True)
class Plan:
    rounds: int
    epochs: int
    participation: float
    seed: int
    device: torch.device


class Step(NamedTuple):
    task: int
    round: int
    rows: dict[int, np.ndarray]  # by client, for those that take part and have some
    ends_task: bool

    @property
    def size(self) -> int:
        return sum(map(len, self.rows.values()))


def trait(method: Any, name: str) -> Any:
    """An optional attribute of the protocol, or its default."""
    return getattr(method, name, getattr(Method, name))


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


def _nbytes(tree: Any) -> int:
    return trees.nbytes(lazy.weighed(tree))


def _rows(data: Dataset, method: Any, device: torch.device, part: str, rows: np.ndarray) -> Any:
    """Rows of the training or test part, in the form that the method takes."""
    if trait(method, "takes") != "images":
        return torch.from_numpy(getattr(data, f"{part}_x")[rows]).to(device, trait(method, "dtype"))
    items, size = getattr(data, f"{part}_images"), trait(method, "image_size")
    return lazy.LazyImages(items, torch.tensor(rows), size, device)


class Training:
    """One method on one scenario."""

    def __init__(
        self, scenario: Scenario, plan: Plan, name: str, method: Any, rehearsal: bool = False
    ) -> None:
        self.scenario, self.name, self.method = scenario, name, method
        self.pooled = trait(method, "pooled")
        self.on_images = trait(method, "takes") == "images"
        exact = trait(method, "dtype") == torch.float64
        self.setup = Setup(
            classes=len(scenario.data.classes),
            width=scenario.data.train_x.shape[1],
            clients=1 if self.pooled else scenario.clients,
            rounds=plan.rounds,
            epochs=plan.epochs,
            local_models=scenario.kind == "fedae" and not self.pooled,
            device=devices.for_float64(plan.device) if exact else plan.device,
            generator=torch.Generator().manual_seed(plan.seed),
            blocks=scenario.data.block_widths if trait(method, "takes") == "blocks" else {},
            rehearsal=rehearsal,
        )
        self.steps = list(schedule(scenario, plan, method))
        # Not a bound method: that cycle would keep a dropped model until the next collection.
        self._x = partial(_rows, scenario.data, method, self.setup.device)
        test_x = partial(self._x, "test")
        self.examiner = Examiner(scenario, name, method, self.setup.device, test_x)
        self.log: dict[str, Any] = {"steps": 0, "runtime_s": 0.0, "bytes_sent": 0, "by_task": []}

    def run(self, checkpoint: Path | None = None) -> dict[str, Any]:
        """Train and examine to the end, from `checkpoint` if it holds an earlier try."""
        with self.started():
            if checkpoint:
                self._resume(checkpoint)
            done, total = self.log["steps"], len(self.steps)
            with progress.bar(total, self.name, "round", done) as bar:
                for step in self.steps[done:]:
                    self.take(step)
                    if step.ends_task:
                        self._examine(step)
                    if checkpoint and self.log["steps"] < total:
                        state = self.method.state(), self.setup.generator.get_state(), self.log
                        trees.save(checkpoint, lazy.packed(state))
                    bar.update()
        return self.log

    @contextmanager
    def started(self) -> Iterator[None]:
        """Start the method. The global generators are seeded too, and put back afterwards."""
        device = self.setup.device
        with torch.random.fork_rng([device] if device.type == "cuda" else []), ExitStack() as undo:
            seed = self.setup.generator.initial_seed()
            undo.callback(random.setstate, random.getstate())
            undo.callback(np.random.set_state, np.random.get_state())
            random.seed(seed)
            np.random.seed(seed)
            torch.default_generator.manual_seed(seed)
            if device.type == "cuda":
                with torch.cuda.device(device):
                    torch.cuda.manual_seed(seed)
            self.method.start(self.setup)
            yield

    def take(self, step: Step) -> None:
        """One round. Only the client and server steps are on the clock (AFCL, B.2)."""
        self.log["steps"] += 1
        if not step.rows:
            return
        device = self.setup.device
        clients = [
            Client(
                client,
                self._x("train", rows),
                torch.from_numpy(self.examiner.train_y[rows]).to(device),
            )
            for client, rows in step.rows.items()
        ]
        this_round = Round(step.task, step.round, self.examiner.seen(step.task))
        with self._clock():
            uploads = self.method.client_step(clients, this_round)
        if not isinstance(uploads, list | tuple) or len(uploads) != len(clients):
            raise FclkitError(
                f"{self.name}.client_step must return a list with one upload for each client "
                f"that it is given, here {len(clients)}."
            )
        if self.pooled:  # pooling means that each row travelled, once
            row = clients[0].x.subset([0]) if self.on_images else self.scenario.data.train_x[0]
            self.log["bytes_sent"] = step.size * (_nbytes(row) + 8)
        else:
            self.log["bytes_sent"] += sum(map(_nbytes, uploads))
        del clients  # their rows would add to the server's peak
        with self._clock():
            self.method.server_step(uploads, this_round)

    @contextmanager
    def _clock(self) -> Iterator[None]:
        devices.synchronize(self.setup.device)
        start = time.perf_counter()
        yield
        devices.synchronize(self.setup.device)
        self.log["runtime_s"] += time.perf_counter() - start

    def _examine(self, step: Step) -> None:
        heard = {client for past in self.steps[: self.log["steps"]] for client in past.rows}
        local = heard if self.setup.local_models else ()
        record, self.log["predictions"] = self.examiner.examine(step.task, bool(heard), local)
        self.log["by_task"].append(record | {"runtime_s": self.log["runtime_s"]})
        state = self.method.state() if heard and hasattr(self.method, "state") else None
        rows_kept = self.log["bytes_sent"] if self.pooled else 0
        self.log["bytes_stored"] = None if state is None else _nbytes(state) + rows_kept

    def _resume(self, checkpoint: Path) -> None:
        if saved := trees.load(checkpoint):
            state, generator, self.log = saved
            if self.on_images:
                everything = np.arange(len(self.examiner.train_y))
                state = lazy.unpacked(state, self._x("train", everything))
            self.method.restore(state)
            self.setup.generator.set_state(generator)
            progress.note(f"{self.name}: resuming after round {self.log['steps']}.")
