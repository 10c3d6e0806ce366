"""FedAE behind the method protocol: personalization at clients, and fusion on the server."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from fclkit._utils import moments
from fclkit._utils.checks import Count, NonNegative, Positive
from fclkit.fedae import stacked
from fclkit.fedae.scaling import Scale
from fclkit.fedae.training import Hyperparameters, Student
from fclkit.fedae.vae import VAE, Shape
from fclkit.method import Client, Method, Round, Setup, setting

Shelf = dict[int, VAE]  # by class
Size = Annotated[Count, Field(le=4096)]
SEEDS = 2**62


@dataclass(eq=False, kw_only=True)
class FedAE(Method):
    """One VAE a class; a row belongs to the class whose VAE finds it least anomalous.

    After training, `shared[label]` is a global VAE, `local[client][label]` is a client's, and
    they work on `scaled(x)`.
    """

    # "paper" is the supplement, or the authors' code where the supplement is silent.
    personalize: bool = setting(True, "paper")
    fusion: Literal["distill", "average"] = setting("distill", "paper")
    pseudo_samples: Annotated[Count, Field(le=10_000)] = setting(100, "paper")
    distillation: NonNegative = setting(0.05, "paper")
    lr: Positive = setting(1e-3, "paper")
    weight_decay: NonNegative = setting(1e-3, "paper")
    batch_size: Size = setting(32, "paper")
    hidden: Size = setting(256, "paper")
    latent: Size = setting(128, "paper")
    scaling: Literal["logistic", "none"] = setting("logistic")
    score: Literal["mean", "draw"] | None = setting(None)  # by default "mean"
    latents: Literal["gaussian", "uniform"] | None = setting(None)  # by default "gaussian"

    label = "FedAE"
    version = 1
    keeps = "a VAE per class, at each client and on the server"
    sends = "its VAEs of the round's classes"

    def __post_init__(self) -> None:
        self.takes = "features" if self.scaling == "none" else "standardised"

    def start(self, setup: Setup) -> None:
        self.setup = setup
        self.shape = Shape(setup.width, self.hidden, self.latent)
        self.hyper = Hyperparameters(
            epochs=setup.epochs,
            batch_size=self.batch_size,
            lr=self.lr,
            weight_decay=self.weight_decay,
            distillation=self.distillation,
        )
        self.scale: Scale | None = None
        self.shared: Shelf = {}
        self.local: dict[int, Shelf] = {}

    def scaled(self, x: Tensor) -> Tensor:
        return x if self.scale is None else self.scale.apply(x)

    def client_step(self, clients: Sequence[Client], round: Round) -> list[Any]:
        sent: list[dict[str, Any]] = [{} for _ in clients]
        if self.scale is None and self.scaling == "logistic":
            # Agreed once, among the first round's clients. Fusion never needs it.
            self.scale = Scale.pooled([client.x for client in clients])
            sent = [{"totals": moments.totals(client.x)} for client in clients]
        students: dict[tuple[int, int], Student] = {}
        for client in clients:
            self._receive(client.id)
            x = self.scaled(client.x)
            for label in client.y.unique().tolist():
                name = _name(label, f"at client {client.id + 1}", round)
                rows = x[client.y == label]
                students[client.id, label] = self._local_student(client.id, label, rows, name)
        trained = stacked.train(list(students.values()), self.hyper)
        for (holder, label), vae in zip(students, trained, strict=True):
            self.local[holder][label] = vae
        # A client sends what it holds of any class that is trained now, even if not by itself.
        current = {label for _, label in students}
        for client, upload in zip(clients, sent, strict=True):
            own = self.local[client.id]
            upload |= _pack({label: own[label] for label in current & own.keys()})
        return sent

    def _receive(self, client: int) -> None:
        """Adopt the global VAEs that the client lacks; without personalization, all of them."""
        own = self.local.get(client, {})
        self.local[client] = self.shared | own if self.personalize else own | self.shared

    def _local_student(self, client: int, label: int, x: Tensor, name: str) -> Student:
        own = self.local[client].get(label)
        vae = own or VAE.new(self.shape, self.setup.generator, self.setup.device)
        if label not in self.shared or not self.personalize:
            return Student(vae, x, (), self._draw(SEEDS), name)
        teachers = (self.shared[label],)
        rows = torch.cat([x, self._pseudo_samples(teachers)])
        return Student(vae, rows, teachers, self._draw(SEEDS), name)

    def server_step(self, uploads: Sequence[Any], round: Round) -> None:
        received: dict[int, list[VAE]] = defaultdict(list)
        for upload in uploads:
            for label, weights in zip(upload["classes"], upload["weights"], strict=True):
                received[label].append(VAE(self.shape, weights))
        students: dict[int, Student] = {}
        for label, vaes in sorted(received.items()):
            previous = self.shared.get(label)
            if len(vaes) == 1 and previous is None:
                self.shared[label] = vaes[0]
            elif self.fusion == "average":
                self.shared[label] = VAE(self.shape, VAE.stack(vaes).weights.mean(0))
            else:
                students[label] = self._fusion_student(
                    vaes, previous, _name(label, "on the server", round)
                )
        self.shared.update(
            zip(students, stacked.train(list(students.values()), self.hyper), strict=True)
        )
        scale = self.scale if "totals" in uploads[0] else None
        self.news = [self.shared[label].weights for label in received], scale

    def sent_back(self) -> Any:
        return self.news

    def _fusion_student(self, vaes: list[VAE], previous: VAE | None, name: str) -> Student:
        start = previous or vaes[self._draw(len(vaes))]
        teachers = (*vaes, previous) if previous else tuple(vaes)
        return Student(start, self._pseudo_samples(teachers), teachers, self._draw(SEEDS), name)

    def _pseudo_samples(self, vaes: Sequence[VAE]) -> Tensor:
        """What each decoder makes of the same latents."""
        z, generator = torch.empty(self.pseudo_samples, self.shape.latent), self.setup.generator
        if self.latents == "uniform":
            z.uniform_(-1, 1, generator=generator)
        else:
            z.normal_(generator=generator)
        return torch.cat([vae.decode(z.to(self.setup.device)) for vae in vaes])

    def _draw(self, below: int) -> int:
        return int(torch.randint(below, (), generator=self.setup.generator))

    def scores(self, x: Tensor, client: int | None = None) -> Tensor:
        shelf = self.shared if client is None else self.local.get(client, {})
        scores = x.new_full((len(x), self.setup.classes), -torch.inf)
        if shelf:
            labels = sorted(shelf)
            vaes = [shelf[label] for label in labels]
            score = self._at_a_draw if self.score == "draw" else stacked.anomaly_scores
            scores[:, labels] = -score(vaes, self.scaled(x))
        return scores

    def _at_a_draw(self, vaes: Sequence[VAE], x: Tensor) -> Tensor:
        """Each VAE's loss at one random latent. Testing must not change training's draws."""
        generator = self.setup.generator.clone_state()
        noises = (torch.randn(len(x), self.latent, generator=generator).to(x) for _ in vaes)
        return torch.stack([vae.loss(x, next(noises)) for vae in vaes], dim=1)

    def state(self) -> Any:
        return {
            "scale": list(self.scale or ()),
            "shared": _pack(self.shared),
            "clients": list(self.local),
            "local": [_pack(shelf) for shelf in self.local.values()],
        }

    def restore(self, state: Any) -> None:
        device = self.setup.device
        moved: dict[int, VAE] = {}  # an adopted VAE stays one object, however many hold it

        def unpack(packed: dict[str, Any]) -> Shelf:
            for weights in packed["weights"]:
                if id(weights) not in moved:
                    moved[id(weights)] = VAE(self.shape, weights.to(device, copy=True))
            vaes = (moved[id(weights)] for weights in packed["weights"])
            return dict(zip(packed["classes"], vaes, strict=True))

        scale = [part.to(device, copy=True) for part in state["scale"]]
        self.scale = Scale(*scale) if scale else None
        self.shared = unpack(state["shared"])
        self.local = dict(zip(state["clients"], map(unpack, state["local"]), strict=True))


def _pack(shelf: Shelf) -> dict[str, Any]:
    labels = sorted(shelf)
    return {"classes": labels, "weights": [shelf[label].weights for label in labels]}


def _name(label: int, place: str, round: Round) -> str:
    return (
        f"class {label} (counting sorted labels from 0) {place}, "
        f"in round {round.index + 1} of task {round.task + 1}"
    )
