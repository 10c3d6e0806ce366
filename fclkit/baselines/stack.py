"""Clients that train side by side, with their rows and classes numbered as the trainer has them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fclkit.method import Client


class Stack:
    """Each client trains only the rows of the head that can move, which are often a few of many.

    `moved` is (clients, all classes) and says which those are. Row k of `classes` lists them for
    client k, padded with other classes to a common length. A label in `y` is a place in that row.
    If that length is all classes, each keeps its own place.
    """

    def __init__(self, clients: Sequence[Client], moved: Tensor) -> None:
        self.clients = clients
        self.sizes = [len(client.y) for client in clients]
        self.x = torch.cat([client.x for client in clients])
        most = int(moved.sum(1).max())
        order = (~moved & (most < moved.shape[1])).argsort(dim=1, stable=True)
        self.classes = order[:, :most]
        self.owner = torch.repeat_interleave(torch.tensor(self.sizes)).to(moved.device)
        self.y = order.argsort(dim=1)[self.owner, torch.cat([client.y for client in clients])]

    def by_row(self, table: Tensor) -> Tensor:
        """From (rows, all classes), each row's entries for the classes of its own client."""
        return table.gather(1, self.classes[self.owner])
