"""FedSpace (Shenaj et al., 2023), without the rotations and fractals that need images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import embedding, normalize, pad

from fclkit._utils.checks import NonNegative, Positive, Share
from fclkit.baselines.fedavg import FedAvg, Update, joined, mean_by_rows, shared_cross_entropy
from fclkit.baselines.network import Layers
from fclkit.baselines.trainer import Loss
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

    def loss(self, stack: Sequence[Client]) -> Loss:
        x, y = joined(stack)
        turns = self.network.turns
        rivals = self.rivals(stack)
        absent = torch.stack([self.known.index_fill(0, client.y, False) for client in stack])
        count = self.batch_size if self.known.any() else 0
        replays = absent.any(1, keepdim=True)
        replay_shares = (replays.float() * self.prototype_weight / self.batch_size).expand(
            -1, count
        )
        # The last row draws from all classes. So does, at no weight, a client that lacks none.
        chances = torch.cat([absent.where(replays, self.known), self.known[None]]).float().cpu()

        def loss(layers: Layers, rows: Tensor, shares: Tensor) -> Tensor:
            live = len(rows)
            features, labels = self.network.features(layers, self.network.batch(x, rows)), y[rows]
            targets, parts = self.targets(labels, shares)
            noisy, drawn = self.draw(chances[-live - 1 :], count)
            logits = self.network.head(layers, torch.cat([features, noisy[:-1]], 1))
            closed = rivals(torch.cat([labels, drawn[:-1]], 1)).log().repeat_interleave(turns, -1)
            fit = shared_cross_entropy(
                torch.add(closed, logits, alpha=1 / self.temperature),
                torch.cat([targets, turns * drawn[:-1]], 1),
                torch.cat([parts, replay_shares[-live:]], 1),
            )
            upright = features[:, : rows.shape[1]]
            apart = representation_loss(upright, labels, shares > 0, noisy[-1])
            return fit.add(apart, alpha=self.representation_weight)

        return loss

    def targets(self, labels: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
        """The output and the share of each input that the network makes of a batch."""
        return labels, shares

    def draw(self, chances: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """For each row of `chances`, `count` noisy prototypes and their labels."""
        generator, device = self.setup.generator, self.setup.device
        labels = torch.empty(len(chances), 0, dtype=torch.int64)
        if count:
            labels = chances.multinomial(count, replacement=True, generator=generator)
        labels = labels.to(device)
        # One draw of noise serves every row: each loss keeps its expected value.
        noise = torch.randn(
            count, self.network.hidden, generator=generator, dtype=torch.float32
        ).to(device)
        return embedding(labels, self.prototypes).add_(noise, alpha=self.radius), labels

    def upload(self, client: Client, weights: Tensor, round: Round) -> Update:
        features, _ = self.network.outputs(weights, client.x)
        labels = client.y.unique()
        groups = [features[client.y == label] for label in labels]
        key = str(client.id)
        if key not in self.radii and (spreads := [g.var(0).mean() for g in groups if len(g) > 1]):
            self.radii[key] = float(torch.stack(spreads).mean().sqrt())
        return {
            **super().upload(client, weights, round),
            "labels": labels,
            "prototypes": torch.stack([group.mean(0) for group in groups]),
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


def representation_loss(features: Tensor, y: Tensor, real: Tensor, others: Tensor) -> Tensor:
    """A contrastive loss: each row should pick its classmates from the batch and from `others`.

    `features` is (clients, batch, hidden), `others` is (count, hidden), and `real` is False for
    padding. A client's sum over rows is divided by the size of its pool.
    """
    clients, batch = y.shape
    unit = normalize(features, dim=2)
    pool = torch.cat([unit, normalize(others, dim=1).expand(clients, -1, -1)], 1)
    pairs = real[:, :, None] & real[:, None, :]
    pairs.diagonal(dim1=1, dim2=2).fill_(False)
    mates = pairs & (y[:, :, None] == y[:, None, :])
    size = real.sum(1)[:, None, None] + len(others)
    target = mates.float() / (mates.sum(2, keepdim=True).clamp_min(1) * size)
    # Not minus infinity, which a row with no partner would turn into NaN.
    barred = pad((~pairs).float() * -1e4, (0, len(others)))
    chances = torch.baddbmm(barred, unit, pool.mT).log_softmax(2)
    return -(target * chances[..., :batch]).sum()
