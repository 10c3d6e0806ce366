import numpy as np
import pytest
import torch

from fclkit._utils import trees


def test_sizes_by_hand():
    shared = torch.zeros(3)
    assert trees.nbytes([shared, {"again": shared, "n": 1}, np.zeros(2), None]) == 12 + 8 + 16
    assert trees.nbytes(torch.nn.Linear(2, 3)) == 4 * (6 + 3)


def test_a_tree_survives_a_file_with_its_keys_and_shared_tensors(tmp_path):
    matrix = torch.arange(6.0).reshape(2, 3)
    tree = {7: [matrix, matrix, matrix.T], "items": {"tensor": None}, "one": torch.tensor(True)}
    trees.save(tmp_path / "tree", tree)
    loaded = trees.load(tmp_path / "tree")
    assert loaded[7][0] is loaded[7][1]
    assert torch.equal(loaded[7][2], matrix.T)
    assert loaded["items"] == {"tensor": None}
    assert torch.equal(loaded["one"], tree["one"])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float8_e4m3fn])
def test_short_floats_keep_their_type_and_their_bits(tmp_path, dtype):
    weights = torch.linspace(-3, 3, 12).reshape(3, 4).to(dtype)
    trees.save(tmp_path / "tree", [weights, weights[1:], np.arange(4)[::-1]])
    whole, view, array = trees.load(tmp_path / "tree")
    trees.save(tmp_path / "tree", None)
    assert whole.dtype == view.dtype == dtype
    assert torch.equal(whole.view(torch.uint8), weights.view(torch.uint8))
    assert torch.equal(view.float(), weights[1:].float())
    assert array.tolist() == [3, 2, 1, 0]
