"""Many VAEs at once: `training.train_one` and `VAE.loss`, made fast."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fclkit._utils import devices
from fclkit._utils.adam import adam_step
from fclkit.errors import FclkitError
from fclkit.fedae.training import NOISE_STEPS, PADDING, Draws, Hyperparameters, Student
from fclkit.fedae.vae import PRIOR_WEIGHT, VAE, consensus
from fclkit.fedae.workers import in_stacks

CPU_ROWS, CARD_ROWS = 256, 2048  # scored at a time
# torch's MKL leaves AVX-512 unused on AMD's processors. Anywhere else it matches or beats NumPy.
IN_NUMPY = (
    "AMD" in devices.hardware(torch.device("cpu"))
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
)

_tanh_backward = torch.ops.aten.tanh_backward.default
_sigmoid_backward = torch.ops.aten.sigmoid_backward.default


def anomaly_scores(vaes: Sequence[VAE], x: Tensor) -> Tensor:
    """(rows, VAEs): every VAE's loss on every row, at the latent mean."""
    blocks = x.split(CPU_ROWS if x.device.type == "cpu" else CARD_ROWS)

    def score(some: Sequence[VAE]) -> list[Tensor]:
        stack = VAE.stack(some)
        return list(torch.cat([stack.loss(block) for block in blocks], dim=1))

    return torch.stack(in_stacks(score, vaes, like=vaes[0]), dim=1)


def train(students: Sequence[Student], hyper: Hyperparameters) -> list[VAE]:
    """Each student's VAE after training. They share a shape and a device, but not a size."""
    if not students:
        return []
    order = sorted(range(len(students)), key=lambda index: -len(students[index].x))
    work = partial(_train_stack, hyper=hyper)
    trained = in_stacks(work, [students[index] for index in order], like=students[0].vae)
    by_index = dict(zip(order, trained, strict=True))
    return [by_index[index] for index in range(len(students))]


class Stack(NamedTuple):
    """VAEs in training. Each list has their layers' matrices and biases, with a row for each."""

    weights: list[Tensor]
    gradients: list[Tensor]
    means: list[Tensor]  # Adam's two moments
    squares: list[Tensor]

    @classmethod
    def of(cls, vaes: Sequence[VAE]) -> "Stack":
        by_vae = [vae.parameters() for vae in vaes]
        weights = [torch.stack(parts) for parts in zip(*by_vae, strict=True)]
        return cls(weights, *([torch.zeros_like(part) for part in weights] for _ in range(3)))

    def step(
        self, rows: Tensor, noise: Tensor, share: Tensor, count: Tensor, hyper: Hyperparameters
    ) -> None:
        """One step of Adam, in place. `count` holds the number of steps so far.

        All that changes between steps is in tensors, and none is read on the host. So a CUDA
        graph can capture this call, and replay it on new contents.
        """
        _gradients(self.weights, self.gradients, rows, noise, share)
        adam_step(*self, count.add_(1), hyper.lr, hyper.weight_decay)


def _train_stack(students: Sequence[Student], hyper: Hyperparameters) -> list[VAE]:
    """They come longest first and step together, and each leaves after its own last step."""
    shape = students[0].vae.shape
    draws = [Draws(student, hyper) for student in students]
    table = torch.cat([rows_and_pulls(student, hyper.distillation) for student in students])
    batches, shares = _schedule(students, draws)
    live = Stack.of([student.vae for student in students])
    weights, count = live.weights, torch.zeros((), device=table.device)
    with torch.inference_mode():
        for step in range(len(batches)):
            while len(draws[-1].batches) == step:
                draws.pop()
                live = Stack(*([part[:-1] for part in parts] for parts in live))
            active = len(draws)
            if step % NOISE_STEPS == 0:
                noise = torch.stack([own.noise() for own in draws], dim=1)
            rows = torch.embedding(table, batches[step, :active])
            live.step(rows, noise[step % NOISE_STEPS, :active], shares[step, :active], count, hyper)

    trained = torch.cat([part.flatten(1) for part in weights], dim=1)
    # A loss that is not finite leaves weights that are not, so one look at the end is enough.
    for student, finite in zip(students, trained.isfinite().all(dim=1).tolist(), strict=True):
        if not finite:
            raise FclkitError(
                f"FedAE's loss turned NaN for {student.name}. Lower fedae.lr (now {hyper.lr:g}) or "
                f"fedae.distillation (now {hyper.distillation:g})."
            )
    return [VAE(shape, row.clone()) for row in trained]


def rows_and_pulls(student: Student, distillation: float) -> Tensor:
    """Each row, followed by all that its KL terms need: precision, pull and weight.

    A term a * KL(q || N(m, v)) has the gradient (a / v) * mean - a * m / v in q's mean, and
    ((a / v) * variance - a) / 2 in its log-variance. The prior's term and the teachers' add up.
    """
    rows, latent = len(student.x), student.vae.shape.latent
    precision = student.x.new_full((rows, latent), PRIOR_WEIGHT)
    pull = student.x.new_zeros((rows, latent))
    weight = student.x.new_full((rows, 1), PRIOR_WEIGHT)
    if student.teachers:
        teacher = consensus(student.teachers, student.x)
        teacher_precision = distillation * (-teacher.log_variance).exp()
        precision += teacher_precision
        pull += teacher_precision * teacher.mean
        weight += distillation
    return torch.cat([student.x, precision, pull, weight], dim=1)


def _schedule(students: Sequence[Student], draws: Sequence[Draws]) -> tuple[Tensor, Tensor]:
    """Rows of the table (steps, VAEs, batch), and their shares of a loss (steps, VAEs, 1, batch).

    Padding repeats a student's first row with a share of zero, so a short batch is exact.
    """
    batches = pad_sequence([own.batches for own in draws], padding_value=PADDING)
    real = (batches != PADDING).to(students[0].x.dtype)
    shares = real / real.sum(dim=2, keepdim=True).clamp(min=1)
    sizes = torch.tensor([len(student.x) for student in students], device=batches.device)
    return batches.clamp(min=0) + (sizes.cumsum(0) - sizes)[:, None], shares[:, :, None]


def product(a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    if not (IN_NUMPY and a.is_cpu):
        return torch.bmm(a, b, out=out)
    with np.errstate(all="ignore"):  # a loss that is not finite gets its own message
        into = None if out is None else out.numpy()
        return torch.from_numpy(np.matmul(a.numpy(), b.numpy(), out=into))


def _tanh_layer(bias: Tensor, matrix: Tensor, x: Tensor) -> Tensor:
    """As tanh(a) = 2 sigmoid(2a) − 1, since a CPU's sigmoid is three times as fast."""
    return product(matrix, x).add_(bias).mul_(2).sigmoid_().mul_(2).sub_(1)


def _gradients(
    weights: list[Tensor], gradients: list[Tensor], rows: Tensor, noise: Tensor, share: Tensor
) -> None:
    """Write the gradient of `VAE.loss` into `gradients`.

    Samples are columns here, (students, units, batch): the products with a few dozen samples are
    fastest that way round.
    """
    w1, b1, w2, b2, w3, b3, w4, b4 = weights
    width, latent = w1.shape[2], w3.shape[2]
    x, precision, pull, weight = rows.mT.contiguous().split([width, latent, latent, 1], dim=1)

    encoded = _tanh_layer(b1, w1, x)
    mean, log_variance = product(w2, encoded).add_(b2).chunk(2, dim=1)
    deviation = log_variance.mul_(0.5).exp_()
    jitter = deviation * noise
    z = mean + jitter
    decoded = _tanh_layer(b3, w3, z)
    output = product(w4, decoded).add_(b4).sigmoid_()

    # d1 to d4 are the gradients in the four layers' outputs, before their activations.
    d4 = _sigmoid_backward((output - x).mul_(2 * share), output)
    d3 = _tanh_backward(product(w4.mT, d4), decoded)
    dz = product(w3.mT, d3)
    d_mean = torch.addcmul(dz, (precision * mean).sub_(pull), share)
    excess = deviation.square_().mul_(precision).sub_(weight)
    d_log_variance = jitter.mul_(dz).addcmul_(excess, share).mul_(0.5)
    d2 = torch.cat([d_mean, d_log_variance], dim=1)
    d1 = _tanh_backward(product(w2.mT, d2), encoded)

    for layer, (delta, inputs) in enumerate([(d1, x), (d2, encoded), (d3, z), (d4, decoded)]):
        product(delta, inputs.mT, out=gradients[2 * layer])
        torch.sum(delta, dim=2, keepdim=True, out=gradients[2 * layer + 1])
