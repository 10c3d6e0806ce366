"""Rewrites that make a frozen network faster, and change its output by rounding alone."""

from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from fclkit.data.backbones.onednn import Convolution, Dense
from fclkit.data.backbones.transformer import import_transformers
from fclkit.data.backbones.winograd import Winograd


def fold_batch_norms(resnet: nn.Module) -> None:
    """Merge each BatchNorm into the convolution that feeds it."""
    for parent in list(resnet.modules()):
        # A timm ResNet registers the two one after the other.
        for (first, conv), (second, norm) in pairwise(list(parent.named_children())):
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(parent, first, fuse_conv_bn_eval(conv, norm))
                setattr(parent, second, nn.Identity())


def fold_layer_scales(transformer: nn.Module) -> None:
    """Merge each of DINOv2's scales into the dense layer that feeds it."""
    for parent in list(transformer.modules()):
        for name, source in (("layer_scale1", "attention"), ("layer_scale2", "mlp")):
            if hasattr(parent, name):
                scale = getattr(parent, name).lambda1
                *_, dense = (m for m in getattr(parent, source).modules() if type(m) is nn.Linear)
                dense.weight.mul_(scale[:, None])
                dense.bias.mul_(scale)
                setattr(parent, name, nn.Identity())


def stay_in_bfloat16(transformer: Any) -> None:
    """Keep the tokens in bfloat16 between the layers too, until the norm that gives features."""
    transformer.embeddings.register_forward_hook(lambda _layer, _given, out: out.bfloat16())
    transformer.layernorm.register_forward_pre_hook(lambda _, given: given[0][:, :1].float())


def finish_class_token_alone(transformer: nn.Module) -> None:
    """Skip the other tokens in the last three dense layers, which follow the last attention.

    The residual connections broadcast that one row, so the other tokens come out wrong.
    """
    denses = [layer for layer in transformer.modules() if type(layer) in (nn.Linear, Dense)]
    for dense in denses[-3:]:
        dense.register_forward_pre_hook(lambda _, given: given[0][:, :1])


def use_onednn(model: nn.Module, precision: str) -> None:
    """Replace the dense layers and the convolutions, in a model that only calls them."""
    # With AVX2 alone, torch's own dense layers are the faster ones.
    dense_too = precision != "float32" or torch.backends.cpu.get_cpu_capability() == "AVX512"
    for parent in list(model.modules()):
        for name, layer in list(parent.named_children()):
            if type(layer) is nn.Linear and dense_too:
                setattr(parent, name, Dense(*_tensors(layer, precision)))
            elif type(layer) is nn.Conv2d:
                setattr(parent, name, _convolution(layer, precision))


def _convolution(conv: Any, precision: str) -> nn.Module:
    if precision == "float32" and Winograd.suits(conv):  # bfloat16 is too coarse for it
        return Winograd(conv)
    geometry = conv.padding, conv.stride, conv.dilation, conv.groups
    return Convolution(*_tensors(conv, precision), *geometry)


def _tensors(layer: Any, precision: str) -> tuple[Tensor, Tensor | None]:
    dtype, bias = getattr(torch, precision), layer.bias
    return layer.weight.detach().to(dtype), None if bias is None else bias.detach().to(dtype)


def fuse_relus(resnet: Any) -> None:
    """Have the first convolution of the stem and of each block apply the ReLU that follows it."""
    for parent in list(resnet.modules()):
        kinds = [type(getattr(parent, name, None)) for name in ("conv1", "bn1", "act1")]
        if kinds == [Convolution, nn.Identity, nn.ReLU]:
            parent.conv1.activation, parent.act1 = "relu", nn.Identity()
            if type(getattr(parent, "maxpool", None)) is nn.MaxPool2d:
                parent.maxpool = MaxPool()


def fuse_shortcuts(resnet: Any) -> None:
    """Have the second convolution of each plain block add the shortcut and apply the ReLU."""
    plain = [Convolution, nn.Identity, nn.Identity, nn.Identity, nn.Identity]
    plain += [Convolution, nn.Identity, nn.ReLU]
    for block in resnet.modules():
        layers = [type(one) for name, one in block.named_children() if name != "downsample"]
        if type(block).__name__ == "BasicBlock" and layers == plain:
            block.conv2.activation, block.forward = "relu", partial(_plain_block, block)


def _plain_block(block: Any, x: Tensor) -> Tensor:
    return block.conv2(block.conv1(x), onto=block.downsample(x) if block.downsample else x)


class MaxPool(nn.Module):
    """A ResNet's `MaxPool2d(3, 2, 1)` after a ReLU, without the indices that torch works out."""

    def forward(self, x: Tensor) -> Tensor:
        # Floats that are not negative sort as their bits do, and bfloat16 has no fast maximum.
        bits = x.view(torch.int16 if x.dtype == torch.bfloat16 else torch.int32)
        for _ in ("rows", "columns"):
            odd, bits = bits[:, :, 1::2], bits[:, :, ::2].clone()
            for even in (bits[:, :, : odd.shape[2]], bits[:, :, 1:]):
                torch.maximum(even, odd[:, :, : even.shape[2]], out=even)
            bits = bits.mT
        return bits.view(x.dtype)


def fuse_gelus(transformer: nn.Module) -> None:
    """Have the first dense layer of each MLP apply the GELU that follows it."""
    for parent in list(transformer.modules()):
        denses = [child for child in parent.children() if type(child) is Dense]
        for name, child in list(parent.named_children()):
            if denses and type(child).__name__ == "GELUActivation":
                denses[0].activation = "gelu"
                setattr(parent, name, nn.Identity())


def use_plain_attention(transformer: Any) -> None:
    """In bfloat16 without AMX, torch's fused attention takes twice as long as oneDNN's products."""
    import_transformers().AttentionInterface.register("fclkit", _attention)
    transformer.config._attn_implementation = "fclkit"


def _attention(
    _layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, _mask: None, **how: Any
) -> tuple[Tensor, None]:
    """An image at a time, so that its scores stay in the processor's cache."""
    out = torch.empty_like(query)  # (images, heads, tokens, width)
    for q, k, v, image in zip(query, key, value, out, strict=True):
        scores = q.contiguous().mul_(how["scaling"]) @ k.contiguous().mT
        image.copy_(scores.softmax(-1) @ v.contiguous())
    return out.transpose(1, 2), None
