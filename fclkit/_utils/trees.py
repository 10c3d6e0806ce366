"""Tensors, arrays and plain values, nested in lists and dicts: their size, and a file for them."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch

from fclkit._utils.files import atomic
from fclkit.errors import FclkitError

FORMAT = 1


def nbytes(tree: Any, counted: set[int] | None = None, symmetric: bool = False) -> int:
    """The size of the values, at 8 bytes a plain number. A tensor that recurs counts once.

    A matrix that a dataclass names in its `SYMMETRIC` counts as one triangle.
    """
    counted = set() if counted is None else counted
    if isinstance(tree, torch.Tensor | np.ndarray):
        size = 0 if id(tree) in counted else tree.nbytes
        counted.add(id(tree))
        return size * (len(tree) + 1) // (2 * len(tree)) if symmetric and tree.ndim == 2 else size
    if tree is None or isinstance(tree, str):
        return len((tree or "").encode())
    if isinstance(tree, int | float | np.generic):
        return 8
    if isinstance(tree, torch.nn.Module):
        tree = tree.state_dict(keep_vars=True)
    elif dataclasses.is_dataclass(tree):
        halved = getattr(tree, "SYMMETRIC", ())
        return sum(nbytes(part, counted, name in halved) for name, part in vars(tree).items())
    if isinstance(tree, Mapping):
        tree = list(tree.values())
    if isinstance(tree, list | tuple | set):
        return sum(nbytes(branch, counted) for branch in tree)
    raise FclkitError(
        f"The size of a {type(tree).__name__} cannot be counted. Make uploads and state of "
        "tensors, arrays and numbers, in lists and dicts."
    )


def copied(tree: Any, device: torch.device) -> Any:
    """With a copy of each tensor on `device`. Tuples come back as lists."""
    if isinstance(tree, dict):
        return {key: copied(branch, device) for key, branch in tree.items()}
    if isinstance(tree, list | tuple):
        return [copied(branch, device) for branch in tree]
    return tree.to(device, copy=True) if isinstance(tree, torch.Tensor) else tree


def save(path: Path, tree: Any) -> None:
    """Write safetensors, with the nesting as JSON in the header. Tuples come back as lists."""
    keys: dict[int, str] = {}
    tensors: dict[str, torch.Tensor] = {}

    def encode(node: Any) -> Any:
        if isinstance(node, torch.Tensor | np.ndarray):
            key = keys.setdefault(id(node), str(len(keys)))
            # Copies, since safetensors refuses tensors that share memory.
            if isinstance(node, np.ndarray):
                tensors[key] = torch.from_numpy(node.copy())
                return {"array": key}
            tensors[key] = node.detach().to("cpu", copy=True).contiguous()
            return {"tensor": key}
        if isinstance(node, Mapping):
            return {"items": [[encode(key), encode(value)] for key, value in node.items()]}
        if isinstance(node, list | tuple):
            return [encode(branch) for branch in node]
        if not isinstance(node, np.generic | int | float | str | None):
            raise FclkitError(
                f"A {type(node).__name__} cannot be saved in a checkpoint. Make the state of "
                "tensors, arrays and numbers, in lists and dicts; of a module, take state_dict()."
            )
        return node.item() if isinstance(node, np.generic) else node

    header = {"format": str(FORMAT), "tree": json.dumps(encode(tree))}
    with atomic(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, header))


def load(path: Path) -> Any:
    """What `save` wrote, or None if the file is missing, damaged or of another format."""

    def decode(node: dict[str, Any]) -> Any:
        if "items" in node:
            return {tuple(k) if isinstance(k, list) else k: value for k, value in node["items"]}
        return tensors[node["tensor"]] if "tensor" in node else tensors[node["array"]].numpy()

    try:
        with safetensors.safe_open(path, "pt") as file:
            header = file.metadata() or {}
            # Copies, since the file is mapped into memory, and the next save replaces it.
            tensors = {key: file.get_tensor(key).clone() for key in file.offset_keys()}
        current = header["format"] == str(FORMAT)
        return json.loads(header["tree"], object_hook=decode) if current else None
    except (OSError, ValueError, KeyError, safetensors.SafetensorError):
        return None
