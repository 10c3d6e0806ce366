"""The kernel of `torch.optim.Adam(fused=True)`, whose wrapper costs more than a small step does."""

import torch
from torch import Tensor


def adam_step(
    weights: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    count: Tensor,
    learning_rate: float,
    weight_decay: float,
    epsilon: float = 1e-8,
) -> None:
    """Update the weights and both moments in place. `count` includes this step."""
    torch._fused_adam_(
        weights,
        gradients,
        means,
        squares,
        [],
        [count] * len(weights),
        lr=learning_rate,
        beta1=0.9,
        beta2=0.999,
        weight_decay=weight_decay,
        eps=epsilon,
        amsgrad=False,
        maximize=False,
    )
