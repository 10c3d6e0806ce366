"""A frozen model, from images to features."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from timm.models import ResNet, VisionTransformer
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d

from fclkit._utils import devices
from fclkit._utils.digests import sha256
from fclkit.data import feeding
from fclkit.data.backbones import onednn, speedups
from fclkit.data.backbones.preprocessing import preprocessor
from fclkit.data.backbones.transformer import Pretrained, weights_hash
from fclkit.data.images import Item
from fclkit.data.options import Preprocessing
from fclkit.errors import FclkitError

# Name: stage, block, and the side of the grid that its output is averaged to.
BLOCKS = {
    **{f"{stage}{'ab'[block]}": (stage, block, 1) for stage in (2, 3, 4) for block in (0, 1)},
    "3b-2x2": (3, 1, 2),
    "4a-2x2": (4, 0, 2),
}
CPU_BATCH = {"float32": 8, "bfloat16": 16}  # so that the activations stay in the processor's cache
GPU_BATCH = 64


class Tap(NamedTuple):
    """An inner block: the layer that gives it, its width, and how that output becomes rows."""

    layer: nn.Module
    width: int
    pool: Callable[[Tensor], Tensor]


class ClassToken(nn.Module):
    """A ViT or DINOv2 that looks like a timm model. Its features are its last class token."""

    def __init__(self, pretrained: Pretrained) -> None:
        super().__init__()
        self.model = pretrained.model
        config = self.model.config
        self.pretrained_cfg = {
            "architecture": f"{config.model_type}, {config.num_attention_heads} heads, "
            f"{config.hidden_act}, epsilon {config.layer_norm_eps:g}",  # what no weight shows
            "input_size": (3, *pretrained.size),
            "mean": pretrained.mean,
            "std": pretrained.std,
            **pretrained.evaluation,
        }
        # DINOv2 fits its position embeddings to the image unasked.
        self._options = {"interpolate_pos_encoding": True} if config.model_type == "vit" else {}

    def forward(self, x: Tensor) -> Tensor:
        # A copy, as a view would keep all the other tokens in memory.
        return self.model(x, **self._options).last_hidden_state[:, 0].clone()


class Network:
    """Extracts features with `model`, which it changes in place for speed on the first use."""

    def __init__(
        self,
        model: nn.Module,
        name: str,
        device: str = "auto",
        preprocessing: Preprocessing = "antialiased",
        size: int | None = None,
        precision: str = "float32",
    ) -> None:
        self.name = name
        self._model = model.eval().requires_grad_(False)
        self._device = devices.resolve(device)
        config: dict = model.pretrained_cfg  # type: ignore[assignment]
        self.preprocessor = preprocessor(config, preprocessing, size)
        self.description = {
            "backbone": config["architecture"],
            "checkpoint": _weights_hash(model),
            "preprocessing": str(self.preprocessor),
        }
        self._precision = precision
        if precision != "float32":
            self.description["precision"] = precision
        sides = self.preprocessor.sides
        self.side = min(sides)
        if config.get("fixed_input_size") and sides != list(config["input_size"][1:]):
            if not hasattr(model, "set_input_size"):
                raise self._wrong_size()
            model.set_input_size(img_size=tuple(sides))  # type: ignore[operator]

    def _wrong_size(self) -> FclkitError:
        return FclkitError(
            f"{self.name} cannot take images of {self.side} pixels a side. "
            "Give another size, or leave it out."
        )

    @cached_property
    def _inner(self) -> dict[str, Tap]:
        if isinstance(self._model, VisionTransformer | ClassToken):
            return _vit_taps(self._model)
        return _resnet_taps(self._model) if isinstance(self._model, ResNet) else {}

    @property
    def block_widths(self) -> dict[str, int]:
        return {name: tap.width for name, tap in self._inner.items()}

    @cached_property
    def _tuned(self) -> nn.Module:
        model = self._model
        in_onednn = self._device.type == "cpu" and onednn.supports(self._precision)
        if isinstance(model, ResNet):
            speedups.fold_batch_norms(model)
            # oneDNN's ReLU turns NaN into 0, which would hide broken weights from our check.
            if in_onednn and all(weight.isfinite().all() for weight in model.parameters()):
                speedups.use_onednn(model, self._precision)
                speedups.fuse_relus(model)
                speedups.fuse_shortcuts(model)
        elif isinstance(model, ClassToken):
            speedups.fold_layer_scales(model)
            if in_onednn:
                speedups.use_onednn(model, self._precision)
                speedups.fuse_gelus(model)
            if in_onednn and self._precision == "bfloat16":
                speedups.stay_in_bfloat16(model.model)
                if not onednn.has_amx():
                    speedups.use_plain_attention(model.model)
            speedups.finish_class_token_alone(model)
        return model.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def extract(self, items: list[Item], blocks: bool = False) -> dict[str, np.ndarray]:
        """`pooled` features and, if asked for, the `blocks` of the same pass."""
        model = self._tuned
        inner: dict[str, list[Tensor]] = {name: [] for name in self._inner if blocks}

        def keep(name: str, _layer: nn.Module, _input: Any, out: Tensor) -> None:
            inner[name].append(self._inner[name].pool(out.float()))

        hooks = [self._inner[one].layer.register_forward_hook(partial(keep, one)) for one in inner]
        try:
            with torch.inference_mode(), devices.computing_in(self._precision, self._device):
                pooled = [model(x).float() for x in self._inputs(items)]
        finally:
            for hook in hooks:
                hook.remove()
        made = {"pooled": torch.cat(pooled)}
        if inner:
            made["blocks"] = torch.cat([torch.cat(parts) for parts in inner.values()], dim=1)
        if not made["pooled"].isfinite().all():
            raise FclkitError(f"{self.name} gives features that are not finite. Check its weights.")
        return {kind: x.cpu().contiguous().numpy() for kind, x in made.items()}

    def _inputs(self, items: list[Item]) -> Iterator[Tensor]:
        how = self.preprocessor
        step = CPU_BATCH[self._precision] if self._device.type == "cpu" else GPU_BATCH
        mean, std = devices.send(torch.tensor([how.mean, how.std]), self._device)[..., None, None]

        def prepared(x: Tensor) -> Tensor:
            """Resizing and normalising commute, so we normalise where there are fewer pixels."""
            if x.shape[2] * x.shape[3] < math.prod(how.sides):
                return how.resize(x.sub_(mean.to(x.device)).div_(std.to(x.device)))
            return how.resize(x).sub_(mean.to(x.device)).div_(std.to(x.device))

        for x in feeding.batches(items, step, prepared, self._device, how.read):
            yield x.contiguous(memory_format=torch.channels_last)


def _resnet_taps(model: Any) -> dict[str, Tap]:
    """The blocks that `BLOCKS` names, if this model has them all."""
    layers, taps = dict(model.named_modules()), {}
    for name, (stage, block, side) in BLOCKS.items():
        if (layer := layers.get(f"layer{stage}.{block}")) is None:
            return {}
        width = model.feature_info[stage]["num_chs"] * side**2
        taps[name] = Tap(layer, width, partial(_averaged, side=side))
    return taps


def _vit_taps(model: Any) -> dict[str, Tap]:
    """The usual features, and the mean of the patches' tokens two thirds of the way up."""
    if isinstance(model, ClassToken):
        layers = next(one for one in model.modules() if isinstance(one, nn.ModuleList))
        width = last_width = model.model.config.hidden_size
    else:
        layers, width, last_width = model.blocks, model.embed_dim, model.head_hidden_size
    if len(layers) < 2:
        return {}
    first = getattr(model, "num_prefix_tokens", 1)
    patches = Tap(layers[2 * len(layers) // 3 - 1], width, lambda out: out[:, first:].mean(dim=1))
    return {"class": Tap(model, last_width, torch.clone), "patches": patches}


def _averaged(maps: Tensor, side: int) -> Tensor:
    """Adaptive average pooling to a side of 1 or 2, flattened. MPS's own refuses 7 × 7 to 2 × 2."""
    window = [-(-length // side) for length in maps.shape[2:]]
    stride = [max(length // side, 1) for length in maps.shape[2:]]
    return avg_pool2d(maps, window, stride).expand(-1, -1, side, side).flatten(1)


def _weights_hash(model: nn.Module) -> str:
    """A hash of the values, so that the file format of the weights does not matter."""
    if isinstance(model, ClassToken):
        return weights_hash(model)
    # BatchNorm's step counters play no part.
    floats = (pair for pair in sorted(model.state_dict().items()) if pair[1].is_floating_point())
    return sha256(name.encode() + one.float().numpy().tobytes() for name, one in floats).hex()
