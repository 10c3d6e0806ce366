"""FedSpace (Shenaj et al., 2023), without the rotations and fractals that need images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize, pad

from fclkit._utils import devices
from fclkit._utils.checks import NonNegative, Positive, Share
from fclkit.baselines.fedavg import FedAvg, Update, mean_by_rows
from fclkit.baselines.network import Layers, class_moments, cross_entropy_errors
from fclkit.baselines.stack import Stack
from fclkit.baselines.trainer import Gradient
from fclkit.method import Client, Round, Setup, setting

PROTOTYPE_WEIGHTS = (0.0, 0.01, 0.1, 1.0, 10.0, 100.0, 1e3, 1e4)


@dataclass(eq=False, kw_only=True)
class FedSpace(FedAvg):
    """Clients replay noisy class means, the prototypes; the server moves only part of the way."""

    prototype_weight: NonNegative = setting(1.0, candidates=PROTOTYPE_WEIGHTS)
    representation_weight: NonNegative = setting(0.01, "paper")
    temperature: Positive = setting(0.1, "paper")
    model_blend: Annotated[Positive, Field(le=1)] = setting(0.5, "paper")
    prototype_blend: Share = setting(0.1, "paper")

    label = "FedSpace (papers' form)"
    keeps = "network weights; a prototype for each class"
    sends = "network weights; class prototypes and a radius"
    learned = (*FedAvg.learned, "prototypes", "known", "radius", "radii")

    def start(self, setup: Setup) -> None:
        super().start(setup)
        self.prototypes = self.weights.new_zeros(setup.classes, self.network.hidden)
        self.known = torch.zeros_like(self.seen)  # which classes have a prototype
        self.radius = 0.0
        self.radii: dict[str, float] = {}  # a client measures its own once

    def moved(self, client: Client) -> Tensor:
        return self.seen  # for every client, so that all of a stack number the classes alike

    def gradient(self, stack: Stack) -> Gradient:
        network, barred, classes = self.network, self.barred(stack), stack.classes[0]
        turns, prototypes, known = network.turns, self.prototypes[classes], self.known[classes]
        absent = known.repeat(len(stack.clients), 1)
        absent[stack.owner, stack.y] = False
        count = self.batch_size if known.any() else 0
        replays = absent.any(1, keepdim=True)
        replay_shares = replays.float().expand(-1, count) * self.prototype_weight / self.batch_size
        # The last row draws from all classes. So does, at no weight, a client that lacks none.
        chances = torch.cat([absent.where(replays, known), known[None]]).float().cpu()

        def gradient(layers: Layers, rows: Tensor, shares: Tensor) -> list[Tensor]:
            live, size = rows.shape
            x, rows = network.batch(stack.x, rows)
            features, labels = network.features(layers, x), stack.y.take(rows)
            targets, parts = self.targets(labels, shares)
            noisy, drawn = self.draw(prototypes, chances[-live - 1 :], count)
            inputs, drawn = torch.cat([features, noisy[:-1]], 1), drawn[:-1]
            mask = barred(torch.cat([labels, drawn], 1)).repeat_interleave(turns, 1)
            errors = cross_entropy_errors(
                mask.add(network.head(layers, inputs), alpha=1 / self.temperature),
                torch.cat([targets, turns * drawn], 1),
                torch.cat([parts, replay_shares[-live:]], 1) / self.temperature,
                self.masked,
            )
            gradients = network.head_gradients(inputs, errors)
            if network.trained > 2:  # or the representation loss has no weights to act on
                errors = errors[..., : features.shape[1]].mT @ layers[0]
                apart = representation_errors(features[:, :size], labels, shares > 0, noisy[-1])
                errors[:, :size].add_(apart, alpha=self.representation_weight)
                gradients += network.body_gradients(layers, x, features, errors)
            return gradients

        return gradient

    def targets(self, labels: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
        """The output and the share of each input that the network makes of a batch."""
        return labels, shares

    def draw(self, prototypes: Tensor, chances: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """For each row of `chances`, `count` noisy prototypes and their labels."""
        generator, device = self.setup.generator, self.setup.device
        labels = torch.empty(len(chances), 0, dtype=torch.int64)
        if count:
            labels = chances.multinomial(count, replacement=True, generator=generator)
        # One draw of noise serves every row: each loss keeps its expected value.
        noise = torch.randn(count, self.network.hidden, generator=generator, dtype=torch.float32)
        labels, noise = devices.send(labels, device), devices.send(noise, device)
        return torch.embedding(prototypes, labels).add_(noise, alpha=self.radius), labels

    def upload(self, client: Client, weights: Tensor, round: Round) -> Update:
        features, _ = self.network.outputs(weights, client.x)
        labels, counts, means, variances = class_moments(features, client.y)
        key, several = str(client.id), counts > 1
        if key not in self.radii and several.any():
            unbiased = variances.mean(1) * counts / (counts - 1)
            self.radii[key] = float(unbiased[several].mean().sqrt())
        return {
            **super().upload(client, weights, round),
            "labels": labels,
            "prototypes": means,
            "radius": self.radii.get(key, self.radius),
        }

    def merge(self, uploads: Sequence[Update]) -> None:
        self.weights = self.weights.lerp(mean_by_rows(uploads, "weights"), self.model_blend)
        self.radius = mean_by_rows(uploads, "radius")
        sums = torch.zeros_like(self.prototypes)
        rows = sums.new_zeros(len(sums))
        for upload in uploads:
            sums[upload["labels"]] += upload["rows"] * upload["prototypes"]
            rows[upload["labels"]] += upload["rows"]
        # A class that nobody reported keeps its prototype, or there would be nothing to replay.
        blend = (rows > 0) * torch.ones_like(rows).masked_fill(self.known, self.prototype_blend)
        self.prototypes = self.prototypes.lerp(sums / rows.clamp_min(1)[:, None], blend[:, None])
        self.known = self.known | (rows > 0)

    def sent_back(self) -> Any:
        return super().sent_back(), self.prototypes[self.known], self.radius


def representation_errors(features: Tensor, y: Tensor, real: Tensor, others: Tensor) -> Tensor:
    """The gradient, at `features`, of a contrastive loss.

    Each row should pick its classmates from the batch and from `others`, by a softmax of cosines.
    `features` is (clients, batch, hidden), `others` is (count, hidden), and `real` is False for
    padding. A client's sum over rows is divided by the size of its pool.
    """
    clients, batch = y.shape
    lengths = features.norm(dim=2, keepdim=True).clamp_min(1e-12)
    unit = features / lengths
    pool = torch.cat([unit, normalize(others, dim=1).expand(clients, -1, -1)], 1)
    pairs = real[:, :, None] & real[:, None, :]
    pairs.diagonal(dim1=1, dim2=2).fill_(False)
    mates = pairs & (y[:, :, None] == y[:, None, :])
    size = real.sum(1)[:, None, None] + len(others)
    target = mates.float() / (mates.sum(2, keepdim=True).clamp_min(1) * size)
    # Not minus infinity, which a row with no partner would turn into NaN.
    barred = pad((~pairs).float() * -1e4, (0, len(others)))
    at_cosines = torch.baddbmm(barred, unit, pool.mT).softmax(2) * target.sum(2, keepdim=True)
    at_cosines[..., :batch] -= target
    at_unit = torch.baddbmm(at_cosines @ pool, at_cosines[..., :batch].mT, unit)
    return (at_unit - unit * (unit * at_unit).sum(2, keepdim=True)) / lengths
