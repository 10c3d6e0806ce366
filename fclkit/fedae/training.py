"""What it means to train one VAE: the job, its random draws, and the plain loop."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fclkit.fedae.vae import VAE, consensus

PADDING = -1
NOISE_STEPS = 16  # latent noise is drawn for this many steps at a time


@dataclass(frozen=True)
class Recipe:
    epochs: int
    batch_size: int = 32
    lr: float = 1e-3
    weight_decay: float = 1e-3
    distillation: float = 0.05


@dataclass(frozen=True)
class Job:
    """One VAE's training in one round."""

    vae: VAE
    x: Tensor  # (rows, width), within [0, 1]
    teachers: tuple[VAE, ...] = ()
    seed: int = 0
    name: str = "a VAE"  # in an error message


class Draws:
    """A job's batches and noise. They depend on its seed, and not on what trains beside it."""

    def __init__(self, job: Job, recipe: Recipe) -> None:
        self._generator = torch.Generator(job.x.device).manual_seed(job.seed)
        self._noise_size = (NOISE_STEPS, job.vae.shape.latent, recipe.batch_size)
        count = len(job.x)
        shuffles = [
            torch.randperm(count, generator=self._generator, device=job.x.device)
            for _ in range(recipe.epochs)
        ]
        # (steps, batch size): an epoch's last batch is kept, and padded.
        self.batches = torch.nn.functional.pad(
            torch.stack(shuffles), (0, -count % recipe.batch_size), value=PADDING
        ).view(-1, recipe.batch_size)

    def noise(self) -> Tensor:
        """(NOISE_STEPS, latent, batch size), for the next steps."""
        return torch.randn(self._noise_size, generator=self._generator, device=self.batches.device)


def train_one(job: Job, recipe: Recipe) -> VAE:
    """The definition, with autograd and torch's Adam. `stacked.train` must agree with it."""
    vae = VAE(job.vae.shape, job.vae.weights.clone().requires_grad_())
    optimiser = torch.optim.Adam([vae.weights], lr=recipe.lr, weight_decay=recipe.weight_decay)
    draws = Draws(job, recipe)
    for batches in draws.batches.split(NOISE_STEPS):
        for batch, noise in zip(batches, draws.noise(), strict=False):
            x = job.x[batch[batch != PADDING]]
            teacher = consensus(job.teachers, x) if job.teachers else None
            loss = vae.loss(x, noise.T[: len(x)], teacher, recipe.distillation).mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    return VAE(vae.shape, vae.weights.detach())
