"""What FedMGP learns, and how an image goes through it. Each row chooses its own prompts."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear, normalize

from fclkit.baselines.fedmgp.vit import PromptedViT

HIDDEN = 512
Head = Sequence[Tensor]  # two weights, each followed by its bias


class Pool(NamedTuple):
    """The global prompts."""

    prompts: Tensor  # (pool, length, width)
    keys: Tensor  # (pool, width)


class Local(NamedTuple):
    """What one client learned in one task. It is never sent."""

    task: int
    classes: Tensor  # sorted
    keys: Tensor  # (classes, width)
    prefixes: Tensor  # (classes, blocks, 2, length, width)
    head: Head


def uniform(generator: torch.Generator, *shape: int) -> Tensor:
    return torch.empty(shape).uniform_(-1, 1, generator=generator)


def new_head(width: int, classes: int, generator: torch.Generator) -> list[Tensor]:
    """Drawn as `torch.nn.Linear` draws its own."""
    return [
        uniform(generator, *shape) / math.sqrt(inputs)
        for inputs, outputs in ((width, HIDDEN), (HIDDEN, classes))
        for shape in ((outputs, inputs), (outputs,))
    ]


def logits(head: Head, features: Tensor, classes: Tensor) -> Tensor:
    """Minus infinity outside `classes`."""
    out = linear(linear(features, head[0], head[1]).relu(), head[2], head[3])
    return out + out.new_full(out.shape[1:], -torch.inf).index_fill_(0, classes, 0)


def cosines(queries: Tensor, keys: Tensor) -> Tensor:
    return normalize(queries, dim=1) @ normalize(keys, dim=1).T


def choose(pool: Pool, queries: Tensor, top: int) -> tuple[Tensor, Tensor]:
    """The tokens of each row's `top` nearest prompts, and the sum of their keys' cosines."""
    nearness, chosen = cosines(queries, pool.keys).topk(top, dim=1)
    return _rows(pool.prompts, chosen).flatten(1, 2), nearness.sum(1)


def own_prefixes(prefixes: Tensor, classes: Tensor, y: Tensor) -> Tensor:
    """In training, a row takes its true class's."""
    return _rows(prefixes, torch.searchsorted(classes, y))


def _rows(table: Tensor, chosen: Tensor) -> Tensor:
    """`table[chosen]`, whose gradient would be summed in an order that varies with the threads."""
    picks = torch.nn.functional.one_hot(chosen, len(table)).to(table.dtype)
    return torch.tensordot(picks, table, dims=1)


def personal_scores(
    vit: PromptedViT, x: Tensor, prompts: Tensor, parts: Sequence[Local], classes: int
) -> Tensor:
    """The nearest local key picks a row's prefix, and the head that was trained with it.

    That head's classes score above 2. The others score their nearest key's cosine, which decides
    when the caller allows none of that head's classes.
    """
    queries = vit.features(x, prompts)
    nearness = cosines(queries, torch.cat([part.keys for part in parts]))
    owners = [(part, place) for part in parts for place in range(len(part.classes))]
    chosen = [owners[key] for key in nearness.argmax(1).tolist()]
    prefixes = torch.stack([part.prefixes[place] for part, place in chosen])

    labels = torch.cat([part.classes for part in parts]).expand_as(nearness)
    scores = x.new_full((len(x), classes), -torch.inf).scatter_reduce_(1, labels, nearness, "amax")
    features = vit.features(x, prompts, prefixes)
    for row, feature, (part, _) in zip(scores, features, chosen, strict=True):
        out = logits(part.head, feature[None], part.classes)[0, part.classes]
        row[part.classes] = 2 + out - out.min()  # a softmax would round the unlikely ones to a tie
    return scores
