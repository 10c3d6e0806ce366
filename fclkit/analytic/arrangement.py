"""The same statistics in another order of classes or columns, and a hash that ignores both."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from fclkit.analytic.classwise import ClassStatistics, pack, squares_of, unpack
from fclkit.analytic.statistics import Statistics


def label_text(label: object) -> str:
    """A class is known by its text, so 7 and "7" are one class."""
    return str(int(label) if type(label) is float else label)


def with_classes(statistics: Statistics, places: list[int], labels: np.ndarray) -> Statistics:
    """The classes at `places`, under these labels. FᵀF stays as it is."""
    if isinstance(statistics, ClassStatistics):
        statistics = replace(statistics, squares=tuple(statistics.squares[at] for at in places))
    sums, counts = statistics.sums[places], statistics.counts[places]
    return replace(statistics, sums=sums, counts=counts, labels=labels)


def relabelled(statistics: Statistics, labels: np.ndarray) -> Statistics:
    order = np.argsort(labels).tolist()
    return with_classes(statistics, order, labels[order])


def with_columns(statistics: Statistics, places: Sequence[int]) -> Statistics:
    order = torch.tensor(places, device=statistics.gram.device)
    if isinstance(statistics, ClassStatistics):  # named columns have no blocks, so all are here
        squares = tuple(pack(unpack(own)[order[:, None], order]) for own in statistics.squares)
        statistics = replace(statistics, squares=squares)
    gram, sums = statistics.gram[order[:, None], order], statistics.sums[:, order]
    return replace(statistics, gram=gram, sums=sums)


def fingerprint(statistics: Statistics, columns: Sequence[str] | None = None) -> str:
    """The SHA-256 of the labels as sorted text and the sums, with named columns sorted too."""
    if columns is not None:
        by_name = sorted(range(len(columns)), key=lambda at: columns[at].strip())
        statistics = with_columns(statistics, by_name)
    texts = np.array([label_text(label) for label in statistics.labels.tolist()], dtype=str)
    statistics = relabelled(statistics, texts)
    digest = hashlib.sha256(json.dumps(statistics.labels.tolist()).encode())
    squares = squares_of(statistics).values()
    for tensor in (statistics.gram, statistics.sums, statistics.counts, *squares):
        digest.update(np.ravel(tensor.cpu().numpy() + 0).data)  # adding 0 turns -0.0 into 0.0
    return digest.hexdigest()
