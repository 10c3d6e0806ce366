from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate

from fclkit import FclkitError
from fclkit.data import feeding
from fclkit.data.images import decode
from fclkit.data.lazy import LazyImages

CPU = torch.device("cpu")
DRAWS = np.random.default_rng(0)
SHAPES = [(6, 6, 3)] * 3 + [(9, 4, 3), (9, 4), (9, 4), (3, 3, 3)]
ITEMS = [DRAWS.integers(256, size=shape, dtype=np.uint8) for shape in SHAPES]
ITEMS += [DRAWS.random((3, 3, 3)), DRAWS.random((6, 6), dtype=np.float32)]


def lazy(device=CPU, items=ITEMS):
    return LazyImages(items, torch.arange(len(items)), 6, device)


def one_by_one():
    images = (torch.from_numpy(decode(item))[None] for item in ITEMS)
    return torch.cat([interpolate(one, 6, mode="bilinear", antialias=True) for one in images])


@pytest.mark.parametrize("size", [1, 2, 4, 20])
@pytest.mark.parametrize("values", [1, 250, feeding.VALUES_AT_ONCE])
def test_batches_of_mixed_images_are_those_decoded_one_by_one(monkeypatch, size, values):
    monkeypatch.setattr(feeding, "VALUES_AT_ONCE", values)
    for ours, expected in zip(lazy().split(size), one_by_one().split(size), strict=True):
        torch.testing.assert_close(ours, expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("rows", [3, slice(0), [8, 0, 0], torch.tensor([[1, 4], [7, 2]])])
def test_indexing_is_a_tensors(rows):
    torch.testing.assert_close(lazy()[rows], one_by_one()[rows], atol=1e-6, rtol=0)


def test_changing_a_batch_leaves_the_images_alone():
    image = np.ones((6, 6, 3), np.float32)
    lazy(items=[image])[:].zero_()
    assert image.all()


def test_only_a_few_images_are_decoded_ahead():
    read = []
    files = [Path("unread.png")] * 99
    batches = feeding.batches(files, 2, torch.clone, CPU, lambda _: read.append(1) or ITEMS[0])
    next(batches)
    batches.close()
    assert 2 < len(read) <= 2 + 2 * feeding.MOST_THREADS


def test_a_threads_failure_names_the_file(tmp_path):
    with pytest.raises(FclkitError, match=r"gone\.png"):
        lazy(items=[*ITEMS, tmp_path / "gone.png"])[:]


@pytest.mark.cuda
def test_a_batch_goes_to_the_card_as_bytes_in_one_copy(monkeypatch):
    sent, send = [], feeding.devices.send
    monkeypatch.setattr(feeding.devices, "send", lambda x, to: sent.append(x) or send(x, to))
    x = lazy(torch.device("cuda"))[4:6]
    assert [(one.dtype, one.shape) for one in sent] == [(torch.uint8, (2, 9, 4, 1))]
    assert x.is_cuda
    torch.testing.assert_close(x.cpu(), one_by_one()[4:6], atol=1e-5, rtol=0)
