"""AFCL's protocol as its supplement prints it, explicit inverses and all.

Read it beside the paper. `sums.py` gives the same model sooner and more exactly.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.linalg import inv

from fclkit.afcl.sums import regularised, require_finite


@dataclass(frozen=True)
class LocalModel:
    """What a virtual client uploads."""

    W_known: Tensor  # Ŵ: (width, all classes that the server has met)
    W_new: Tensor  # W̌: (width, classes that this client is the first to bring)
    R: Tensor  # FᵀF + γI
    new: list[Any]  # the labels of W̌'s columns

    SYMMETRIC = ("R",)


@dataclass(frozen=True)
class Knowledge:
    """The server after k virtual clients."""

    G: Tensor  # the global knowledge matrix: (width, classes)
    R_sum: Tensor  # R̃ₖ
    k: int
    labels: list[Any]  # of G's columns, in the order of their registration

    SYMMETRIC = ("R_sum",)


def register(known: Sequence[Any], y: np.ndarray) -> list[Any]:
    """The labels in `y` that are new to the server. They get columns on the right."""
    return sorted(set(y.tolist()) - set(known))


def one_hot(y: np.ndarray, labels: Sequence[Any], like: Tensor) -> Tensor:
    Y = y.astype(object)[:, None] == np.array(labels, dtype=object)
    return torch.from_numpy(Y).to(like)


def train_client(F: Tensor, y: np.ndarray, known: Sequence[Any], gamma: float) -> LocalModel:
    """Eq. 15, once for the known classes and once for the new ones, in the precision of F."""
    new = register(known, y)
    gram = F.T @ F
    require_finite(gram.diagonal())
    R = regularised(gram, gamma)
    R_inverse = inv(R)
    W_known = R_inverse @ (F.T @ one_hot(y, known, F))
    W_new = R_inverse @ (F.T @ one_hot(y, new, F))
    return LocalModel(W_known, W_new, R, new)


def aggregate(server: Knowledge | None, upload: LocalModel) -> Knowledge:
    """Eq. 32 for the first client, and Eqs. 29-30 for each later one."""
    if server is None:
        return Knowledge(upload.W_new, upload.R, 1, upload.new)
    R, R_before = upload.R, server.R_sum
    R_sum = R_before + R
    R_sum_inverse = inv(R_sum)
    I = torch.eye(len(R)).to(R)
    A = I - inv(R_before) @ R @ (I - R_sum_inverse @ R)
    B = I - inv(R) @ R_before @ (I - R_sum_inverse @ R_before)
    G = torch.cat([A @ server.G + B @ upload.W_known, B @ upload.W_new], dim=1)
    return Knowledge(G, R_sum, server.k + 1, server.labels + upload.new)


def read_out(server: Knowledge, gamma: float) -> Tensor:
    """Eq. 48: every client added γI, and this takes all but one of them out again."""
    G, surplus = server.G, (server.k - 1) * gamma
    I = torch.eye(len(G)).to(G)
    return G + surplus * inv(server.R_sum - surplus * I) @ G


def sums(server: Knowledge, gamma: float) -> tuple[Tensor, Tensor]:
    """FᵀF and YᵀF of all clients so far, by Eq. 31: R̃ₖ = FᵀF + kγI, and R̃ₖ G = FᵀY."""
    I = torch.eye(len(server.G)).to(server.G)
    return server.R_sum - server.k * gamma * I, (server.R_sum @ server.G).T
