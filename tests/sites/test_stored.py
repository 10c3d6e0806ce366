import errno
import json
import os
import struct
import zlib
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from fclkit import AFCL, FclkitError
from fclkit._utils import limits
from fclkit.closed_form.recipe import Recipe
from fclkit.sites import stored
from fclkit.sites.soundness import flaw

# The rows (1, 0) and (1, 2) of "cat", and (0, 1) of "dog".
ARRAYS = {"gram": [[2.0, 2.0], [2.0, 5.0]], "sums": [[2.0, 2.0], [0.0, 1.0]], "counts": [2, 1]}
HEADER = {
    "format": 1,
    "kind": "model",
    "labels": ["cat", "dog"],
    "columns": ["a", "b"],
    "features": {"backbone": "none"},
    "backbone": "none",
    "gamma": 1.0,
    "ledger": [{"id": "0" * 64, "rows": 3, "site": "north", "batch": None}],
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def forge(path, arrays=None, **header):
    """The model above with some parts changed, under a checksum that fits."""
    arrays = {name: np.array(value) for name, value in (ARRAYS | (arrays or {})).items()}
    crc32 = zlib.crc32(b"".join(array.tobytes() for array in arrays.values()))
    text = json.dumps(HEADER | {"crc32": crc32} | header)
    path.write_bytes(safetensors.numpy.save(arrays, {"fclkit": text}))
    return path


def test_format_1_keeps_opening(path):
    # Spelt out byte by byte, so that no change to the writer can change it.
    numbers = struct.pack("<4d4d2q", 2, 2, 2, 5, 2, 2, 0, 1, 2, 1)
    table = {
        "__metadata__": {"fclkit": json.dumps(HEADER | {"crc32": zlib.crc32(numbers)})},
        "gram": {"dtype": "F64", "shape": [2, 2], "data_offsets": [0, 32]},
        "sums": {"dtype": "F64", "shape": [2, 2], "data_offsets": [32, 64]},
        "counts": {"dtype": "I64", "shape": [2], "data_offsets": [64, 80]},
    }
    text = json.dumps(table).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + numbers)

    model = AFCL.load(path)
    np.testing.assert_allclose(model.coef_, np.array([[8, 2], [-2, 3]]) / 14)
    assert model.predict(pd.DataFrame({"a": [1, -1], "b": [0, 1]})).tolist() == ["cat", "dog"]
    assert stored.read(path, stored.Model).ledger[0].site == "north"


@pytest.mark.parametrize(
    "labels",
    [[30, 10, -2], ["7", "10", "8"], ["007", "7", "=猫"], [1.0, 2.0, 2.0], [True, False, True]],
)
def test_a_loaded_model_has_the_classes_and_weights_that_were_saved(path, labels):
    model = AFCL(gamma=0.5).fit(np.eye(3), labels)
    model.save(path)
    loaded = AFCL.load(path)
    assert loaded.classes_.dtype.kind == model.classes_.dtype.kind
    assert loaded.predict(np.eye(3)).tolist() == labels
    assert np.array_equal(loaded.coef_, model.coef_)


@pytest.mark.parametrize("announced", [None, ["a", "b"]])
def test_a_model_without_rows_is_saved_and_goes_on(path, announced):
    AFCL().partial_fit(np.empty((0, 2)), [], classes=announced).save(path)
    model = AFCL.load(path).partial_fit(np.eye(2), ["a", "b"])
    assert model.predict(np.eye(2)).tolist() == ["a", "b"]


def test_the_ledger_outlives_partial_fit_and_fit_cannot_erase_it(path):
    rows = pd.DataFrame({"a": [1.0], "b": [1.0]})
    AFCL.load(forge(path)).partial_fit(rows, ["eel"]).save(path)
    saved = stored.read(path, stored.Model)
    assert (len(saved.ledger), saved.features) == (1, HEADER["features"])
    before = path.read_bytes()
    with pytest.raises(FclkitError, match="holds uploads that this model lacks"):
        AFCL.load(path).fit(rows, ["eel"]).save(path)
    assert path.read_bytes() == before


def test_save_replaces_no_model_of_a_newer_format(path):
    with pytest.raises(FclkitError, match="Upgrade"):
        AFCL().fit(np.eye(2), [0, 1]).save(forge(path, format=4))


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"gram": [[2, 2], [2, np.nan]]}, "NaN"),
        ({"sums": [[np.inf, 2], [0, 1]]}, "NaN or infinity"),
        ({"gram": [[2, 2.001], [2, 5]]}, "not symmetric"),
        ({"gram": [[-2.0, 2], [2, 5]]}, "squares is negative"),
        ({"gram": [[2.0, 4], [4, 5]]}, "semi-definite"),
        ({"gram": [[0.0, 1e300], [1e300, 0]]}, "no data could give"),
        ({"sums": [[2.001, 2], [0, 1]]}, "scatter within classes"),
        ({"sums": [[1e300, 2], [0, 1]]}, "scatter within classes"),
        ({"gram": [[3.0, 2], [2, 5]]}, "than 3 rows can span"),
        ({"counts": [2, -1]}, "negative"),
        ({"counts": [2**62, 2**62]}, "impossibly large"),
        ({"counts": [2, 0]}, "sums without any rows"),
        ({"counts": [0, 0], "sums": np.zeros((2, 2))}, "sums without any rows"),
        ({"counts": [2.0, 1.0]}, "int64"),
        ({"gram": np.float32(ARRAYS["gram"])}, "float64"),
        ({"extra": [1.0]}, "tensors are not"),
        ({"gram": np.eye(3)}, "shapes"),
        ({"sums": [2.0, 2.0]}, "shapes"),
        ({"counts": [2, 1, 1]}, "shapes"),
        ({"gram": np.eye(0), "sums": np.zeros((2, 0))}, "shapes"),
    ],
)
def test_statistics_that_no_data_could_give_are_refused(path, arrays, words):
    with pytest.raises(FclkitError, match=f"model.safetensors.*{words}"):
        AFCL.load(forge(path, arrays))


@pytest.mark.parametrize("unit", [1e-100, 1e-8, 1e8, 1e100])
def test_a_flaw_in_a_small_feature_is_not_hidden_by_a_large_one(path, unit):
    scale = np.array([1, unit])
    gram = np.array(ARRAYS["gram"]) * scale * scale[:, None]
    AFCL.load(forge(path, {"gram": gram, "sums": ARRAYS["sums"] * scale}))
    with pytest.raises(FclkitError, match="scatter"):
        AFCL.load(forge(path, {"gram": gram, "sums": [[2.001, 2], [0, 1]] * scale}))


@settings(max_examples=150)
@given(
    rows=st.sampled_from([1, 2, 3, 9, 40, 5000]),
    width=st.sampled_from([1, 2, 8, 37, 140]),
    classes=st.integers(1, 6),
    kind=st.sampled_from(["normal", "constant", "copies", "sparse", "graded"]),
    offset=st.sampled_from([0, 1, 1e4, 1e9]),
    decades=st.sampled_from([(0, 0), (-10, 10), (-200, 130), (-165, -155)]),
    seed=st.integers(0, 99),
)
def test_honest_data_is_never_refused(rows, width, classes, kind, offset, decades, seed):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(rows, width))
    x = {
        "normal": x,
        "constant": np.full_like(x, 0.1),
        "copies": x[:, [0] * width],
        "sparse": x * (x > 1.5),
        "graded": x * np.logspace(0, -9, rows)[:, None],
    }[kind]
    x = torch.from_numpy((x + offset) * 10 ** generator.uniform(*decades, size=width))
    y, half = generator.integers(classes, size=rows), rows // 2
    total = Recipe().summarise(x[:half], y[:half]) + Recipe().summarise(x[half:], y[half:])
    assert flaw(total, Recipe()) is None


@pytest.mark.parametrize(
    "header",
    [
        {"labels": ["cat", "cat"]},
        {"labels": ["dog", "cat"]},
        {"labels": [7, "7"]},
        {"labels": ["cat"]},
        {"labels": [1, 2**63]},
        {"labels": [0.5, 1.0]},
        {"labels": ["a", "a\0"]},
        {"labels": ["a", "b" * 1001]},
        {"columns": ["a", "a"]},
        {"columns": ["a"]},
        {"gamma": -1},
        {"gamma": float("nan")},
        {"gamma": 10**400},
        {"ledger": HEADER["ledger"] * 2},
        {"ledger": [{"id": "0"}]},
        {"recipe": {"method": "other", "blocks": {}, "grid": None}},
        {"recipe": {"method": "afcl", "blocks": {}, "grid": 0}},
        {"unnamed_rows": -1},
    ],
    ids=lambda header: str(header)[:30],
)
def test_a_wrong_header_field_is_named(path, header):
    with pytest.raises(FclkitError, match=f"its {next(iter(header))} "):
        AFCL.load(forge(path, **header))


@pytest.mark.parametrize("field", [*HEADER, "crc32", "recipe", "peaks", "nameless"])
def test_a_header_field_of_the_wrong_type_is_refused(path, field):
    for value in ([[1], {}], {"a": [1]}, [None, None], -1.5):
        with pytest.raises(FclkitError, match="not a sound"):
            AFCL.load(forge(path, **{field: value}))


@pytest.mark.parametrize(
    ("squares", "grid", "words"),
    [
        ([[2.0, 2, 4], [0, 0, 1]], 2, None),
        ([[2.0, 2, 4], [0, 0, 1]], 2**15, None),
        ([[2.0, 2, 4], [0, 0, 1]], 2**15 + 1, "not exact sums on their grid"),
        ([[2.0, 2, 4], [0, 0, 2]], None, "do not add up"),
        ([[2.0, 2, 5], [0, 0, 0]], None, "scatter of a class"),
        ([[2.0, 2, np.nan], [0, 0, 1]], None, "do not add up"),
        ([[2.0, 2], [0, 0]], None, "not those of afcl-plus"),
        (None, None, "not those of afcl-plus"),
    ],
)
def test_the_matrices_of_the_classes_are_checked_too(path, squares, grid, words):
    recipe = {"method": "afcl-plus", "blocks": {}, "grid": grid}
    forge(path, squares and {"squares": squares}, recipe=recipe)
    with pytest.raises(FclkitError, match=words) if words else nullcontext():
        assert AFCL.load(path).method == "afcl-plus"


def test_a_newer_format_asks_for_an_upgrade(path):
    with pytest.raises(FclkitError, match=r"format 4.*Upgrade"):
        AFCL.load(forge(path, {"new": [1.0]}, format=4, kind="new"))


def test_a_file_cut_anywhere_is_refused(path):
    whole = forge(path).read_bytes()
    for size in range(0, len(whole), 7):
        path.write_bytes(whole[:size])
        with pytest.raises(FclkitError, match="cut short"):
            AFCL.load(path)


def test_a_copy_that_ends_in_zeros_is_refused(path):
    AFCL().fit(np.eye(2).repeat(3, axis=0), [0] * 6).save(path)
    path.write_bytes(path.read_bytes()[:-16] + bytes(16))  # sums that some data could give
    with pytest.raises(FclkitError, match="checksum"):
        AFCL.load(path)


def test_foreign_files_are_refused(path):
    with pytest.raises(FclkitError, match="no file"):
        AFCL.load(path)
    torch.save({"weights": torch.ones(2)}, path)
    with pytest.raises(FclkitError, match="no safetensors file"):
        AFCL.load(path)
    for metadata in (None, {"fclkit": "{"}, {"fclkit": "[]"}, {"fclkit": "[" * 100_000}):
        path.write_bytes(safetensors.numpy.save({"weights": np.ones(2)}, metadata))
        with pytest.raises(FclkitError, match="no fclkit header"):
            AFCL.load(path)
    with pytest.raises(FclkitError, match="upload, not an fclkit model"):
        AFCL.load(forge(path, kind="upload"))


@pytest.mark.parametrize("limit", ["MAX_WIDTH", "MAX_CLASSES"])
def test_a_size_past_the_limit_is_refused_before_any_number_is_read(path, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(FclkitError, match=r"past the limit of 1.*GiB"):
        AFCL.load(forge(path, {"gram": np.full((2, 2), np.nan)}))


def test_what_could_not_be_read_is_not_written(path):
    with pytest.raises(FclkitError, match="1000 characters"):
        AFCL().fit(np.eye(2), ["a", "b" * 1001]).save(path)
    assert not path.exists()


def test_a_full_disk_leaves_the_old_file_whole(path, monkeypatch):
    before = forge(path).read_bytes()

    def fill(self, data):
        with self.open("wb") as file:
            file.write(data[:50])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill)
    with pytest.raises(FclkitError, match="No space"):
        AFCL.load(path).save(path)
    assert path.read_bytes() == before
    assert not list(path.parent.glob("*.part"))


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX file modes")
def test_a_private_model_stays_private(path):
    forge(path).chmod(0o600)
    AFCL.load(path).save(path)
    assert path.stat().st_mode & 0o777 == 0o600
