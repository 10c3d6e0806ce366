import numpy as np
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
