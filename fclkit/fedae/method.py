"""FedAE behind the method protocol: personalization at clients, and fusion on the server."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fclkit.errors import unknown
from fclkit.fedae import stacked
from fclkit.fedae.scaling import Scale
from fclkit.fedae.settings import SETTINGS
from fclkit.fedae.training import Job, Recipe
from fclkit.fedae.vae import VAE, Shape
from fclkit.method import Client, Method, Round, Setup

Shelf = dict[int, VAE]  # by class
SEEDS = 2**62


class FedAE(Method):
    """One VAE a class; a row belongs to the class whose VAE finds it least anomalous.

    Takes the keywords of `settings.SETTINGS`. After training, `shared[label]` is a global VAE,
    `local[client][label]` is a client's, and they work on `scaled(x)`.
    """

    name = "FedAE"
    keeps = "a VAE per class, at each client and on the server"
    sends = "its VAEs of the round's classes"

    def __init__(self, **settings: Any) -> None:
        for key in settings:
            if key not in SETTINGS:
                raise unknown("setting of FedAE", key, SETTINGS)
        self.settings = {
            key: setting.rule.check(f"fedae.{key}", settings.get(key, setting.default))
            for key, setting in SETTINGS.items()
        }

    def start(self, setup: Setup) -> None:
        self.setup = setup
        self.shape = Shape(setup.width, self.settings["hidden"], self.settings["latent"])
        self.recipe = Recipe(
            epochs=setup.epochs,
            batch_size=self.settings["batch_size"],
            lr=self.settings["lr"],
            weight_decay=self.settings["weight_decay"],
            distillation=self.settings["distillation"],
        )
        self.scale: Scale | None = None
        self.shared: Shelf = {}
        self.local: dict[int, Shelf] = {}

    def scaled(self, x: Tensor) -> Tensor:
        return x if self.scale is None else self.scale.apply(x)

    def client_step(self, clients: Sequence[Client], round: Round) -> list[Any]:
        if self.scale is None and self.settings["scaling"] == "logistic" and clients:
            # Agreed once, among the first round's clients. Fusion never needs it.
            self.scale = Scale.pooled([client.x for client in clients])
        jobs: dict[tuple[int, int], Job] = {}
        for client in clients:
            self._receive(client.id)
            x = self.scaled(client.x)
            for label in client.y.unique().tolist():
                name = _name(label, f"at client {client.id + 1}", round)
                rows = x[client.y == label]
                jobs[client.id, label] = self._local_job(client.id, label, rows, name)
        trained = stacked.train(list(jobs.values()), self.recipe)
        for (holder, label), vae in zip(jobs, trained, strict=True):
            self.local[holder][label] = vae
        # A client sends what it holds of any class that is trained now, even if not by itself.
        current = {label for _, label in jobs}
        shelves = (self.local[client.id] for client in clients)
        return [_pack({label: own[label] for label in current & own.keys()}) for own in shelves]

    def _receive(self, client: int) -> None:
        """Adopt the global VAEs that the client lacks; without personalization, all of them."""
        own = self.local.get(client, {})
        personalize = self.settings["personalize"]
        self.local[client] = self.shared | own if personalize else own | self.shared

    def _local_job(self, client: int, label: int, x: Tensor, name: str) -> Job:
        own = self.local[client].get(label)
        vae = own or VAE.new(self.shape, self.setup.generator, self.setup.device)
        if label not in self.shared or not self.settings["personalize"]:
            return Job(vae, x, (), self._draw(SEEDS), name)
        teachers = (self.shared[label],)
        rows = torch.cat([x, self._pseudo_samples(teachers)])
        return Job(vae, rows, teachers, self._draw(SEEDS), name)

    def server_step(self, uploads: Sequence[Any], round: Round) -> None:
        received: dict[int, list[VAE]] = defaultdict(list)
        for upload in uploads:
            for label, weights in zip(upload["classes"], upload["weights"], strict=True):
                received[label].append(VAE(self.shape, weights))
        jobs: dict[int, Job] = {}
        for label, vaes in sorted(received.items()):
            previous = self.shared.get(label)
            if len(vaes) == 1 and previous is None:
                self.shared[label] = vaes[0]
            elif self.settings["fusion"] == "average":
                self.shared[label] = VAE(self.shape, VAE.stack(vaes).weights.mean(0))
            else:
                jobs[label] = self._fusion_job(vaes, previous, _name(label, "on the server", round))
        self.shared.update(zip(jobs, stacked.train(list(jobs.values()), self.recipe), strict=True))

    def _fusion_job(self, vaes: list[VAE], previous: VAE | None, name: str) -> Job:
        student = previous or vaes[self._draw(len(vaes))]
        teachers = (*vaes, previous) if previous else tuple(vaes)
        return Job(student, self._pseudo_samples(teachers), teachers, self._draw(SEEDS), name)

    def _pseudo_samples(self, vaes: Sequence[VAE]) -> Tensor:
        """What each decoder makes of the same Gaussian latents."""
        size = (self.settings["pseudo_samples"], self.shape.latent)
        z = torch.randn(size, generator=self.setup.generator).to(self.setup.device)
        return torch.cat([vae.decode(z) for vae in vaes])

    def _draw(self, below: int) -> int:
        return int(torch.randint(below, (), generator=self.setup.generator))

    def scores(self, x: Tensor, client: int | None = None) -> Tensor:
        shelf = self.shared if client is None else self.local.get(client, {})
        scores = x.new_full((len(x), self.setup.classes), -torch.inf)
        if shelf:
            labels = sorted(shelf)
            vaes = [shelf[label] for label in labels]
            scores[:, labels] = -stacked.anomaly_scores(vaes, self.scaled(x))
        return scores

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
