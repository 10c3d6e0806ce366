"""The extractor of FedAE's authors: a ResNet-18, trained from scratch on a few images a class."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from fclkit._utils import devices, progress, trees
from fclkit._utils.digests import digest
from fclkit._utils.files import cache_root, locked
from fclkit.baselines.endtoend.augmentation import Augmentation
from fclkit.baselines.endtoend.network import resnet18
from fclkit.baselines.trainer import without_denormals
from fclkit.data.dataset import Dataset
from fclkit.errors import FclkitError

VERSION = 1  # raise it when the features change
PER_CLASS, BATCH, EXTRACTION_BATCH = 30, 32, 64
AUGMENT = Augmentation(brightness=63 / 255)
MEAN, STD = (0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761)  # CIFAR-100's


def extracted(
    pixels: Dataset, epochs: int, device: str = "auto", precision: str = "float32"
) -> Dataset:
    """The features of a dataset of pixels. They are cached, and a stopped training resumes.

    The network learns from training images of every class, which stay among the clients' rows.
    """
    shape = pixels.image_shape
    if shape is None or shape[-1] != shape[-2]:
        raise FclkitError(
            f"The authors' extractor trains on square images, and {pixels.name} has none. Give "
            "images and a size, as in size=32, or use extractor=frozen."
        )
    key = digest([VERSION, torch.__version__, pixels.fingerprint, epochs, precision])
    path = cache_root() / "extractors" / f"{key[:32]}.safetensors"
    checkpoint = path.with_suffix(".checkpoint")
    with locked(path):
        if not (features := trees.load(path)):
            with devices.deterministic():
                features = _features(pixels, epochs, devices.resolve(device), precision, checkpoint)
            trees.save(path, features)
        checkpoint.unlink(missing_ok=True)
    name = f"ResNet-18 from scratch, {epochs} epochs at {shape[-1]} px"
    name += "" if precision == "float32" else f" in {precision}"
    return replace(pixels, train_x=features[0], test_x=features[1], backbone=name, image_shape=None)


def _features(
    pixels: Dataset, epochs: int, device: torch.device, precision: str, checkpoint: Path
) -> list[np.ndarray]:
    side, generator = pixels.image_shape[-1], torch.Generator().manual_seed(0)  # type: ignore[index]
    body = resnet18(False, side, generator)
    for layer in body.modules():
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.ones_(layer.weight)  # timm starts each block's last at zero
    body.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    mean, std = torch.tensor([MEAN, STD], device=device)[..., None, None]

    def forward(x: np.ndarray, rows: Tensor) -> Tensor:
        """As in the authors' code, even a test image is augmented and meets batch statistics."""
        images = torch.from_numpy(x[rows.numpy()]).view(len(rows), -1, side, side).to(device)
        images = (AUGMENT(images, generator) - mean) / std
        with devices.computing_in(precision, device):
            return body(images.contiguous(memory_format=torch.channels_last)).float()

    _train(body, lambda rows: forward(pixels.train_x, rows), pixels, epochs, generator, checkpoint)
    parts = []
    for x in (pixels.train_x, pixels.test_x):
        parts.append(np.empty((len(x), 512), np.float32))
        with torch.no_grad(), progress.bar(len(x), "extractor", "image") as bar:
            for rows in _batches(torch.arange(len(x)), EXTRACTION_BATCH, generator):
                parts[-1][rows.numpy()] = forward(x, rows).cpu().numpy()
                bar.update(len(rows))
    return parts


def _train(
    body: nn.Module,
    forward: Callable[[Tensor], Tensor],
    pixels: Dataset,
    epochs: int,
    generator: torch.Generator,
    checkpoint: Path,
) -> None:
    y = torch.from_numpy(np.searchsorted(pixels.classes, pixels.train_y))
    order = torch.randperm(len(y), generator=generator)
    few = torch.cat([order[y[order] == label][:PER_CLASS] for label in y.unique()])
    head = nn.utils.skip_init(nn.Linear, 512, len(pixels.classes))
    for part in head.parameters():
        nn.init.uniform_(part, -(512**-0.5), 512**-0.5, generator)
    device = next(body.parameters()).device
    network = nn.ModuleList([body, head.to(device)])
    adam = torch.optim.Adam(network.parameters(), lr=1e-3, weight_decay=1e-3, fused=True)
    done = 0
    if saved := trees.load(checkpoint):
        done, weights, moments, draws = saved
        network.load_state_dict(weights)
        adam.load_state_dict(moments)
        for part, state in adam.state.items():  # the fused step needs them laid out like `part`
            for name in ("exp_avg", "exp_avg_sq"):
                state[name] = torch.empty_like(part).copy_(state[name])
        generator.set_state(draws)
    with without_denormals(False), progress.bar(epochs, "extractor", "epoch", done) as bar:
        for epoch in range(done + 1, epochs + 1):
            for rows in _batches(few, BATCH, generator):
                adam.zero_grad()
                nn.functional.cross_entropy(head(forward(rows)), y[rows].to(device)).backward()
                adam.step()
            states = network.state_dict(), adam.state_dict(), generator.get_state()
            trees.save(checkpoint, [epoch, *states])
            bar.update()


def _batches(rows: Tensor, size: int, generator: torch.Generator) -> tuple[Tensor, ...]:
    """Shuffled, and of even sizes, since a short batch would mislead BatchNorm."""
    return rows[torch.randperm(len(rows), generator=generator)].tensor_split(-(-len(rows) // size))
