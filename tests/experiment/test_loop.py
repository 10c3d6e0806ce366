import time

import numpy as np
import pytest
import torch

import fclkit
from fclkit import Dataset, FclkitError, Scenario

LABELS = np.array([30, 30, 10, 10, 20, 20])
# A row's one feature is its number, so that a method can report what it was shown.
DATA = Dataset(np.arange(6.0)[:, None], LABELS, np.arange(6.0)[:, None], LABELS)
RECURRING = Scenario.from_indices(DATA, [[[0, 1], [], [1]], [[1, 2], [3], []], [[4], [5], [0]]])


class Spy:
    """It knows each row's class, but always likes class 20 better."""

    def start(self, setup):
        self.setup, self.shown, self.seen = setup, [], []

    def client_step(self, clients, round):
        self.shown.append({client.id: client.x[:, 0].int().tolist() for client in clients})
        self.seen.append(round.seen.tolist())
        return [{"weights": torch.zeros(5), "rows": len(client.y)} for client in clients]

    def server_step(self, uploads, round):
        pass

    def scores(self, x, client=None):
        return torch.eye(3)[[2, 2, 0, 0, 1, 1]][x[:, 0].long().cpu()] + torch.tensor([0, 2, 0])


class OneShot(Spy):
    one_shot = True


class Pooled(OneShot):
    pooled = True


def test_clients_with_rows_come_to_each_round_and_their_bytes_are_counted():
    run = fclkit.run(RECURRING, Spy, budget=(2, 1))
    tasks = [{0: [0, 1], 2: [1]}, {0: [1, 2], 1: [3]}, {0: [4], 1: [5], 2: [0]}]
    assert run.models["Spy"].shown == [task for task in tasks for _ in range(2)]
    assert run.models["Spy"].seen[::2] == [[False, False, True], [True, False, True], [True] * 3]
    assert run.results["Spy"]["bytes_sent"] == 2 * 7 * (5 * 4 + 8)


def test_a_one_shot_client_uploads_each_of_its_rows_once():
    shown = fclkit.run(RECURRING, OneShot).models["OneShot"].shown
    assert shown == [{0: [0, 1], 2: [1]}, {0: [2], 1: [3]}, {0: [4], 1: [5], 2: [0]}]


def test_a_pooled_method_gets_all_rows_so_far():
    shown = fclkit.run(RECURRING, Pooled).models["Pooled"].shown
    assert shown == [{0: list(range(rows))} for rows in (2, 4, 6)]


def test_classes_not_yet_met_are_masked_and_labels_keep_their_values():
    run = fclkit.run(Scenario.from_indices(DATA, [[0, 1], [2, 3], [4, 5]]), Spy)
    result = run.results["Spy"]
    assert result["accuracy_matrix"] == [[100, None, None], [100, 100, None], [0, 0, 100]]
    assert result["retention"] == [None, 100, 0]
    assert result["accuracy"] == pytest.approx(100 / 3)
    assert run.predictions["Spy"].tolist() == [20] * 6


def test_the_two_label_spaces_and_the_two_models():
    class Local(Spy):
        def scores(self, x, client=None):
            return super().scores(x) * (1 if client is not None else -1)

    split = [[[0, 2]], [[4]]]
    result = fclkit.run(Scenario.from_indices(DATA, split, split), Local).results["Local"]
    assert result["task_aware"]["local_first"] == [100, 100]
    assert result["all_seen"]["local_first"] == [100, 0]
    assert result["task_aware"]["global_current"] == [0, 100]
    assert result["all_seen"]["global_current"] == [0, 0]


def test_a_model_that_knows_no_candidate_is_wrong_and_not_lucky():
    class Ignorant(Spy):
        def scores(self, x, client=None):
            return torch.full((len(x), 3), -torch.inf)

    run = fclkit.run(RECURRING, Ignorant)
    assert run.results["Ignorant"]["accuracy"] == 0
    assert run.predictions["Ignorant"].tolist() == [None] * 6


def test_every_method_meets_the_same_draws(digits):
    scenario = Scenario.si_blurry(digits, tasks=1, clients=100)

    class Counting(Spy):
        def scores(self, x, client=None):
            return torch.zeros(len(x), 10)

    class Once(Counting):
        one_shot = True

    models = fclkit.run(scenario, [Counting, Once], participation=0.1, budget=(6, 1)).models
    rounds = [list(shown) for shown in models["Counting"].shown]
    assert {len(drawn) for drawn in rounds} == {10}
    assert len({tuple(drawn) for drawn in rounds}) == 6
    assert list(models["Once"].shown[0]) == list(dict.fromkeys(np.concatenate(rounds)))


def test_the_clock_runs_for_training_alone(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def costs(step, seconds):
        def timed(*args):
            now[0] += seconds
            return step(*args)

        return timed

    method = OneShot()
    for name, seconds in {"client_step": 1, "server_step": 10, "scores": 100}.items():
        setattr(method, name, costs(getattr(method, name), seconds))
    assert fclkit.run(RECURRING, method).results["OneShot"]["cumulative_runtime_s"] == [11, 22, 33]


def test_random_draws_do_not_depend_on_the_neighbours_or_disturb_the_caller():
    class Dice(Spy):
        def start(self, setup):
            super().start(setup)
            self.draws = [torch.rand(1).item(), torch.rand(1, generator=setup.generator).item()]

    class Other(Dice):
        pass

    before = torch.get_rng_state()
    alone = fclkit.run(RECURRING, Dice).models["Dice"].draws
    assert fclkit.run(RECURRING, [Other, Dice]).models["Dice"].draws == alone
    assert fclkit.run(RECURRING, Dice, seed=1).models["Dice"].draws != alone
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("step", "returned", "message"),
    [
        ("client_step", None, "one upload for each client"),
        ("client_step", [object(), object()], "cannot be counted"),
        ("scores", torch.zeros(2, 2), r"here \(2, 3\)"),
        ("scores", torch.full((2, 3), torch.nan), "NaN"),
    ],
)
def test_a_step_that_returns_the_wrong_thing_is_told(step, returned, message):
    method = Spy()
    setattr(method, step, lambda *_: returned)
    with pytest.raises(FclkitError, match=message):
        fclkit.run(RECURRING, method)


def test_scores_may_be_a_numpy_array_of_float64_on_any_device():
    class InNumpy(Spy):
        def scores(self, x, client=None):
            return np.tile(1 + 1e-12 * np.arange(3), (len(x), 1))  # float32 would tie them

    assert set(fclkit.run(RECURRING, InNumpy).predictions["InNumpy"]) == {DATA.classes[2]}
