"""The same statistics with other classes or columns, and hashes that ignore their order."""

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from fclkit._utils.digests import sha256
from fclkit.afcl.sums import Statistics
from fclkit.closed_form.triangles import pack, unpack
from fclkit.data.names import canonical

Signature = tuple[float, float, float]


def label_texts(labels: np.ndarray) -> list[str]:
    """A class is known by its text, so 7 and "7" are one class."""
    return [str(int(label) if type(label) is float else label) for label in labels.tolist()]


def relabelled(
    statistics: Statistics, labels: Sequence, kept: list[int] | None = None
) -> Statistics:
    """The classes under these labels; with `kept`, only those at these places."""
    order = sorted(range(len(labels)) if kept is None else kept, key=labels.__getitem__)
    squares = list(statistics.squares.values())
    return Statistics(
        statistics.gram,
        statistics.sums[order],
        statistics.counts[order],
        np.array([labels[at] for at in order]),
        {labels[at]: squares[at] for at in order if squares},
        statistics.noise,
    )


def with_columns(statistics: Statistics, have: Sequence[str], want: Sequence[str]) -> Statistics:
    """The statistics of the same rows with the columns `want`. One that they lack is all zeros."""
    if list(have) == list(want):
        return statistics
    place = {name: at for at, name in enumerate(have)}
    order = torch.tensor([place.get(name, -1) for name in want], device=statistics.gram.device)

    def picked(gram: Tensor) -> Tensor:
        return pad(gram, (0, 1, 0, 1))[order[:, None], order]

    # Named columns have no blocks, so a class's matrix covers them all.
    squares = {label: pack(picked(unpack(own))) for label, own in statistics.squares.items()}
    sums = pad(statistics.sums, (0, 1))[:, order]
    return replace(statistics, gram=picked(statistics.gram), sums=sums, squares=squares)


def _in_order(statistics: Statistics, columns: Sequence[str] | None) -> Statistics:
    if columns is not None:
        statistics = with_columns(statistics, columns, sorted(columns, key=str.strip))
    return relabelled(statistics, label_texts(statistics.labels))


def fingerprint(statistics: Statistics, columns: Sequence[str] | None = None) -> str:
    """The SHA-256 of the labels as sorted text and the sums, with named columns sorted too."""
    total = _in_order(statistics, columns)
    tensors = (total.gram, total.sums, total.counts, *total.squares.values())
    numbers = (np.ravel(one.cpu().numpy() + 0).data for one in tensors)  # + 0 turns -0.0 into 0.0
    return sha256(chain([json.dumps(total.labels.tolist()).encode()], numbers)).hex()


def signature(statistics: Statistics, columns: Sequence[str] | None) -> Signature:
    """Three random mixtures of the sums, of about size 1, which rounding hardly moves.

    The labels and counts seed the weights, and each feature is first scaled to length 1.
    """
    labels = [canonical(text) for text in label_texts(statistics.labels)]
    total = relabelled(replace(statistics, squares={}), labels)
    total = _in_order(total, columns).to(torch.device("cpu"))
    named = json.dumps([total.labels.tolist(), total.counts.tolist()]).encode()
    # Unlike a Generator, a RandomState promises the same draws in every version of NumPy.
    draw = np.random.RandomState(list(sha256([named]))).standard_normal
    lengths = np.sqrt(total.diagonal.numpy() + 1e-300)
    left, right, across = draw((3, total.width)) / np.sqrt(total.width)
    by_class = draw(len(total.labels)) / np.sqrt(max(total.rows, 1))
    return (
        float((left / lengths) @ total.gram.numpy() @ (right / lengths)),
        float(by_class @ total.sums.numpy() @ (across / lengths)),
        float(left @ np.log(lengths)),
    )
