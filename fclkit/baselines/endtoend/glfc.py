"""GLFC's parts that need images: perturbed prototypes, and the proxy server."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot

from fclkit._utils.checks import Count, Whole
from fclkit.baselines.endtoend.augmentation import Augmentation
from fclkit.baselines.endtoend.inversion import Encoder, resized
from fclkit.baselines.endtoend.methods import ImageFedAvg
from fclkit.baselines.endtoend.network import PIXELS_AT_ONCE, normalised
from fclkit.baselines.fedavg import Update
from fclkit.baselines.glfc import GLFC, Teacher, herd
from fclkit.baselines.stack import Stack
from fclkit.method import Client, Round, Setup, setting

PERTURBATION_RATE = 0.2


@dataclass(eq=False, kw_only=True)
class ImageGLFC(ImageFedAvg, GLFC):
    """A client that notices a new task sends one image a class, as a gradient.

    The proxy server recovers these, and scores every global model on them. The best one of a task
    is the next task's teacher.
    """

    perturbation_steps: Whole = setting(50, "paper")
    inversion_steps: Count = setting(250, "paper")

    label = "GLFC (resnet18)"
    keeps = "real samples at each client; network weights; a teacher; recovered images"
    sends = "network weights; gradients from which one image a class is recovered"
    learned = (*GLFC.learned, "recovered", "best", "signalled")
    augmentation = Augmentation(brightness=0.247)

    def start(self, setup: Setup) -> None:
        super().start(setup)
        self.encoder = Encoder(setup.classes, setup.generator, setup.device)
        self.recovered: dict[str, Any] = {}  # x and y, and the task that they come from
        self.best: dict[str, Any] = {}  # a global model, and its accuracy on those
        self.signalled: dict[str, int] = {}  # by client, the last task that it noticed
        self.pending: dict[int, Client] = {}  # within a round: whose prototypes are due

    def next_teacher(self) -> dict[str, Tensor]:
        return self.best["model"] if self.best else super().next_teacher()

    def notices_task(self, client: Client) -> bool:
        noticed = super().notices_task(client)
        if noticed and self.signalled.get(str(client.id)) != self.task:
            self.signalled[str(client.id)] = self.task
            self.pending[client.id] = client  # its rows of this task, without the exemplars
        return noticed

    def teacher_on(self, stack: Stack, truth: Tensor) -> Teacher:
        """The teacher sees the same augmented batch as the student."""
        layers = self.network.layers(self.teacher["weights"])

        def targets(rows: Tensor, batch: Tensor) -> Tensor:
            _, logits = self.network.evaluate(layers, batch[0])
            return logits.sigmoid().where(self.teacher["seen"], truth[rows])

        return targets

    def upload(self, client: Client, weights: Tensor, round: Round) -> Update:
        upload, own = super().upload(client, weights, round), self.pending.pop(client.id, None)
        if own is None:
            return upload
        labels = own.y.unique()
        images = self.perturbed(self.prototypes(own, weights), labels, weights)
        return upload | {"gradients": list(map(self.encoder.gradient, images, labels.tolist()))}

    def prototypes(self, client: Client, weights: Tensor) -> Tensor:
        """For each class, the image whose features are nearest their mean."""
        features, _ = self.network.outputs(weights, client.x)
        groups = [(client.y == label).nonzero()[:, 0] for label in client.y.unique()]
        typical = [rows[herd(features[rows].cpu().numpy(), 1)] for rows in groups]
        return normalised(client.x[torch.cat(typical)])

    @torch.enable_grad()
    def perturbed(self, images: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        """Moved downhill on the client's own loss."""
        layers = self.network.layers(weights)
        truth = one_hot(labels, len(self.seen))[:, self.seen].float()
        for _ in range(self.perturbation_steps):
            images = images.detach().requires_grad_()
            logits = self.network.evaluate(layers, images)[1][:, self.seen]
            loss = binary_cross_entropy_with_logits(logits, truth) * len(images)  # each as if alone
            images = images - PERTURBATION_RATE * torch.autograd.grad(loss, images)[0]
        return images.detach()

    def server_step(self, uploads: Sequence[Update], round: Round) -> None:
        super().server_step(uploads, round)
        if gradients := [one for upload in uploads for one in upload.get("gradients", ())]:
            self._recover(gradients, round.task)
        if self.recovered:
            model = {"weights": self.weights, "seen": self.seen}
            accuracy = self.proxy_accuracy(model)
            if not self.best or accuracy >= self.best["accuracy"]:
                self.best = {"model": model, "accuracy": accuracy}

    def _recover(self, gradients: list[list[Tensor]], task: int) -> None:
        found = [
            self.encoder.invert(one, self.inversion_steps, self.setup.generator)
            for one in gradients
        ]
        x = torch.cat([images for images, _ in found])
        y = torch.tensor([label for images, label in found for _ in images], device=x.device)
        late = self.recovered.get("task") == task  # from a client that was not drawn before
        if late:
            x, y = torch.cat([self.recovered["x"], x]), torch.cat([self.recovered["y"], y])
        self.recovered = {"task": task, "x": x, "y": y}
        self.best = (
            self.best | {"accuracy": self.proxy_accuracy(self.best["model"])} if late else {}
        )

    def proxy_accuracy(self, model: dict[str, Tensor]) -> float:
        layers, size = self.network.layers(model["weights"]), self.image_size
        batches = self.recovered["x"].split(max(1, PIXELS_AT_ONCE // size**2))
        logits = torch.cat([self.network.evaluate(layers, resized(b, size))[1] for b in batches])
        guesses = logits.masked_fill(~model["seen"], -torch.inf).argmax(1)
        return float((guesses == self.recovered["y"]).float().mean())
