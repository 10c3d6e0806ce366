import pytest
import torch
from torch.testing import assert_close

from fclkit import FclkitError
from fclkit.baselines.fedmgp.training import Optimiser, augmented


def optimiser():
    return Optimiser(4, 0.1, 0.5, torch.Generator().manual_seed(0))


def test_it_is_clipped_adam_whose_decay_spares_what_is_unused():
    start = torch.tensor([1.0, -2.0, 3.0])
    (trained,) = optimiser().fit([start], lambda _, w: (w[:2] - 1.2).square().sum(), 4, 20)
    expected = start[:2].clone().requires_grad_()
    adam = torch.optim.Adam([expected], 0.1, weight_decay=0.5)
    for _ in range(20):
        adam.zero_grad()
        (expected - 1.2).square().sum().backward()
        torch.nn.utils.clip_grad_norm_(expected, 1)
        adam.step()
    assert_close(trained[:2], expected.detach())
    assert (trained[2], start.tolist()) == (3, [1, -2, 3])


def test_divergence_stops_it():
    with pytest.raises(FclkitError, match="diverged"):
        optimiser().fit([torch.zeros(1)], lambda _, w: w.sqrt().sum(), 1, 1)


def test_crops_span_a_twentieth_to_all_of_the_image_and_half_are_mirrored():
    ramp = torch.arange(32.0).expand(32, 32)
    x = torch.stack([ramp, ramp.T, ramp]).expand(400, -1, -1, -1)
    out = augmented(x, torch.Generator().manual_seed(0))
    across, down = out[:, 0, 0, -1] - out[:, 0, 0, 0], out[:, 1, -1, 0] - out[:, 1, 0, 0]
    area = (across.abs() + 1) * (down + 1) / 32**2
    assert out.shape == x.shape
    assert 0.05 <= area.min() < 0.1 < 0.9 < area.max() <= 1
    assert 160 < (across < 0).sum() < 240
