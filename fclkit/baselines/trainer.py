"""Adam on several clients at once. Each takes the very steps that it would take alone."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

from fclkit._utils.adam import adam_step
from fclkit._utils.threads import restore_threads
from fclkit.baselines.network import Classifier, Layers
from fclkit.errors import FclkitError

# Called with the layers of the stack's last few clients, and two (clients, batch) tensors: row
# numbers, which run through the whole stack, and each row's share of its batch (0 for padding).
# It returns the sum of those clients' losses.
Loss = Callable[[Layers, Tensor, Tensor], Tensor]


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

    def fit(
        self, start: Tensor, sizes: Sequence[int], loss: Loss, penalty: Penalty | None = None
    ) -> list[Tensor]:
        """Train one copy of `start` for each client, with a fresh optimiser.

        `sizes` counts their rows and must not fall, so that they finish from first to last.
        """
        width = min(self.batch_size, sizes[-1])
        streams = [
            self.batches(range(end - size, end), width, start.device)
            for size, end in zip(sizes, accumulate(sizes), strict=True)
        ]
        layers = self.network.layers(start.expand(len(sizes), -1))
        n = self.network.trained
        means, squares = ([torch.zeros_like(layer) for layer in layers[:n]] for _ in range(2))
        stiffness = self.network.layers(penalty.stiffness) if penalty else []
        anchors = self.network.layers(penalty.anchor) if penalty else []
        count, total = start.new_zeros(()), start.new_zeros(())
        with without_denormals(self.network.small), torch.enable_grad():
            for done in range(len(sizes)):
                live, mean, square, stiff, anchor = (
                    [tensor[done:].detach() for tensor in group[:n]]
                    for group in (layers, means, squares, stiffness, anchors)
                )
                tracked = [layer.detach().requires_grad_() for layer in live]
                model = [*tracked, *(layer[done:] for layer in layers[n:])]
                # Ends with the first stream, before it has taken a batch from any other.
                for batches in zip(*streams[done:], strict=False):
                    value = loss(model, *map(torch.stack, zip(*batches, strict=True)))
                    gradients = [part.contiguous() for part in torch.autograd.grad(value, tracked)]
                    if penalty:
                        drift = torch._foreach_sub(live, anchor)
                        torch._foreach_addcmul_(gradients, stiff, drift)
                    adam_step(
                        live,
                        gradients,
                        mean,
                        square,
                        count.add_(1),
                        self.learning_rate,
                        self.weight_decay,
                    )
                    total += value.detach()
                _check_finite(total, *(tensor[done] for tensor in (*layers, *squares)))
        return [torch.cat([layer[i].flatten() for layer in layers]) for i in range(len(sizes))]

    def batches(
        self, rows: range, width: int, device: torch.device
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Shuffled batches and their rows' shares. A short one is padded with its last row."""
        places = torch.arange(len(rows) + -len(rows) % width).view(-1, width)
        real = places < len(rows)
        shares = (real / real.sum(1, keepdim=True)).to(device, torch.float32).unbind()
        places = places.clamp_max(len(rows) - 1)
        for _ in range(self.epochs):
            order = rows.start + torch.randperm(len(rows), generator=self.generator)
            yield from zip(order[places].to(device).unbind(), shares, strict=True)


def _check_finite(*tensors: Tensor) -> None:
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise FclkitError(
            "Training diverged: a loss or a gradient is not finite. Lower the method's "
            "learning_rate or the weight of its extra term (mu, strength, prototype_weight), and "
            "check the features for extreme values."
        )


@contextmanager
def without_denormals(one_thread: bool) -> Iterator[None]:
    """Round denormal numbers to zero. That switch is a thread's own, so small steps use only one.

    Weights that get no gradient decay into them, and a CPU then takes many times longer.
    """
    threads, flushing = torch.get_num_threads(), sys.float_info.min / 2 == 0
    torch.set_num_threads(1 if one_thread else threads)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(flushing)
        restore_threads(threads)
