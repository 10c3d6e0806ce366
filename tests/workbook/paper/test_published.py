import numpy as np
import pytest
from sklearn.linear_model import Ridge

from fclkit import FclkitError
from fclkit.workbook.paper import published


def test_a_row_goes_from_images_through_100_clients_to_the_pooled_model(monkeypatch, digits):
    claim = published.CLAIMS["afl/cifar100"]
    pixels = published.Input("pixels", "antialiased", "as they are")
    monkeypatch.setitem(published.CLAIMS, "afl/digits", claim._replace(input=pixels, settings=()))
    targets = digits.train_y[:, None] == digits.classes
    scores = Ridge(fit_intercept=False).fit(digits.train_x, 1.0 * targets).predict(digits.test_x)
    expected = 100 * (scores.argmax(axis=1) == digits.test_y).mean()
    assert published.measure("afl/digits")["ours"] == pytest.approx(expected)


def test_a_row_can_start_from_a_file_of_features(tmp_path, digits):
    parts = {name: getattr(digits, name) for name in ("train_x", "train_y", "test_x", "test_y")}
    np.savez(file := tmp_path / "mine.npz", **parts)
    means = np.array([digits.train_x[digits.train_y == label].mean(axis=0) for label in range(10)])
    cosines = digits.test_x @ means.T / np.linalg.norm(means, axis=1)
    row = published.measure("cosine-means/cifar100", features=str(file))
    assert row["ours"] == pytest.approx(100 * (cosines.argmax(axis=1) == digits.test_y).mean())
    assert row["features"] == "mine.npz"


def test_the_committed_rows_were_judged_by_todays_claims():
    rows = published.stored()
    assert rows
    for key, row in rows.items():
        assert published.row(key).items() - {("ours", None)} <= {**row, "notes": None}.items()


def test_rows_are_chosen_by_key_or_by_network():
    assert published.chosen(None) == []
    assert len(published.chosen("resnet18")) == 9
    with pytest.raises(FclkitError, match="Did you mean 'afl/cifar100'"):
        published.chosen("afcl/cifar100")
