"""Many VAEs at once: `training.train_one` and `VAE.loss`, made fast."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fclkit.errors import FclkitError
from fclkit.fedae.training import NOISE_STEPS, PADDING, Draws, Job, Recipe
from fclkit.fedae.vae import PRIOR_WEIGHT, VAE, consensus
from fclkit.fedae.workers import in_stacks

CPU_ROWS, CARD_ROWS = 256, 2048  # scored at a time

_tanh_backward = torch.ops.aten.tanh_backward.default
_sigmoid_backward = torch.ops.aten.sigmoid_backward.default


def anomaly_scores(vaes: Sequence[VAE], x: Tensor) -> Tensor:
    """(rows, VAEs): every VAE's loss on every row, at the latent mean."""
    blocks = x.split(CPU_ROWS if x.device.type == "cpu" else CARD_ROWS)

    def score(some: Sequence[VAE]) -> list[Tensor]:
        stack = VAE.stack(some)
        return list(torch.cat([stack.loss(block) for block in blocks], dim=1))

    return torch.stack(in_stacks(score, vaes, like=vaes[0]), dim=1)


def train(jobs: Sequence[Job], recipe: Recipe) -> list[VAE]:
    """Each job's VAE after training. The jobs share a shape and a device, but not a size."""
    if not jobs:
        return []
    order = sorted(range(len(jobs)), key=lambda index: -len(jobs[index].x))
    work = partial(_train_stack, recipe=recipe)
    trained = in_stacks(work, [jobs[index] for index in order], like=jobs[0].vae)
    by_index = dict(zip(order, trained, strict=True))
    return [by_index[index] for index in range(len(jobs))]


def _train_stack(jobs: Sequence[Job], recipe: Recipe) -> list[VAE]:
    """The jobs come longest first and step together, and each leaves after its own last step."""
    shape = jobs[0].vae.shape
    draws = [Draws(job, recipe) for job in jobs]
    table = torch.cat([_rows_and_pulls(job, recipe.distillation) for job in jobs])
    batches, shares = _schedule(jobs, draws)

    by_job = [job.vae.parameters() for job in jobs]
    weights = [torch.stack(parts) for parts in zip(*by_job, strict=True)]
    # The weights, their gradients and Adam's two moments, of the jobs that have steps left.
    live = [weights, *([torch.zeros_like(part) for part in weights] for _ in range(3))]
    count = torch.zeros((), device=table.device)
    with torch.inference_mode():
        for step in range(len(batches)):
            while len(draws[-1].batches) == step:
                draws.pop()
                live = [[part[:-1] for part in parts] for parts in live]
            active = len(draws)
            if step % NOISE_STEPS == 0:
                noise = torch.stack([job_draws.noise() for job_draws in draws], dim=1)
            rows = torch.embedding(table, batches[step, :active])
            _gradients(
                live[0], live[1], rows, noise[step % NOISE_STEPS, :active], shares[step, :active]
            )
            _adam(live, count.add_(1), recipe)

    trained = torch.cat([part.flatten(1) for part in weights], dim=1)
    # A loss that is not finite leaves weights that are not, so one look at the end is enough.
    for job, finite in zip(jobs, trained.isfinite().all(dim=1).tolist(), strict=True):
        if not finite:
            raise FclkitError(
                f"FedAE's loss turned NaN for {job.name}. Lower fedae.lr (now {recipe.lr:g}) or "
                f"fedae.distillation (now {recipe.distillation:g})."
            )
    return [VAE(shape, row.clone()) for row in trained]


def _rows_and_pulls(job: Job, distillation: float) -> Tensor:
    """Each row, followed by all that its KL terms need: precision, pull and weight.

    A term a * KL(q || N(m, v)) has the gradient (a / v) * mean - a * m / v in q's mean, and
    ((a / v) * variance - a) / 2 in its log-variance. The prior's term and the teachers' add up.
    """
    rows, latent = len(job.x), job.vae.shape.latent
    precision = job.x.new_full((rows, latent), PRIOR_WEIGHT)
    pull = job.x.new_zeros((rows, latent))
    weight = job.x.new_full((rows, 1), PRIOR_WEIGHT)
    if job.teachers:
        teacher = consensus(job.teachers, job.x)
        teacher_precision = distillation * (-teacher.log_variance).exp()
        precision += teacher_precision
        pull += teacher_precision * teacher.mean
        weight += distillation
    return torch.cat([job.x, precision, pull, weight], dim=1)


def _schedule(jobs: Sequence[Job], draws: Sequence[Draws]) -> tuple[Tensor, Tensor]:
    """Rows of the table (steps, jobs, batch), and their shares of a loss (steps, jobs, 1, batch).

    Padding repeats a job's first row with a share of zero, so a short batch is exact.
    """
    batches = pad_sequence([job_draws.batches for job_draws in draws], padding_value=PADDING)
    real = (batches != PADDING).to(jobs[0].x.dtype)
    shares = real / real.sum(dim=2, keepdim=True).clamp(min=1)
    sizes = torch.tensor([len(job.x) for job in jobs], device=batches.device)
    return batches.clamp(min=0) + (sizes.cumsum(0) - sizes)[:, None], shares[:, :, None]


def _gradients(
    weights: list[Tensor], gradients: list[Tensor], rows: Tensor, noise: Tensor, share: Tensor
) -> None:
    """Write the gradient of `VAE.loss` into `gradients`.

    Samples are columns here, (jobs, units, batch): the products with a few dozen samples are
    fastest that way round.
    """
    w1, b1, w2, b2, w3, b3, w4, b4 = weights
    width, latent = w1.shape[2], w3.shape[2]
    x, precision, pull, weight = rows.mT.contiguous().split([width, latent, latent, 1], dim=1)

    encoded = torch.baddbmm(b1, w1, x).tanh_()
    mean, log_variance = torch.baddbmm(b2, w2, encoded).chunk(2, dim=1)
    deviation = log_variance.mul_(0.5).exp_()
    jitter = deviation * noise
    z = mean + jitter
    decoded = torch.baddbmm(b3, w3, z).tanh_()
    output = torch.baddbmm(b4, w4, decoded).sigmoid_()

    # d1 to d4 are the gradients in the four layers' outputs, before their activations.
    d4 = _sigmoid_backward((output - x).mul_(2 * share), output)
    d3 = _tanh_backward(torch.bmm(w4.mT, d4), decoded)
    dz = torch.bmm(w3.mT, d3)
    d_mean = torch.addcmul(dz, (precision * mean).sub_(pull), share)
    excess = deviation.square_().mul_(precision).sub_(weight)
    d_log_variance = jitter.mul_(dz).addcmul_(excess, share).mul_(0.5)
    d2 = torch.cat([d_mean, d_log_variance], dim=1)
    d1 = _tanh_backward(torch.bmm(w2.mT, d2), encoded)

    for layer, (delta, inputs) in enumerate([(d1, x), (d2, encoded), (d3, z), (d4, decoded)]):
        torch.bmm(delta, inputs.mT, out=gradients[2 * layer])
        torch.sum(delta, dim=2, keepdim=True, out=gradients[2 * layer + 1])


def _adam(live: list[list[Tensor]], count: Tensor, recipe: Recipe) -> None:
    """The kernel behind `torch.optim.Adam(fused=True)`, without its bookkeeping in Python."""
    weights, gradients, first_moments, second_moments = live
    torch._fused_adam_(
        weights,
        gradients,
        first_moments,
        second_moments,
        [],
        [count] * len(weights),
        lr=recipe.lr,
        beta1=0.9,
        beta2=0.999,
        weight_decay=recipe.weight_decay,
        eps=1e-8,
        amsgrad=False,
        maximize=False,
    )
