import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fclkit.sites import masks

WIDE = masks.FixedPoint(8, 2.0**-256)
SIZES = st.floats(1e-60, 1e70)


def integers(words):
    return [int.from_bytes(number.tobytes(), "little", signed=True) for number in words]


def hidden(parts, context=b"round", secrets=None):
    secrets = secrets or [masks.new_secret() for _ in parts]
    keys = [*map(masks.public_key, secrets)]
    return [
        masks.masked(part, own, keys, context) for part, own in zip(parts, secrets, strict=True)
    ]


@given(st.lists(SIZES | SIZES.map(float.__neg__) | st.just(0.0), min_size=1, max_size=5))
def test_numbers_of_any_size_add_as_pythons_integers_do(values):
    parts = [WIDE.encode(np.array([value])) for value in values]
    assert [integers(part)[0] for part in parts] == [int(value * 2**256) for value in values]
    assert [WIDE.decode(part)[0] for part in parts] == values
    assert WIDE.decode(masks.total(parts))[0] == pytest.approx(math.fsum(values), 1e-15, 0)


@pytest.mark.parametrize("numbers", [WIDE, masks.FixedPoint(1, 2.0**-18)])
def test_masks_cancel_in_the_total_and_in_nothing_less(numbers):
    values = np.random.default_rng(0).integers(-99, 99, size=(4, masks.CHUNK + 5)) / 8
    parts = hidden([numbers.encode(own) for own in values])
    assert (numbers.decode(masks.total(parts)) == values.sum(axis=0)).all()
    for words in (*parts, masks.total(parts[:2]), masks.total(parts[1:])):
        assert stats.chisquare(np.bincount(words.view(np.uint8).ravel())).pvalue > 1e-9
        assert len(np.unique(words)) == words.size  # no stretch of a stream comes twice


def test_another_round_has_other_masks():
    secrets, zeros = [masks.new_secret() for _ in range(3)], [WIDE.encode(np.zeros(9))] * 3
    first, second = (hidden(zeros, context, secrets)[0] for context in (b"one", b"two"))
    assert (first != second).all()
