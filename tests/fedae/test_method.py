from dataclasses import replace

import numpy as np
import pytest
import torch

import fclkit
from fclkit import FclkitError, Scenario
from fclkit._utils import trees
from fclkit.fedae import stacked
from fclkit.fedae.method import FedAE
from fclkit.fedae.vae import VAE
from fclkit.method import Client, Round, Setup

SMALL = {"hidden": 16, "latent": 4, "pseudo_samples": 20, "lr": 0.01}
WIDTH = 12
CENTRES = 2 * torch.randn(4, WIDTH, generator=torch.Generator().manual_seed(0))


def holder(id, labels, rows=25, seed=0):
    y = torch.tensor(labels).repeat_interleave(rows)
    noise = torch.randn(len(y), WIDTH, generator=torch.Generator().manual_seed(10 * seed + id))
    return Client(id, CENTRES[y] + 0.5 * noise, y)


CLIENTS = [holder(0, [0, 1]), holder(1, [0, 2])]  # class 0 is public, and 3 comes later


def started(epochs=2, device="cpu", **settings):
    method = FedAE(**SMALL | settings)
    generator = torch.Generator().manual_seed(0)
    method.start(Setup(4, WIDTH, 2, 2, epochs, True, torch.device(device), generator))
    return method


def at(index, task=0):
    return Round(task, index, torch.ones(4, dtype=torch.bool))


def play(method, rounds=1, clients=CLIENTS):
    for index in range(rounds):
        uploads = method.client_step(clients, at(index))
        method.server_step(uploads, at(index))
    return uploads


def accuracy(method, labels, client=None):
    test = holder(0, labels, seed=1)
    predicted = method.scores(test.x.to(method.setup.device), client).argmax(1).cpu()
    return (predicted == test.y).float().mean()


@pytest.fixture
def trained_students(monkeypatch):
    """The students of each client step and server step, in turn."""
    train, steps = stacked.train, []
    monkeypatch.setattr(
        stacked, "train", lambda students, how: steps.append(students) or train(students, how)
    )
    return steps


def test_a_client_learns_through_the_server_a_class_that_it_never_held():
    method = started(epochs=15)
    play(method)
    assert method.scores(CENTRES, 0)[:, 2].isneginf().all()
    play(method)
    assert accuracy(method, [2], client=0) > 0.9
    assert accuracy(method, [0, 1, 2]) > 0.9
    assert method.scores(CENTRES)[:, 3].isneginf().all()


@pytest.mark.parametrize("scaling", ["logistic", "none"])
def test_the_server_never_sees_a_real_sample(trained_students, scaling):
    method, server = started(scaling=scaling), started(scaling=scaling)
    for index in range(2):
        uploads = method.client_step(CLIENTS, at(index))
        for upload in uploads:
            once = {"totals"} if scaling == "logistic" and not index else set()
            assert upload.keys() == {"classes", "weights"} | once
            assert {weights.shape for weights in upload["weights"]} == {(method.shape.size,)}
        # An object that never met a client's rows reaches the same model from the uploads.
        server.setup.generator.set_state(method.setup.generator.get_state())
        server.server_step(uploads, at(index))
        method.server_step(uploads, at(index))
        torch.testing.assert_close(server.state()["shared"], method.state()["shared"])
        real = method.scaled(torch.cat([client.x for client in CLIENTS]))
        assert (
            torch.cdist(torch.cat([student.x for student in trained_students[-1]]), real).min()
            > 0.1
        )


def test_first_fusion_copies_a_lone_vae_and_distils_the_others(trained_students):
    method = started()
    play(method)
    (student,) = trained_students[1]
    uploaded = [method.local[client][0].weights for client in (0, 1)]
    torch.testing.assert_close([teacher.weights for teacher in student.teachers], uploaded)
    assert student.vae in student.teachers and len(student.x) == 2 * 20
    assert not method.shared[0].weights.equal(student.vae.weights)
    assert method.shared[2].weights.equal(method.local[1][2].weights)


def test_later_fusion_starts_from_the_global_vae_which_also_teaches(trained_students):
    method = started()
    play(method)
    previous = dict(method.shared)
    play(method)
    assert [student.vae for student in trained_students[3]] == [
        previous[label] for label in (0, 1, 2)
    ]
    for student in trained_students[3]:  # both clients hold each class by now, one by adoption
        assert (
            student.vae in student.teachers
            and len(student.teachers) == 3
            and len(student.x) == 3 * 20
        )


def test_pseudo_samples_come_from_the_same_gaussian_latents(monkeypatch):
    method, latents = started(pseudo_samples=500), []
    uploads = method.client_step(CLIENTS, at(0))
    monkeypatch.setattr(stacked.VAE, "decode", lambda _, z: latents.append(z) or CENTRES)
    method.server_step(uploads, at(0))
    assert len(latents) == 2 and latents[0].equal(latents[1])
    assert abs(latents[0].mean()) < 0.1 and 0.9 < latents[0].std() < 1.1


def test_personalization_keeps_the_clients_vae_and_learns_from_the_global_one(trained_students):
    method = started()
    play(method)
    own, shared = method.local[0][0], method.shared[0]
    play(method)
    first, later = trained_students[0][0], trained_students[2][0]
    assert (first.teachers, len(first.x)) == ((), 25)
    assert (later.vae, later.teachers, len(later.x)) == (own, (shared,), 25 + 20)


def test_a_client_that_meets_a_known_class_starts_from_the_global_vae(trained_students):
    method = started()
    play(method)
    adopted = method.shared[2]
    play(method, clients=[holder(0, [2])])
    (student,) = trained_students[2]
    assert (student.vae, student.teachers, len(student.x)) == (adopted, (adopted,), 25 + 20)


def test_without_personalization_a_client_continues_from_the_global_vae(trained_students):
    method = started(personalize=False)
    play(method)
    shared = method.shared[0]
    play(method)
    student = trained_students[2][0]
    assert (student.vae, student.teachers, len(student.x)) == (shared, (), 25)


def test_averaging_is_the_unweighted_mean_of_the_clients_weights():
    method = started(fusion="average")
    play(method, 2, [holder(0, [0], rows=3), holder(1, [0], rows=40)])
    mean = (method.local[0][0].weights + method.local[1][0].weights) / 2
    torch.testing.assert_close(method.shared[0].weights, mean)


def test_a_later_task_moves_neither_the_scale_nor_an_earlier_classes_scores():
    method = started()
    play(method, 2)
    before = [method.scores(CENTRES, client)[:, :3] for client in (None, 0)]
    uploads = play(method, 2, [holder(0, [3])])
    assert uploads[0]["classes"] == [3]
    after = [method.scores(CENTRES, client)[:, :3] for client in (None, 0)]
    torch.testing.assert_close(after, before)


def test_a_client_with_one_row_is_ordinary():
    method = started()
    play(method, 2, [holder(0, [1], rows=1)])
    assert method.scores(CENTRES)[:, 1].isfinite().all()


def test_a_diverging_loss_names_the_class_and_the_round():
    method = started()
    play(method)
    method.hyper = replace(method.hyper, lr=1e30)
    with pytest.raises(FclkitError, match=r"class 2 .* at client 2, in round 4 of task 3"):
        method.client_step([holder(1, [2])], at(3, task=2))


@pytest.fixture
def scenario(digits):
    return Scenario.private_classes(digits, tasks=2)


def result(scenario, budget=(2, 1), **options):
    run = fclkit.run(scenario, "fedae", settings={"fedae": SMALL}, budget=budget, **options)
    return run, {k: v for k, v in run.results["fedae"].items() if "runtime" not in k}


@pytest.mark.parametrize("failing_save", [2, 3])
def test_a_run_stopped_by_a_full_disk_resumes_to_the_same_bits(scenario, monkeypatch, failing_save):
    straight, expected = result(scenario, device="cpu")
    save, saves = trees.save, []

    def filling(path, tree):
        saves.append(path)
        if len(saves) == failing_save:
            raise OSError("No space left on device")
        save(path, tree)

    monkeypatch.setattr(trees, "save", filling)
    with pytest.raises(OSError, match="No space"):
        result(scenario, cache=True, device="cpu")
    resumed, found = result(scenario, cache=True, device="cpu")
    assert len(saves) == 5  # three checkpoints, the result and the failure: nothing was redone
    for record in (found, expected):
        del record["environment"]["commit"]
    assert found == expected
    states = [run.models["fedae"].state() for run in (resumed, straight)]
    torch.testing.assert_close(*states, rtol=0, atol=0)


@pytest.mark.parametrize(("factor", "shift"), [(1, 0), (-1e6, 3e5), (1e-12, 0)])
def test_digits_of_any_scale_and_sign_are_learned(digits, factor, shift):
    train_x, test_x = (np.float32(factor) * x + shift for x in (digits.train_x, digits.test_x))
    data = replace(digits, train_x=train_x, test_x=test_x)
    _, found = result(Scenario.private_classes(data, tasks=1), budget=(2, 8))
    assert found["all_seen"]["global_current"][0] > 75


def test_it_runs_in_afcls_scenario_with_some_of_the_clients(digits):
    scenario = Scenario.si_blurry(digits, tasks=2, clients=4)
    _, found = result(scenario, budget=(2, 8), participation=0.5)
    assert found["accuracy"] > 50


@pytest.mark.cuda
def test_a_card_learns_the_same_classes():
    method = started(epochs=15, device="cuda")
    play(method, 2, [Client(c.id, c.x.cuda(), c.y.cuda()) for c in CLIENTS])
    assert accuracy(method, [0, 1, 2]) > 0.9


def test_a_drawn_score_averages_to_the_expected_loss_and_leaves_training_alone():
    plain, drawing = started(), started(score="draw")
    for method in (plain, drawing):
        play(method)
        method.scores(CLIENTS[0].x)
        play(method)
    assert torch.equal(plain.shared[0].weights, drawing.shared[0].weights)
    x = CLIENTS[0].x[:1].expand(4000, -1)
    found = -drawing.scores(x)[:, 0].numpy()
    noise = torch.randn(4000, SMALL["latent"], generator=torch.Generator().manual_seed(1))
    expected = plain.shared[0].loss(plain.scaled(x), noise).double().numpy()
    assert found.mean() == pytest.approx(expected.mean(), abs=4 * expected.std() / 2000**0.5)
    assert found.std() == pytest.approx(expected.std(), rel=0.2)


@pytest.mark.parametrize(("latents", "variance"), [(None, 1), ("uniform", 1 / 3)])
def test_the_latents_of_pseudo_samples(monkeypatch, latents, variance):
    drawn, decode = [], VAE.decode
    monkeypatch.setattr(VAE, "decode", lambda vae, z: drawn.append(z) or decode(vae, z))
    play(started(epochs=1, pseudo_samples=500, latents=latents))
    assert float(drawn[0].var()) == pytest.approx(variance, rel=0.1)
