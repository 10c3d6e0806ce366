"""Ways to do one job. In each contest ours comes first."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import Ridge
from torch import Tensor

from fclkit.estimator import AFCL, RecursiveAFCL
from fclkit.fedae import stacked
from fclkit.fedae.training import Hyperparameters, Student, train_one
from fclkit.fedae.vae import VAE, Shape
from fclkit.fedae.workers import in_stacks
from fclkit.speed.timing import Contenders

POOLED = "scikit-learn's Ridge"


def federated(
    solver: Any, x: np.ndarray, y: np.ndarray, parts: Sequence[np.ndarray], device: torch.device
) -> Callable[[], np.ndarray]:
    clients = [(x[rows], y[rows]) for rows in parts]

    def fit() -> np.ndarray:
        model = solver(gamma=1.0, device=str(device))
        for client in clients:
            model.partial_fit(*client)
        return model.coef_

    return fit


def solvers(
    x: np.ndarray, y: np.ndarray, parts: Sequence[np.ndarray], device: torch.device
) -> Contenders:
    """Ridge weights from the clients in `parts`.

    The pooled contenders are handed float64 rows and one-hot labels ready made. The federated
    ones start from each client's rows as they are, on the CPU.
    """
    pooled = x.astype(np.float64)
    one_hot = (y[:, None] == np.unique(y)).astype(np.float64)
    F = torch.from_numpy(pooled).to(device)

    def product() -> None:
        torch.mm(F.T, F)

    return {
        "fclkit.AFCL": federated(AFCL, x, y, parts, device),
        "the printed recursion": federated(RecursiveAFCL, x, y, parts, device),
        POOLED: lambda: Ridge(1.0, fit_intercept=False).fit(pooled, one_hot).coef_,
        "the bare product": product,
    }


def vaes(count: int, rows: int, width: int, epochs: int, device: torch.device) -> Contenders:
    """`count` of FedAE's VAEs, each trained on random rows of its own, with a teacher."""
    generator = torch.Generator().manual_seed(0)
    shape, hyper = Shape(width), Hyperparameters(epochs)
    students = [
        Student(
            VAE.new(shape, generator, device),
            torch.rand(rows, width, generator=generator).to(device),
            teachers=(VAE.new(shape, generator, device),),
            seed=seed,
        )
        for seed in range(count)
    ]

    def learned(trained: Sequence[VAE]) -> Tensor:
        """Less the starting weights, which all contenders have right."""
        return VAE.stack(trained).weights - VAE.stack([student.vae for student in students]).weights

    def products(some: Sequence[Student]) -> list[None]:
        """A step's eleven products, stacked and spread over the threads as ours are."""
        layers = []
        for outputs, inputs in shape.layers:
            sizes = [(outputs, inputs)] * 2 + [(n, hyper.batch_size) for n in (inputs, outputs)]
            layers.append([torch.ones(len(some), *size, device=device) for size in sizes])
        for _ in range(epochs * -(-rows // hyper.batch_size)):
            for index, (weights, gradient, given, error) in enumerate(layers):
                stacked.product(weights, given)
                stacked.product(error, given.mT, out=gradient)
                if index:
                    stacked.product(weights.mT, error)
        return [None] * len(some)

    return {
        "stacked": lambda: learned(stacked.train(students, hyper)),
        "one by one, with autograd": lambda: learned(
            [train_one(student, hyper) for student in students]
        ),
        "their products alone": lambda: in_stacks(products, students, like=students[0].vae)[0],
    }
