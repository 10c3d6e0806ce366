"""What it means to train one VAE: the student, its random draws, and the plain loop."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from fclkit.fedae.vae import VAE, consensus

PADDING = -1
NOISE_STEPS = 16  # latent noise is drawn for this many steps at a time


@dataclass(frozen=True)
class Hyperparameters:
    epochs: int
    batch_size: int = 32
    lr: float = 1e-3
    weight_decay: float = 1e-3
    distillation: float = 0.05


@dataclass(frozen=True)
class Student:
    """A VAE, and what it learns from in one round: its rows, and perhaps teachers."""

    vae: VAE
    x: Tensor  # (rows, width), within [0, 1]
    teachers: tuple[VAE, ...] = ()
    seed: int = 0
    name: str = "a VAE"  # in an error message


class Draws:
    """A student's batches and noise. They depend on its seed, and not on what trains beside it."""

    def __init__(self, student: Student, hyper: Hyperparameters) -> None:
        self._generator = torch.Generator(student.x.device).manual_seed(student.seed)
        self._noise_size = (NOISE_STEPS, student.vae.shape.latent, hyper.batch_size)
        count = len(student.x)
        shuffles = [
            torch.randperm(count, generator=self._generator, device=student.x.device)
            for _ in range(hyper.epochs)
        ]
        # (steps, batch size): an epoch's last batch is kept, and padded.
        self.batches = torch.nn.functional.pad(
            torch.stack(shuffles), (0, -count % hyper.batch_size), value=PADDING
        ).view(-1, hyper.batch_size)

    def noise(self) -> Tensor:
        """(NOISE_STEPS, latent, batch size), for the next steps."""
        return torch.randn(self._noise_size, generator=self._generator, device=self.batches.device)


def batches(student: Student, hyper: Hyperparameters) -> Iterator[tuple[Tensor, Tensor]]:
    """Each step's rows (batch, width), and the noise of their latents (batch, latent)."""
    draws = Draws(student, hyper)
    for steps in draws.batches.split(NOISE_STEPS):
        for batch, noise in zip(steps, draws.noise(), strict=False):
            x = student.x[batch[batch != PADDING]]
            yield x, noise.T[: len(x)]


def train_one(student: Student, hyper: Hyperparameters) -> VAE:
    """The definition, with autograd and torch's Adam. `stacked.train` must agree with it."""
    vae = VAE(student.vae.shape, student.vae.weights.clone().requires_grad_())
    optimiser = torch.optim.Adam([vae.weights], lr=hyper.lr, weight_decay=hyper.weight_decay)
    for x, noise in batches(student, hyper):
        teacher = consensus(student.teachers, x) if student.teachers else None
        loss = vae.loss(x, noise, teacher, hyper.distillation).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return VAE(vae.shape, vae.weights.detach())
