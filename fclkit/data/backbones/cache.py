"""Features on disk, in small entries named by the input, the checkpoint and the preprocessing.

Entries are whole or absent, so an interrupted extraction loses one at most.
"""

import json
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from fclkit._utils import progress
from fclkit._utils.digests import sha256
from fclkit._utils.files import atomic, cache_root, locked
from fclkit.data.batches import Batch
from fclkit.data.images import Images, Item, digest

if TYPE_CHECKING:
    from fclkit.data.backbones.network import Network

FORMAT = 1  # part of the folder's name, so no version ever meets another's entries
Arrays = dict[str, np.ndarray]


def features(
    images: Images, network: "Network", made: dict[str, str], blocks: bool = False
) -> Iterator[Batch]:
    """The features of each chunk in turn: from the cache, or extracted and kept under `made`."""
    kinds = ("pooled", "blocks") if blocks else ("pooled",)
    first, holds_lock = None, False
    with ExitStack() as stack:
        bar = stack.enter_context(progress.bar(len(images.items), network.name, "row"))
        for rows in images.chunks():
            entry = _entry(images.items[rows], made)
            first = first or entry
            paths = {kind: entry.with_suffix(f".{kind}.safetensors") for kind in kinds}
            found = _read_all(paths)
            if len(found) < len(kinds) and not holds_lock:
                # Runs on the same images share their first entry, and so this lock.
                stack.enter_context(locked(first))
                holds_lock, found = True, _read_all(paths)
            if len(found) < len(kinds):
                start = time.perf_counter()
                extracted = network.extract(images.items[rows], blocks)
                seconds = np.array([time.perf_counter() - start])
                for kind in paths.keys() - found.keys():
                    found[kind] = {"x": extracted[kind], "seconds": seconds}
                    _write(paths[kind], found[kind])
            bar.update(rows.stop - rows.start)
            pooled, inner = found["pooled"], found["blocks"]["x"] if blocks else None
            yield Batch(pooled["x"], blocks=inner, seconds=pooled["seconds"].item())


def _entry(items: list[Item], description: dict[str, str]) -> Path:
    key = sha256([json.dumps(description, sort_keys=True).encode(), *map(digest, items)]).hex()
    return cache_root() / f"features-{FORMAT}" / key[:2] / key[2:40]


def _checksum(path: Path, arrays: Arrays) -> np.ndarray:
    """A hash of the arrays and the file's name, so that a misplaced entry is also rejected."""
    parts = [path.name.encode()]
    for name, array in sorted(arrays.items()):
        parts += [f"{name}{array.dtype.str}{array.shape}".encode(), array.tobytes()]
    return np.frombuffer(sha256(parts), dtype=np.uint8)


def _write(path: Path, arrays: Arrays) -> None:
    with atomic(path) as scratch:
        scratch.write_bytes(save({**arrays, "checksum": _checksum(path, arrays)}))


def _read_all(paths: dict[str, Path]) -> dict[str, Arrays]:
    return {kind: arrays for kind, path in paths.items() if (arrays := _read(path))}


def _read(path: Path) -> Arrays | None:
    try:
        arrays = load(path.read_bytes())
        stored = arrays.pop("checksum")
    except (OSError, SafetensorError, KeyError):
        return None
    return arrays if np.array_equal(stored, _checksum(path, arrays)) else None
