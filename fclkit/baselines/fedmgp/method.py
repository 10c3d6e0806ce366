"""FedMGP's round: global prompts, then local prompts, then the server's selective fusion.

docs/fedmgp.md lists where it departs from its authors' release.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import BeforeValidator, Field
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from fclkit._utils import devices, trees
from fclkit._utils.checks import Count, NonNegative, Positive
from fclkit.baselines.fedavg import Update
from fclkit.baselines.fedmgp import model
from fclkit.baselines.fedmgp.model import Head, Local, Pool
from fclkit.baselines.fedmgp.training import Optimiser, augmented
from fclkit.baselines.fedmgp.vit import PREFIXED, PromptedViT
from fclkit.data.backbones import transformer
from fclkit.data.lazy import LazyImages
from fclkit.errors import FclkitError
from fclkit.method import Client, Method, Round, Setup, setting


def _checked_vit(name: Any) -> Any:
    if isinstance(name, str | os.PathLike):
        transformer.check(name := os.fspath(name))
    return name


def _at(tensor: Tensor, rows: Tensor) -> Tensor:
    return tensor[devices.send(rows, tensor.device)]


@dataclass(eq=False, kw_only=True)
class FedMGP(Method):
    """The settings marked "paper" are those of its authors' configuration for CIFAR-100."""

    vit: Annotated[str, BeforeValidator(_checked_vit)] = setting(transformer.VIT, "paper")
    image_size: Annotated[Count, Field(le=1024)] = setting(224, "paper")
    learning_rate: Positive = setting(0.001875, "paper")
    batch_size: Count = setting(16, "paper")
    weight_decay: NonNegative = setting(1e-3, "paper")
    augment: bool = setting(True, "paper")
    pool: Annotated[Count, Field(le=1024)] = setting(1, "paper")
    top: Annotated[Count, Field(le=64)] = setting(1, "paper")
    length: Annotated[Count, Field(le=256)] = setting(15, "paper")
    pull: NonNegative = setting(0.1, "paper")
    proxy: Count = setting(20, "paper")
    fusion_epochs: Count = setting(5, "paper")
    scoring: Literal["clients", "server"] = setting("clients")

    label = "FedMGP (ViT)"
    version = 1
    takes = "images"
    keeps = "prompts and heads; real samples at the server"

    def __post_init__(self) -> None:
        if self.top > self.pool:
            raise FclkitError(
                f"fedmgp.top={self.top} prompts cannot be chosen from fedmgp.pool={self.pool}. "
                "Lower the one or raise the other."
            )
        transformer.check(self.vit)
        if not transformer.is_on_hub(self.vit):
            path = Path(self.vit).expanduser()
            folder = path if path.is_dir() else path.parent
            self.reads = sorted([*folder.glob("*.json"), *folder.glob("*.safetensors")])
        head = ", a head" if self.scoring == "server" else ""
        self.sends = f"global prompts{head} and real samples"

    def start(self, setup: Setup) -> None:
        self.setup, generator = setup, setup.generator
        self.network = PromptedViT(self.vit, setup.device)
        if self.image_size % self.network.patch:
            raise FclkitError(
                f"fedmgp.image_size={self.image_size} must be a multiple of the ViT's patch size, "
                f"{self.network.patch}."
            )
        self.optimiser = Optimiser(
            self.batch_size, self.learning_rate, self.weight_decay, generator
        )
        width = self.network.width
        self.fused = Pool(self._drawn(self.pool, self.length, width), self._drawn(self.pool, width))
        self.head: Head = trees.copied(
            model.new_head(width, setup.classes, generator), setup.device
        )
        self.seen = torch.empty(0, dtype=torch.int64, device=setup.device)
        self.samples: dict[int, LazyImages] = {}  # the server's proxy set, by class
        # By client. Their own pools are kept only if they will be scored.
        self.heads: dict[int, Head] = {}
        self.parts: dict[int, list[Local]] = {}
        self.pools: dict[int, Pool] = {}

    def client_step(self, clients: Sequence[Client], round: Round) -> list[Update]:
        held = {label: len(images) for label, images in self.samples.items()}
        uploads = []
        for client in clients:
            queries = self.queries(client.x)
            pool = self.train_global(client, queries)
            self.train_local(client, queries, pool, round.task)
            if self.setup.local_models:
                self.pools[client.id] = pool
            upload = {
                "pool": pool,
                "classes": client.y.unique(),
                "samples": self.donate(client, held),
            }
            if self.scoring == "server":
                upload["head"] = self.heads[client.id]
            uploads.append(upload)
        return uploads

    def server_step(self, uploads: Sequence[Update], round: Round) -> None:
        for upload in uploads:
            for label, images in upload["samples"].items():
                kept = [self.samples[label]] if label in self.samples else []
                self.samples[label] = torch.cat([*kept, images])  # type: ignore[assignment,list-item]
        classes = torch.cat([upload["classes"] for upload in uploads]).unique()
        self.seen = torch.cat([self.seen, classes]).unique()
        by_class = [self.samples[label] for label in classes.tolist()]
        x: Any = torch.cat(by_class)  # type: ignore[arg-type]
        y = classes.repeat_interleave(classes.new_tensor([len(images) for images in by_class]))
        queries = self.queries(x)
        self.fused = self.fuse([Pool(*upload["pool"]) for upload in uploads], x, queries)
        if self.scoring == "server":
            self.head = self.tune(uploads[0]["head"], self.features(x, queries, self.fused), y)

    def sent_back(self) -> Any:
        return self.fused

    def scores(self, x: LazyImages, client: int | None = None) -> Tensor:
        queries = self.queries(x)
        if client is None and self.scoring == "server":
            return model.logits(self.head, self.features(x, queries, self.fused), self.seen)
        pool = self.fused if client is None else self.pools[client]
        parts = [
            part for k in (self.parts if client is None else [client]) for part in self.parts[k]
        ]
        return self._prompted(
            lambda images, prompts: model.personal_scores(
                self.network, images, prompts, parts, self.setup.classes
            ),
            x,
            queries,
            pool,
        )

    def state(self) -> dict[str, Any]:
        names = ("fused", "head", "seen", "samples", "heads", "parts", "pools")
        return {name: getattr(self, name) for name in names}

    def restore(self, state: dict[str, Any]) -> None:
        state = trees.copied(state, self.setup.device)
        self.head, self.seen = state["head"], state["seen"]
        self.samples, self.heads = state["samples"], state["heads"]
        self.fused = Pool(*state["fused"])
        self.parts = {k: [Local(*part) for part in own] for k, own in state["parts"].items()}
        self.pools = {k: Pool(*pool) for k, pool in state["pools"].items()}

    # The parts of a round, in order.

    def queries(self, x: LazyImages) -> Tensor:
        """The class token without prompts. A pool of one offers no choice, and so costs no pass."""
        if self.pool == 1:
            return torch.zeros(len(x), self.network.width, device=self.setup.device)
        return torch.cat([self.network.tokens(b)[:, 0].clone() for b in x.split(self.batch_size)])

    def features(self, x: LazyImages, queries: Tensor, pool: Pool) -> Tensor:
        return self._prompted(self.network.features, x, queries, pool)

    def train_global(self, client: Client, queries: Tensor) -> Pool:
        """Phase 1: the received pool, and the client's own head for it."""
        classes = client.y.unique()

        def loss(rows: Tensor, prompts: Tensor, keys: Tensor, *head: Tensor) -> Tensor:
            chosen, nearness = model.choose(Pool(prompts, keys), _at(queries, rows), self.top)
            out = model.logits(
                head, self.network.features(self._batch(client, rows), chosen), classes
            )
            return cross_entropy(out, _at(client.y, rows)) - self.pull * nearness.mean()

        start = [*self.fused, *self.heads.get(client.id, self.head)]
        prompts, keys, *head = self.optimiser.fit(start, loss, len(client.y), self.setup.epochs)
        self.heads[client.id] = head
        return Pool(prompts, keys)

    def train_local(self, client: Client, queries: Tensor, pool: Pool, task: int) -> None:
        """Phase 2: a key and a prefix for each class, and this task's head, under a fixed pool."""
        classes, own = client.y.unique(), self.parts.setdefault(client.id, [])
        head = own[-1].head if own else self.heads[client.id]
        earlier = own.pop() if own and own[-1].task == task else None
        if earlier and torch.equal(earlier.classes, classes):
            prefixes = earlier.prefixes
        else:
            prefixes = self._drawn(len(classes), len(PREFIXED), 2, self.length, self.network.width)

        # A key is in no loss but its cosine to its class's features, and this is that optimum.
        directions = normalize(self.features(client.x, queries, pool), dim=1)
        keys = torch.stack([directions[client.y == label].mean(0) for label in classes])

        def loss(rows: Tensor, prefixes: Tensor, *head: Tensor) -> Tensor:
            y, (prompts, _) = _at(client.y, rows), model.choose(pool, _at(queries, rows), self.top)
            chosen = model.own_prefixes(prefixes, classes, y)
            features = self.network.features(self._batch(client, rows), prompts, chosen)
            return cross_entropy(model.logits(head, features, classes), y)

        prefixes, *head = self.optimiser.fit(
            [prefixes, *head], loss, len(client.y), self.setup.epochs
        )
        own.append(Local(task, classes, keys, prefixes, head))

    def donate(self, client: Client, held: dict[int, int]) -> dict[int, LazyImages]:
        """Training images of the classes that the server is short of. It adds them to `held`."""
        given = {}
        for label in client.y.unique().tolist():
            if (lacking := self.proxy - held.get(label, 0)) <= 0:
                continue
            rows = (client.y == label).nonzero()[:, 0].cpu()
            if label in self.samples:  # some of them may have gone in an earlier round
                rows = rows[~torch.isin(client.x.rows[rows], self.samples[label].rows)]
            rows = rows[torch.randperm(len(rows), generator=self.setup.generator)[:lacking]]
            if len(rows):
                given[label] = client.x.subset(rows)
                held[label] = held.get(label, 0) + len(rows)
        return given

    def fuse(self, pools: Sequence[Pool], x: LazyImages, queries: Tensor) -> Pool:
        """Distil all pools into the first. Only the prompts that a proxy image selects move."""
        if len(pools) == 1:
            return pools[0]

        def loss(rows: Tensor, prompts: Tensor) -> Tensor:
            return self.fusion_loss(
                Pool(prompts, pools[0].keys), pools, x[rows], _at(queries, rows)
            )

        (prompts,) = self.optimiser.fit([pools[0].prompts], loss, len(x), self.fusion_epochs)
        return Pool(prompts, pools[0].keys)

    def fusion_loss(
        self, student: Pool, teachers: Sequence[Pool], x: Tensor, queries: Tensor
    ) -> Tensor:
        """The squared differences between the ViT's outputs, summed over teachers and tokens."""
        out, *targets = (
            self.network.tokens(x, model.choose(pool, queries, self.top)[0])
            for pool in (student, *teachers)
        )
        return torch.stack([(out - target).square().sum() for target in targets]).sum()

    def tune(self, head: Head, features: Tensor, y: Tensor) -> Head:
        def loss(rows: Tensor, *head: Tensor) -> Tensor:
            return cross_entropy(model.logits(head, _at(features, rows), self.seen), _at(y, rows))

        return self.optimiser.fit(head, loss, len(y), self.fusion_epochs)

    def _prompted(
        self, run: Callable[[Tensor, Tensor], Tensor], x: LazyImages, queries: Tensor, pool: Pool
    ) -> Tensor:
        """`run(images, their global prompts)`, one batch at a time."""
        batches = zip(x.split(self.batch_size), queries.split(self.batch_size), strict=True)
        return torch.cat([run(b, model.choose(pool, q, self.top)[0]) for b, q in batches])

    def _batch(self, client: Client, rows: Tensor) -> Tensor:
        return augmented(client.x[rows], self.setup.generator) if self.augment else client.x[rows]

    def _drawn(self, *shape: int) -> Tensor:
        return model.uniform(self.setup.generator, *shape).to(self.setup.device)
