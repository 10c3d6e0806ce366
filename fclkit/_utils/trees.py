"""Tensors, arrays and plain values, nested in lists and dicts: their size, and a file for them."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import torch

from fclkit._utils.files import atomic
from fclkit.errors import FclkitError

FORMAT = 1


def nbytes(tree: Any, counted: set[int] | None = None) -> int:
    """The size of the values, at 8 bytes a plain number. A tensor that recurs counts once."""
    counted = set() if counted is None else counted
    if isinstance(tree, torch.Tensor | np.ndarray):
        size = 0 if id(tree) in counted else tree.nbytes
        counted.add(id(tree))
        return size
    if tree is None or isinstance(tree, str):
        return len((tree or "").encode())
    if isinstance(tree, int | float | np.generic):
        return 8
    if isinstance(tree, torch.nn.Module):
        tree = tree.state_dict(keep_vars=True)
    elif dataclasses.is_dataclass(tree):
        tree = vars(tree)
    if isinstance(tree, Mapping):
        tree = list(tree.values())
    if isinstance(tree, list | tuple | set):
        return sum(nbytes(branch, counted) for branch in tree)
    raise FclkitError(
        f"The size of a {type(tree).__name__} cannot be counted. Make uploads and state of "
        "tensors, arrays and numbers, in lists and dicts."
    )


def save(path: Path, tree: Any) -> None:
    """Write safetensors, with the nesting as JSON in the header. Tuples come back as lists."""
    keys: dict[int, str] = {}
    arrays: dict[str, np.ndarray] = {}

    def encode(node: Any) -> Any:
        if isinstance(node, torch.Tensor):
            key = keys.setdefault(id(node), str(len(keys)))
            arrays[key] = node.detach().cpu().contiguous().numpy()
            return {"tensor": key}
        if isinstance(node, Mapping):
            return {"items": [[key, encode(value)] for key, value in node.items()]}
        return [encode(branch) for branch in node] if isinstance(node, list | tuple) else node

    header = {"format": str(FORMAT), "tree": json.dumps(encode(tree))}
    with atomic(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(arrays, header))


def load(path: Path) -> Any:
    """What `save` wrote, or None if the file is missing, damaged or of another format."""

    def decode(node: dict[str, Any]) -> Any:
        return tensors[node["tensor"]] if "tensor" in node else dict(node["items"])

    try:
        with safetensors.safe_open(path, "np") as file:
            header = file.metadata() or {}
            tensors = {key: torch.from_numpy(file.get_tensor(key)) for key in file.offset_keys()}
        current = header["format"] == str(FORMAT)
        return json.loads(header["tree"], object_hook=decode) if current else None
    except (OSError, ValueError, KeyError, safetensors.SafetensorError):
        return None
