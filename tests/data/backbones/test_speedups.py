import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fclkit.data.backbones import onednn, transformer
from fclkit.data.backbones.network import ClassToken, Network
from fclkit.data.backbones.onednn import Convolution
from fclkit.data.backbones.speedups import MaxPool, fold_batch_norms, use_onednn
from fclkit.data.backbones.winograd import Winograd
from fclkit.errors import FclkitError

needs_onednn = pytest.mark.skipif(not onednn.supports("float32"), reason="needs oneDNN on x86")
IMAGES = np.random.default_rng(0).integers(256, size=(9, 32, 32, 3), dtype=np.uint8)


@needs_onednn
@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 3), st.booleans())
def test_winograd_is_a_convolution(height, width, count, bias):
    torch.manual_seed(0)
    conv, x = nn.Conv2d(5, 7, 3, padding=1, bias=bias), torch.randn(count, 5, height, width)
    torch.testing.assert_close(Winograd(conv)(x), conv(x), atol=1e-5, rtol=0)


@needs_onednn
def test_only_plain_wide_convolutions_use_winograd_and_all_keep_their_output():
    others = [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding": 0}, {"out_channels": 64}]
    plain = {"in_channels": 128, "out_channels": 128, "kernel_size": 3, "padding": 1}
    model = nn.Sequential(*(nn.Conv2d(**plain | change) for change in [{}, *others]))
    x = torch.randn(2, 128, 14, 11)
    expected = model(x)
    use_onednn(model, "float32")
    assert [type(layer) for layer in model] == [Winograd] + [Convolution] * len(others)
    torch.testing.assert_close(model(x), expected, atol=1e-5, rtol=0)


@given(st.integers(1, 7), st.integers(1, 7), st.sampled_from([torch.float32, torch.bfloat16]))
def test_pooling_is_torchs(height, width, dtype):
    x = torch.randn(2, 3, height, width).relu().to(dtype, memory_format=torch.channels_last)
    assert torch.equal(MaxPool()(x), nn.MaxPool2d(3, 2, 1)(x))


def test_folding_removes_batch_norms_and_keeps_the_output(random_model):
    model, x = random_model("resnet18"), torch.randn(2, 3, 32, 32)
    expected = model(x)
    fold_batch_norms(model)
    assert not any(isinstance(module, nn.BatchNorm2d) for module in model.modules())
    torch.testing.assert_close(model(x), expected, atol=1e-4, rtol=1e-4)


def small_transformer(kind, **options):
    library = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8}
    config = getattr(library, f"{kind}Config")(image_size=32, **sizes, **options)
    model = getattr(library, f"{kind}Model")(config)
    model.pooler = None
    for weight in model.parameters():  # large enough for attention and activations to matter
        weight.data += 0.2 * torch.randn_like(weight)
    return ClassToken(transformer.Pretrained(kind, model, [32, 32], [0.5] * 3, [0.5] * 3, {}))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("ViT", {"intermediate_size": 40}),
        ("ViT", {"intermediate_size": 40, "hidden_act": "gelu_new", "qkv_bias": False}),
        ("Dinov2", {}),
        ("Dinov2", {"use_swiglu_ffn": True}),
        ("resnet10t", None),
        ("seresnet18", None),
    ],
)
def test_features_are_the_untouched_models(kind, options, random_model, monkeypatch):
    model = random_model(kind) if options is None else small_transformer(kind, **options).eval()
    mean, std = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
    with torch.no_grad():
        x = (torch.from_numpy(IMAGES) / 255 - mean) / std
        expected = model(x.permute(0, 3, 1, 2)).numpy()

    def distance(precision):
        network = Network(copy.deepcopy(model), kind, "cpu", size=32, precision=precision)
        found = network.extract(list(IMAGES))["pooled"]
        return np.linalg.norm(found - expected) / np.linalg.norm(expected)

    assert distance("float32") < 1e-5 < distance("bfloat16") < 0.03
    has_amx = onednn.has_amx()
    monkeypatch.setattr(onednn, "has_amx", lambda: not has_amx)
    assert distance("bfloat16") < 0.03
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    monkeypatch.setattr(onednn, "KERNELS", None)
    assert distance("float32") < 1e-5


@pytest.mark.parametrize("layer", ["conv1", "layer1.0.conv1", "layer1.0.conv2"])
def test_a_fused_relu_does_not_hide_weights_that_are_not_finite(random_model, layer):
    model = random_model("resnet18")
    model.get_submodule(layer).weight.data[0] = torch.nan
    with pytest.raises(FclkitError, match="not finite"):
        Network(model, "resnet18", "cpu", size=32).extract(list(IMAGES[:1]))
