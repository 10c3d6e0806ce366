import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy
from torch.optim.adam import adam

from fclkit.baselines.network import HiddenClassifier, cross_entropy_errors
from fclkit.baselines.trainer import Penalty, Trainer
from fclkit.errors import FclkitError

NETWORK = HiddenClassifier(5, 7, 3)


def trainer(epochs=3, batch_size=4):
    return Trainer(NETWORK, epochs, batch_size, 0.01, 0.1, torch.Generator().manual_seed(0))


@given(st.integers(1, 20), st.integers(1, 9))
def test_an_epoch_gives_each_row_one_share_of_one_batch(rows, width):
    batches = list(trainer(epochs=1).batches(range(5, 5 + rows), width))
    used = np.concatenate([batch[shares > 0] for batch, shares in batches])
    assert sorted(used.tolist()) == list(range(5, 5 + rows))
    for batch, shares in batches:
        assert shares[shares > 0].tolist() == pytest.approx([1 / len(set(batch))] * len(set(batch)))


def test_epochs_are_shuffled_afresh():
    (first, _), (second, _) = trainer(epochs=2).batches(range(20), 20)
    assert first.tolist() != second.tolist()


@pytest.mark.parametrize("stiff", [0, 2])
def test_stacked_clients_equal_torchs_own_adam_on_each_alone(stiff):
    generator = torch.Generator().manual_seed(1)
    sizes, owner = [1, 6, 7, 13], torch.tensor([0] * 1 + [1] * 6 + [2] * 7 + [3] * 13)
    x, y = torch.randn(27, 5, generator=generator), torch.arange(27) % 3
    start = NETWORK.initial(generator)
    stiffness, anchor = torch.rand(2, 4, len(start), generator=generator)
    taken = [[] for _ in sizes]

    def gradient_at(layers, rows, shares):
        for batch, share in zip(rows, shares, strict=True):
            taken[owner[batch[0]]].append(batch[share > 0])
        features = NETWORK.features(layers, x[rows])
        errors = cross_entropy_errors(NETWORK.head(layers, features), y[rows], shares)
        return NETWORK.gradients(layers, x[rows], features, errors)

    penalty = Penalty(stiff * stiffness, anchor) if stiff else None
    trained = trainer().fit(start, sizes, gradient_at, penalty)

    assert [len(batches) for batches in taken] == [3, 6, 6, 12]
    for k, batches in enumerate(taken):
        w = start.clone().requires_grad_()
        moments = torch.zeros(2, len(w))
        for step, rows in enumerate(batches):
            w2, b2, w1, b1 = w.split([21, 3, 35, 7])
            logits = (x[rows] @ w1.view(7, 5).T + b1).tanh() @ w2.view(3, 7).T + b2
            spring = stiff / 2 * (stiffness[k] * (w - anchor[k]) ** 2).sum()
            (gradient,) = torch.autograd.grad(cross_entropy(logits, y[rows]) + spring, w)
            # The function behind torch.optim.Adam, whose class takes seconds to import.
            adam(
                *([part] for part in (w.detach(), gradient, *moments)),
                [],
                [torch.tensor(float(step))],
                foreach=False,
                amsgrad=False,
                maximize=False,
                beta1=0.9,
                beta2=0.999,
                lr=0.01,
                weight_decay=0.1,
                eps=1e-8,
            )
        torch.testing.assert_close(trained[k], w.detach())


@pytest.mark.parametrize("value", [torch.inf, torch.nan, 1e30])  # at the last, Adam stands still
def test_divergence_is_refused_and_the_process_is_left_as_it_was(value):
    def gradient(layers, *_):
        return [torch.full_like(layer, value) for layer in layers]

    threads = torch.get_num_threads()
    with pytest.raises(FclkitError, match=r"diverged.*learning_rate"):
        trainer().fit(torch.ones(sum(NETWORK.sizes)), [3], gradient)
    assert torch.get_num_threads() == threads
    assert sys.float_info.min / 2 > 0
