"""A site's training rows into sums, without ever holding them all."""

from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import torch

from fclkit._utils.limits import MAX_LABEL
from fclkit._utils.wording import listed
from fclkit.afcl.sums import Statistics
from fclkit.closed_form.arrangement import label_texts, with_columns
from fclkit.closed_form.grid import Grid
from fclkit.closed_form.recipe import ROWS_AT_ONCE, Recipe
from fclkit.data import images
from fclkit.data.batches import Source
from fclkit.data.names import canonical
from fclkit.errors import FclkitError
from fclkit.sites import history, leverage


class Summary(NamedTuple):
    statistics: Statistics
    exposed: np.ndarray  # whether it gives the row away, for each row of the data
    rows: np.ndarray  # a hash of each row of the data, kept or not
    labels: np.ndarray  # and of its label
    is_coarse: bool  # whether every column repeats its values


def summarise(
    source: Source, recipe: Recipe, device: torch.device, kept: np.ndarray | None, is_tested: bool
) -> Summary:
    """One pass over the data, which sums the `kept` rows, or all, and may test their leverage."""
    # Rounding depends on a column's place and on where blocks end. With both fixed, the same
    # rows give the same bits however their file was laid out, and the server knows them again.
    columns = source.columns and sorted(source.columns)
    rows, labels, start, seen = [], [], 0, set[int]()
    for x, y in _blocks(source):
        if source.columns:
            x = x.take(np.argsort(source.columns), axis=1)
        if not start:
            total = recipe.summarise(torch.from_numpy(x[:0]).to(device), y[:0])
            width = recipe.width(x.shape[1])
            sieve = leverage.Sieve(leverage.Shape.of(recipe, width))
            used = np.zeros(x.shape[1], bool)
            names = history.hashes(columns or range(x.shape[1]))
            is_coarse = (np.diff(np.sort(x, axis=0), axis=0) > 0).sum(axis=0).max() < 0.9 * len(x)
        numbers, start = start + np.arange(len(x)), start + len(x)
        rows.append(_hashes(source, numbers, x, names))
        held, codes = np.unique(y, return_inverse=True)
        labels.append(history.hashes(held)[codes])
        keys = rows[-1] ^ labels[-1]
        if kept is not None:
            x, y, keys = (part[kept[numbers]] for part in (x, y, keys))
        if len(x):
            given = torch.from_numpy(x).to(device)
            recipe.check_size(width, len(np.union1d(total.labels, y)))
            total += recipe.summarise(given, y, columns)
            used |= x.any(axis=0)
        if len(x) and is_tested:
            first = _first_copies(keys, seen)
            F = leverage.columns(recipe, recipe.rounded_features(given))
            sieve.add(F[first], y[first], keys[first])
    if not start:
        raise FclkitError("The data has a test part but no training part. Add one.")
    recipe.require_exact(total)
    total = total.to(torch.device("cpu"))
    # A backbone's features share their units, so one that is so small does not matter.
    erased = np.flatnonzero([] if source.images else used & (total.diagonal == 0).numpy())
    if recipe.grid and len(erased):
        raise Grid(recipe.grid).too_coarse([(columns or range(width))[at] for at in erased])
    if columns and source.columns:
        total = with_columns(total, columns, source.columns)
    hashed, classes = np.concatenate(rows), np.concatenate(labels)
    exposed = np.isin(hashed ^ classes, np.array([*sieve.found()], np.uint64))
    return Summary(total, exposed, hashed, classes, bool(is_coarse))


def _first_copies(keys: np.ndarray, seen: set[int]) -> list[int]:
    """The places of the keys that are not in `seen` yet, which then gets them."""
    places = []
    for at, key in enumerate(keys.tolist()):
        if key not in seen:
            seen.add(key)
            places.append(at)
    return places


def _hashes(source: Source, numbers: np.ndarray, x: np.ndarray, names: np.ndarray) -> np.ndarray:
    if not source.images:
        return history.row_hashes(x, names)
    # An image's features differ in their last bits with the images around it.
    return history.hashes(images.digest(source.images["train"][at]) for at in numbers)


def _blocks(source: Source) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The training rows, in blocks of one size and with labels as text."""
    xs, ys, room = [], [], ROWS_AT_ONCE
    # Sites may number their classes differently, so names go first.
    names = None if source.class_names is None else np.array(source.class_names)
    if twice := [name for name, count in Counter(source.class_names).items() if count > 1]:
        raise FclkitError(
            f"The data has several classes called {listed(twice)}. Sites know a class by its "
            "name, so give each its own."
        )
    for batch in takewhile(lambda batch: batch.part == "train", source.batches()):
        x, y = batch.x if batch.blocks is None else batch.blocks, np.asarray(batch.y)
        y = _texts(y if names is None else names[y])
        while len(x):
            xs.append(x[:room])
            ys.append(y[:room])
            x, y, room = x[room:], y[room:], room - len(xs[-1])
            if not room:
                yield np.ascontiguousarray(np.concatenate(xs)), np.concatenate(ys)
                xs, ys, room = [], [], ROWS_AT_ONCE
    if xs:
        yield np.ascontiguousarray(np.concatenate(xs)), np.concatenate(ys)


def _texts(labels: np.ndarray) -> np.ndarray:
    held, codes = np.unique(labels, return_inverse=True)
    texts = [canonical(text) for text in label_texts(held)]
    if len(longest := max(texts, key=len)) > MAX_LABEL:
        raise FclkitError(
            f"The label {longest[:40]!r}... is past the limit of {MAX_LABEL:,} characters. "
            "Check that the label column holds classes."
        )
    return np.array(texts)[codes]
