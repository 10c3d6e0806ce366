import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.preprocessing import StandardScaler

from fclkit.fedae.scaling import Scale

X = torch.randn(30, 4, generator=torch.Generator().manual_seed(0))


def test_it_is_the_logistic_of_twice_the_pooled_standard_score():
    expected = expit(2 * StandardScaler().fit_transform(X.numpy()))
    assert Scale.pooled(X.split([1, 9, 20])).apply(X).numpy() == pytest.approx(expected, abs=1e-6)


@given(power=st.integers(-30, 30), shift=st.integers(-50, 50))
def test_a_features_unit_and_origin_do_not_matter(power, shift):
    moved = X.clone()
    moved[:, 0] = (X[:, 0] + shift) * 10.0**power
    found, expected = Scale.pooled([moved]).apply(moved), Scale.pooled([X]).apply(X)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_a_constant_feature_takes_the_median_deviation():
    scale = Scale.pooled([torch.tensor([[0.1, -1.0, -2.0, -9.0], [0.1, 1.0, 2.0, 9.0]] * 7)])
    assert scale.deviation.tolist() == [2, 1, 2, 9]


def test_one_row_gives_a_usable_scale():
    assert Scale.pooled([X[:1]]).apply(X[:1]).tolist() == [[0.5] * 4]


def test_invert_undoes_apply():
    scale = Scale.pooled([X])
    torch.testing.assert_close(scale.invert(scale.apply(X)), X, atol=1e-4, rtol=0)
