"""Adam on several clients at once. Each takes the very steps that it would take alone."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fclkit._utils import devices
from fclkit._utils.adam import adam_step
from fclkit._utils.threads import restore_threads
from fclkit.baselines.network import Classifier, Layers
from fclkit.errors import FclkitError

# Called with the layers of the stack's last few clients, and two (clients, batch) tensors: row
# numbers, which run through the whole stack, and each row's share of its batch (0 for padding).
# The row numbers are on the CPU, where images are decoded, so that no step waits for a card.
# It returns the gradient of each client's loss, for each layer that is trained.
Gradient = Callable[[Layers, Tensor, Tensor], list[Tensor]]


@dataclass(frozen=True)
class Penalty:
    """Half the sum of stiffness * (weights - anchor)². Both are (clients, weights)."""

    stiffness: Tensor
    anchor: Tensor


@dataclass(frozen=True)
class Trainer:
    network: Classifier
    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    generator: torch.Generator
    epsilon: float = 1e-8

    def fit(
        self,
        start: Tensor,
        sizes: Sequence[int],
        gradient: Gradient,
        penalty: Penalty | None = None,
        classes: Tensor | None = None,
    ) -> list[Tensor]:
        """Train one copy of `start` for each client, with a fresh optimiser.

        `sizes` counts their rows and must not fall, so that they finish from first to last.
        `classes` is (clients, some): the rows of the head that `gradient` sees and that may move.
        """
        device, n = start.device, self.network.trained
        places: list[Any] = [...] * len(self.network.shapes)  # the part of each layer that is used
        if classes is not None:
            places[:2] = [(torch.arange(len(sizes), device=device)[:, None], classes)] * 2

        def cut(models: Tensor) -> list[Tensor]:
            parts = zip(self.network.layers(models), places, strict=True)
            return [part[at].clone(memory_format=torch.contiguous_format) for part, at in parts]

        models = start.repeat(len(sizes), 1)
        layers = cut(models)
        means, squares = ([torch.zeros_like(layer) for layer in layers[:n]] for _ in range(2))
        stiffness = cut(penalty.stiffness)[:n] if penalty else []
        anchors = cut(penalty.anchor)[:n] if penalty else []
        groups = (layers, means, squares, stiffness, anchors)
        width = min(self.batch_size, sizes[-1])
        streams = [
            self.batches(range(end - size, end), width)
            for size, end in zip(sizes, accumulate(sizes), strict=True)
        ]
        count, live = start.new_zeros(()), 0
        with without_denormals(self.network.small), torch.no_grad():
            for rows, shares in _side_by_side(streams, device):
                if rows.shape[0] != live:
                    live = rows.shape[0]
                    model, mean, square, stiff, anchor = (
                        [tensor[-live:].detach() for tensor in group] for group in groups
                    )
                    weights = model[:n]
                gradients = gradient(model, rows, shares)
                if penalty:
                    torch._foreach_addcmul_(gradients, stiff, torch._foreach_sub(weights, anchor))
                adam_step(
                    weights,
                    gradients,
                    mean,
                    square,
                    count.add_(1),
                    self.learning_rate,
                    self.weight_decay,
                    self.epsilon,
                )
        _check_finite(*layers, *squares)
        for whole, at, layer in zip(self.network.layers(models), places, layers, strict=True):
            whole[at] = layer
        return [weights.clone() for weights in models]  # so that keeping one does not keep all

    def batches(self, rows: range, width: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Shuffled batches and their rows' shares. A short one is padded with its last row."""
        places, shares = _padded(len(rows), width)
        for _ in range(self.epochs):
            order = torch.randperm(len(rows), generator=self.generator).numpy()
            yield from zip(order[places] + rows.start, shares, strict=True)


@lru_cache(256)  # a client has the same number of rows in every round of a task
def _padded(rows: int, width: int) -> tuple[np.ndarray, list[np.ndarray]]:
    places = np.arange(rows + -rows % width).reshape(-1, width)
    real = places < rows
    shares = (real / real.sum(1, keepdims=True)).astype(np.float32)
    return np.minimum(places, rows - 1), list(shares)


def _side_by_side(
    streams: Sequence[Iterator], device: torch.device
) -> Iterator[tuple[Tensor, Tensor]]:
    """Each step's rows and shares, from those streams that have not ended."""
    for done in range(len(streams)):
        # Ends with the first stream, before it has taken a batch from any other.
        for batches in zip(*streams[done:], strict=False):
            rows, shares = (torch.from_numpy(np.array(part)) for part in zip(*batches, strict=True))
            yield rows, devices.send(shares, device)


def _check_finite(*tensors: Tensor) -> None:
    if not torch.stack([tensor.sum() for tensor in tensors]).isfinite().all():
        raise FclkitError(
            "Training diverged: a weight or a gradient is not finite. Lower the method's "
            "learning_rate or the weight of its extra term (mu, strength, prototype_weight)."
        )


@contextmanager
def without_denormals(one_thread: bool) -> Iterator[None]:
    """Round denormal numbers to zero. That switch is a thread's own, so small steps use only one.

    Weights that get no gradient decay into them, and a CPU then takes many times longer.
    """
    threads, flushing = torch.get_num_threads(), sys.float_info.min / 2 == 0
    if narrowed := one_thread and threads > 1:
        torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(flushing)
        if narrowed:
            restore_threads(threads)
