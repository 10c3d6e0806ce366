"""Ways to do one job. In each contest ours comes first."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import Ridge
from torch import Tensor
from torch.nn.functional import interpolate

from fclkit.data.backbones.checkpoints import import_timm
from fclkit.estimator import AFCL, RecursiveAFCL
from fclkit.fedae import stacked
from fclkit.fedae.training import Hyperparameters, Student, train_one
from fclkit.fedae.vae import VAE, Shape
from fclkit.fedae.workers import in_stacks
from fclkit.speed import peers
from fclkit.speed.timing import Contenders

POOLED = "scikit-learn's Ridge"
PLAIN_BATCH = 64
PEER_BATCH = 1  # they are fastest when an image's activations stay in the cache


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
    generator, shape, hyper = (
        torch.Generator().manual_seed(0),
        Shape(width),
        Hyperparameters(epochs),
    )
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
                torch.bmm(weights, given)
                torch.bmm(error, given.mT, out=gradient)
                if index:
                    torch.bmm(weights.mT, error)
        return [None] * len(some)

    return {
        "stacked": lambda: learned(stacked.train(students, hyper)),
        "one by one, with autograd": lambda: learned(
            [train_one(student, hyper) for student in students]
        ),
        "their products alone": lambda: in_stacks(products, students, like=students[0].vae)[0],
    }


def extraction(count: int, device: torch.device) -> Contenders:
    """ResNet-18 features of `count` random 32 × 32 images. Its weights are random too."""
    timm = import_timm()
    from fclkit.data.backbones.network import Network

    images = np.random.default_rng(0).integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = timm.create_model("resnet18", num_classes=0, zero_init_last=False).eval()
    precisions = {"ours": "float32"}
    # Without the processor's own instructions, bfloat16 is many times slower.
    if device.type == "cuda" or getattr(torch.cpu, "_is_avx512_bf16_supported", bool)():
        precisions["ours in bfloat16"] = "bfloat16"
    contenders: dict[str, Callable[[], Any]] = {}
    for name, precision in precisions.items():
        network = Network(copy.deepcopy(model), "resnet18", str(device), precision=precision)
        contenders[name] = partial(lambda own: own.extract(list(images))["pooled"], network)
    config: Any = model.to(device).pretrained_cfg
    mean, std = (torch.tensor(config[key], device=device)[:, None, None] for key in ("mean", "std"))

    def inputs(size: int) -> Iterator[Tensor]:
        for batch in torch.from_numpy(images).split(size):
            pixels = batch.to(device).permute(0, 3, 1, 2).contiguous() / 255
            yield (interpolate(pixels, 224, mode="bilinear") - mean) / std

    @torch.no_grad()
    def plain() -> Tensor:
        return torch.cat([model(x) for x in inputs(PLAIN_BATCH)]).cpu()

    def through(engine: peers.Engine) -> np.ndarray:
        return np.concatenate([engine(x.numpy()) for x in inputs(PEER_BATCH)])

    engines = peers.engines(model, next(inputs(PEER_BATCH))) if device.type == "cpu" else {}
    others = {name: partial(through, engine) for name, engine in engines.items()}
    return contenders | {"a plain eager loop": plain} | others
