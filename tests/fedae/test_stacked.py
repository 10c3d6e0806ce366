from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.fx.experimental.proxy_tensor import make_fx

from fclkit import FclkitError
from fclkit.fedae import stacked, workers
from fclkit.fedae.training import PADDING, Draws, Hyperparameters, Student, train_one
from fclkit.fedae.vae import VAE, Shape

SHAPE = Shape(width=7, hidden=9, latent=3)
RAGGED = [(5, 0), (70, 2), (33, 1), (1, 3), (32, 0)]  # rows and teachers


def make_students(sizes, dtype=torch.float64, device="cpu", shape=SHAPE):
    generator = torch.Generator().manual_seed(0)

    def vae():
        return VAE(shape, VAE.new(shape, generator, torch.device(device)).weights.to(dtype))

    return [
        Student(
            vae(),
            torch.rand(rows, shape.width, generator=generator).to(device, dtype),
            tuple(vae() for _ in range(teachers)),
            seed,
            f"student {seed}",
        )
        for seed, (rows, teachers) in enumerate(sizes)
    ]


def assert_same(found, expected, tolerance=1e-11):
    assert len(found) == len(expected)
    for one, other in zip(found, expected, strict=True):
        torch.testing.assert_close(one.weights, other.weights, rtol=0, atol=tolerance)


def assert_follows_the_plain_loop(students, hyper, tolerance=1e-11):
    assert_same(
        stacked.train(students, hyper),
        [train_one(student, hyper) for student in students],
        tolerance,
    )


@pytest.mark.parametrize("in_numpy", [False, True])
@pytest.mark.parametrize("epochs", [1, 2, 3, 7, 17])
def test_a_ragged_stack_follows_separate_training_step_for_step(epochs, in_numpy, monkeypatch):
    monkeypatch.setattr(stacked, "IN_NUMPY", in_numpy)
    assert_follows_the_plain_loop(make_students(RAGGED), Hyperparameters(epochs, distillation=0.3))


@settings(max_examples=15)
@given(
    sizes=st.lists(st.tuples(st.integers(1, 20), st.integers(0, 2)), min_size=1, max_size=4),
    hyper=st.builds(
        Hyperparameters,
        epochs=st.integers(1, 2),
        batch_size=st.integers(1, 25),
        lr=st.sampled_from([1e-3, 0.02]),
        weight_decay=st.sampled_from([0.0, 0.1]),
        distillation=st.sampled_from([0.0, 2.0]),
    ),
)
def test_any_stack_and_recipe_follow_separate_training(sizes, hyper):
    assert_follows_the_plain_loop(make_students(sizes), hyper, 1e-9)


def test_the_papers_network_follows_it_in_float32():
    students = make_students([(40, 1), (20, 0), (33, 2)], torch.float32, shape=Shape(512))
    for student, fast in zip(students, stacked.train(students, Hyperparameters(2)), strict=True):
        plain = train_one(student, Hyperparameters(2)).weights
        assert (fast.weights - plain).norm() < 0.01 * (plain - student.vae.weights).norm()


def test_an_epoch_holds_each_row_once_in_a_new_order():
    (student,) = make_students([(70, 0)])
    first, second = Draws(student, Hyperparameters(2)).batches.view(2, 96)
    assert sorted(first[:70].tolist()) == sorted(second[:70].tolist()) == list(range(70))
    assert first[70:].eq(PADDING).all() and not first.equal(second)


def test_training_leaves_its_inputs_and_the_global_generator_alone():
    students, state = make_students([(9, 1)]), torch.get_rng_state()
    (trained,) = stacked.train(students, Hyperparameters(2))
    assert not trained.weights.equal(students[0].vae.weights)
    assert_same([students[0].vae], [make_students([(9, 1)])[0].vae], 0)
    assert torch.get_rng_state().equal(state)


def test_teachers_run_once_whatever_the_epochs(monkeypatch):
    encode, calls = VAE.encode, []
    monkeypatch.setattr(VAE, "encode", lambda vae, x: calls.append(len(x)) or encode(vae, x))
    stacked.train(make_students([(70, 2)]), Hyperparameters(5))
    assert calls == [70, 70]


def test_nan_names_the_job_that_has_it_and_not_its_neighbour():
    students = make_students(RAGGED)
    students[2] = replace(students[2], x=students[2].x * torch.nan)
    with pytest.raises(FclkitError, match=r"NaN for student 2\. Lower fedae\.lr"):
        stacked.train(students, Hyperparameters(1))


def fit_at_most(limit, monkeypatch):
    train_stack, tried = stacked._train_stack, []

    def cramped(students, hyper):
        tried.append(len(students))
        trained = train_stack(students, hyper)  # so that the failure comes after work was done
        if len(students) > limit:
            raise torch.OutOfMemoryError
        return trained

    monkeypatch.setattr(stacked, "_train_stack", cramped)
    return tried


def test_a_stack_that_runs_out_of_memory_shrinks_to_the_same_result(monkeypatch):
    expected = stacked.train(make_students(RAGGED), Hyperparameters(7))
    tried = fit_at_most(2, monkeypatch)
    assert_same(stacked.train(make_students(RAGGED), Hyperparameters(7)), expected)
    assert tried == [5, 2, 3, 1, 2]


def test_no_memory_for_one_vae_is_a_clear_error(monkeypatch):
    fit_at_most(0, monkeypatch)
    with pytest.raises(FclkitError, match="device=cpu"):
        stacked.train(make_students(RAGGED), Hyperparameters(1))


def test_scores_are_each_vaes_loss_in_any_batch_and_order(monkeypatch):
    monkeypatch.setattr(workers, "CPU_STACK", 2 * SHAPE.size)
    students = make_students([(600, 0)] * 5)
    vaes, x = [student.vae for student in students], students[0].x
    scores = stacked.anomaly_scores(vaes, x)
    torch.testing.assert_close(scores, torch.stack([vae.loss(x) for vae in vaes], dim=1))
    torch.testing.assert_close(stacked.anomaly_scores(vaes, x.flip(0)), scores.flip(0))
    torch.testing.assert_close(stacked.anomaly_scores(vaes, x[7:8]), scores[7:8])
    assert stacked.anomaly_scores(vaes, x[:0]).shape == (0, 5)


def assert_replays_as_it_steps(record, device):
    """`record` turns a step into a fixed list of kernels, which then meets new contents."""
    students, hyper = make_students([(32, 1)] * 2, torch.float32, device), Hyperparameters(1)
    rows = torch.stack([stacked.rows_and_pulls(one, hyper.distillation) for one in students])
    noises = torch.randn(5, 2, SHAPE.latent, 32, generator=torch.Generator().manual_seed(0))
    share = rows.new_full((2, 1, 32), 1 / 32)

    def trained(record):
        stack, noise = stacked.Stack.of([one.vae for one in students]), noises[0].to(rows).clone()
        count = rows.new_zeros(())
        step = record(lambda: stack.step(rows, noise, share, count, hyper))
        for fresh in noises[1:]:
            noise.copy_(fresh)
            step()
        assert count == len(noises)
        return stack.weights

    torch.testing.assert_close(trained(record), trained(lambda step: step() or step))


def test_a_step_can_be_recorded_once_and_replayed(monkeypatch):
    monkeypatch.setattr(stacked, "IN_NUMPY", False)  # as on a card
    # Tracing takes the first step, and refuses any read of a tensor's value.
    assert_replays_as_it_steps(lambda step: make_fx(step)(), "cpu")


@pytest.mark.cuda
def test_a_cuda_graph_captures_a_step():
    def capture(step):
        step()  # sets cuBLAS up, which cannot be captured
        if not torch.cuda.is_initialized():
            pytest.skip("needs CUDA's own runtime")
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            step()
        return graph.replay

    assert_replays_as_it_steps(capture, "cuda")


@pytest.mark.cuda
def test_a_card_follows_separate_training():
    assert_follows_the_plain_loop(make_students(RAGGED, device="cuda"), Hyperparameters(7), 1e-6)


@pytest.mark.cuda
def test_a_card_gives_the_cpus_scores():
    scores = [
        stacked.anomaly_scores([student.vae for student in students], students[1].x).cpu()
        for students in (make_students(RAGGED), make_students(RAGGED, device="cuda"))
    ]
    torch.testing.assert_close(*scores)
