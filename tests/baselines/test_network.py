import pytest
import torch

from fclkit._utils.moments import totals
from fclkit.baselines.network import Classifier, HiddenClassifier, column_scale, standardise


@pytest.mark.parametrize("network", [HiddenClassifier(3, 5, 4), Classifier(3, 4)])
def test_fisher_is_the_expected_squared_gradient_of_each_row(network):
    generator = torch.Generator().manual_seed(0)
    seen = torch.tensor([True, False, True, True])
    weights, x = 3 * network.initial(generator), torch.randn(6, 3, generator=generator)
    expected, w = torch.zeros_like(weights), weights.clone().requires_grad_()
    head, bias, *body = (layer[0] for layer in network.layers(w))
    for row in x:
        features = (body[0] @ row + body[1][0]).tanh() if body else row
        for log_p in (head @ features + bias[:, 0])[seen].log_softmax(0):
            (gradient,) = torch.autograd.grad(log_p, w, retain_graph=True)
            expected += log_p.detach().exp() * gradient**2 / len(x)
    torch.testing.assert_close(network.fisher(weights, x, seen), expected)


def test_columns_lose_their_units():
    x = torch.randn(50, 3, generator=torch.Generator().manual_seed(0))
    other = x * torch.tensor([1e-25, 1.0, 1e25]) + torch.tensor([0.0, 9.0, 0.0])
    parts = [totals(part) for part in other.split([1, 9, 40])]
    z = (x - x.mean(0)) / x.std(0, correction=0)
    expected = z.sign() * (1 + z.abs()).log()
    torch.testing.assert_close(standardise(other, *column_scale(parts)), expected)


@pytest.mark.parametrize(
    ("rows", "spread"),
    [([[0.1, 0], [0.1, 4], [0.1, 0], [0.1, 4]], [2, 2]), ([[3, -5]], [5, 5]), ([[0, 0]], [1, 1])],
)
def test_a_constant_column_borrows_a_spread(rows, spread):
    assert (
        column_scale([totals(torch.tensor([row], dtype=torch.float32)) for row in rows])[1].tolist()
        == spread
    )
