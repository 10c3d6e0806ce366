"""An image network behind the interface of the baselines' own: one flat vector, cut into layers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from fclkit._utils import devices
from fclkit.baselines.endtoend.augmentation import Augmentation
from fclkit.baselines.network import Classifier, Layers
from fclkit.baselines.trainer import Trainer
from fclkit.data.backbones import checkpoints as backbones
from fclkit.data.lazy import LazyImages, Rows

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's
PIXELS_AT_ONCE = 1 << 18  # when scoring: 256 images of 32 × 32, or 5 of 224 × 224


def resnet18(pretrained: bool, image_size: int, generator: torch.Generator) -> nn.Module:
    """Without its head. From scratch, small images get the stem that the authors use on CIFAR."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(torch.randint(2**62, (), generator=generator)))
        if pretrained:
            offline = "copy a Hugging Face cache that has them, or use model=resnet18-scratch"
            return backbones._from_hub(backbones.RESNET18, offline)
        body = backbones.import_timm().create_model("resnet18", num_classes=0)
        if image_size <= 64:
            body.conv1, body.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
        return body


class ImageClassifier(Classifier):
    """The layers are the head's two, the body's parameters, and BatchNorm's statistics.

    The statistics are thus sent, averaged and stored with the weights. Only Adam leaves them out.
    """

    stack = 1
    small = False

    def __init__(
        self,
        body: nn.Module,
        classes: int,
        generator: torch.Generator,
        augmentation: Augmentation | None = None,
        turns: int = 1,
    ) -> None:
        self.body, self.generator = body, generator
        self.augmentation, self.turns = augmentation, turns
        parameters = {name: tensor.detach() for name, tensor in body.named_parameters()}
        statistics = {name: t for name, t in body.named_buffers() if t.is_floating_point()}
        self.parts = parameters | statistics
        shapes = [tuple(part.shape) for part in self.parts.values()]
        super().__init__(body.num_features, turns * classes, shapes)  # type: ignore[arg-type]
        self.trained = 2 + len(parameters)

    def initial(self, generator: torch.Generator) -> Tensor:
        """The head starts at zero, as a random one would send noise into a pretrained body."""
        return torch.cat([torch.zeros(self.head_size), *map(torch.flatten, self.parts.values())])

    def subset(self, x: LazyImages, rows: Rows) -> LazyImages:
        return x.subset(rows)

    def batch(self, x: LazyImages, rows: Tensor) -> tuple[Tensor, Tensor]:
        """(1, turns · rows, 3, size, size): augmented, and then at each turn, upright first."""
        images = self.augmented(x[rows[0]])
        turned = torch.cat([images.rot90(turn, (2, 3)) for turn in range(self.turns)])
        return turned[None], devices.send(rows, images.device)

    def augmented(self, images: Tensor) -> Tensor:
        changed = self.augmentation(images, self.generator) if self.augmentation else images
        return normalised(changed)

    def features(self, layers: Layers, x: Tensor) -> Tensor:
        """Recorded for `body_gradients`. BatchNorm updates its statistics in `layers`."""
        for layer in layers[2 : self.trained]:
            layer.requires_grad_()
        with torch.enable_grad():
            return self._body(layers, x[0], training=x.shape[1] > 1)[None]  # one has no statistics

    def body_gradients(
        self, layers: Layers, x: Tensor, features: Tensor, errors: Tensor
    ) -> list[Tensor]:
        gradients = torch.autograd.grad(features, layers[2 : self.trained], errors)
        return [gradient.contiguous() for gradient in gradients]

    def evaluate(self, layers: Layers, images: Tensor) -> tuple[Tensor, Tensor]:
        """Features, and the logits of the upright turn, for a batch that is normalised already."""
        features = self._body(layers, images, training=False)
        return features, self.head(layers, features[None])[0, :: self.turns].T

    def _body(self, layers: Layers, images: Tensor, training: bool) -> Tensor:
        self.body.train(training)
        parts = {name: t.squeeze(0) for name, t in zip(self.parts, layers[2:], strict=True)}
        return functional_call(self.body, parts, images, tie_weights=False)

    @torch.no_grad()
    def outputs(self, weights: Tensor, x: LazyImages) -> tuple[Tensor, Tensor]:
        layers, batches = self.layers(weights), x.split(max(1, PIXELS_AT_ONCE // x.size**2))
        features, logits = zip(
            *(self.evaluate(layers, normalised(b)) for b in batches), strict=True
        )
        return torch.cat(features), torch.cat(logits)

    @torch.enable_grad()
    def fisher(self, weights: Tensor, x: LazyImages, seen: Tensor) -> Tensor:
        """Unbiased, from one label drawn for each image: the exact sum costs a pass a class."""
        layers, sums = self.layers(weights), self.layers(torch.zeros_like(weights))
        tracked = [layer.requires_grad_() for layer in layers[: self.trained]]
        for image in x.split(1):
            log_p = self.evaluate(layers, normalised(image))[1][0, seen].log_softmax(0)
            label = int(log_p.detach().exp().cpu().multinomial(1, generator=self.generator))
            gradients = torch.autograd.grad(log_p[label], tracked)
            torch._foreach_addcmul_(list(sums[: self.trained]), gradients, gradients)
        return torch.cat([part.flatten() for part in sums]) / len(x)


def normalised(images: Tensor) -> Tensor:
    scale = torch.tensor([MEAN, STD], dtype=images.dtype)
    mean, std = devices.send(scale, images.device)[..., None, None]
    return (images - mean) / std


@dataclass(frozen=True)
class ImageTrainer(Trainer):
    def batches(self, rows: range, width: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """As many batches, but of even sizes: padding or a short one would mislead BatchNorm."""
        for _ in range(self.epochs):
            order = rows.start + torch.randperm(len(rows), generator=self.generator).numpy()
            for batch in np.array_split(order, math.ceil(len(rows) / width)):
                yield batch, np.full(len(batch), 1 / len(batch), np.float32)
