import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fclkit.data.backbones.speedups import Winograd, fold_batch_norms, use_winograd


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 3), st.booleans())
def test_winograd_is_a_convolution(height, width, count, bias):
    torch.manual_seed(0)
    conv, x = nn.Conv2d(5, 7, 3, padding=1, bias=bias), torch.randn(count, 5, height, width)
    torch.testing.assert_close(Winograd(conv)(x), conv(x), atol=1e-5, rtol=0)


def test_only_plain_wide_convolutions_are_replaced():
    others = [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding": 0}, {"in_channels": 64}]
    plain = {"in_channels": 128, "out_channels": 128, "kernel_size": 3, "padding": 1}
    model = nn.Sequential(*(nn.Conv2d(**plain | change) for change in [{}, *others]))
    use_winograd(model)
    assert [type(layer) for layer in model] == [Winograd] + [nn.Conv2d] * len(others)


def test_folding_removes_batch_norms_and_keeps_the_output(random_model):
    model, x = random_model("resnet18"), torch.randn(2, 3, 32, 32)
    expected = model(x)
    fold_batch_norms(model)
    assert not any(isinstance(module, nn.BatchNorm2d) for module in model.modules())
    torch.testing.assert_close(model(x), expected, atol=1e-4, rtol=1e-4)
