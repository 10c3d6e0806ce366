from functools import partial

import numpy as np
import pytest
import torch

import fclkit
from fclkit.baselines.network import standardise
from fclkit.method import Round

unsearched = partial(fclkit.run, trials=0)


def test_two_tasks_equal_fedavg_at_strength_0_and_forget_less_above_it(digits):
    halves = [np.flatnonzero(digits.train_y < 5), np.flatnonzero(digits.train_y >= 5)]
    scenario = fclkit.Scenario.from_indices(digits, [np.array_split(rows, 2) for rows in halves])

    def train(name, **settings):
        name += "-paper"
        run = unsearched(scenario, name, settings={name: settings}, budget=(3, 4))
        return run.models[name].weights, run.results[name]["accuracy_matrix"][-1][0]

    plain, first_task = train("fedavg")
    assert torch.equal(train("ewc", strength=0)[0], plain)
    assert train("ewc", strength=1e3)[1] > first_task + 10


def test_the_penalty_of_two_past_tasks_by_hand(started, client):
    method, own = started("ewc", strength=10, rounds=1), client(0, [0])
    method.weights = torch.zeros(3)
    for task, (fisher, anchor) in enumerate([([1, 2, 0], [0, 5, 7]), ([3, 0, 0], [4, 9, 8])]):
        method.network.fisher = lambda *_, fisher=fisher: torch.tensor(fisher).float()
        round = Round(task, 0, method.seen)
        method.server_step([method.upload(own, torch.tensor(anchor).float(), round)], round)
    penalty = method.penalty([own])

    def loss(*weights):
        return float((penalty.stiffness / 2 * (torch.tensor(weights) - penalty.anchor) ** 2).sum())

    # 5 (1·1² + 2·4² + 3·3²) = 300 at (1, 1, 1), and 5 (2·5² + 3·4²) = 490 at zero.
    assert loss(1, 1, 1) - loss(0, 0, 0) == pytest.approx(300 - 490)


def test_a_client_is_anchored_at_its_last_round_of_a_past_task_only(started, client, play):
    method, own, other = started("ewc", rounds=3, strength=2), client(0, [0, 1]), client(1, [2])
    play(method, [own])
    (last,) = play(method, [own], index=1)
    assert method.penalty([own]) is None

    play(method, [client(0, [2, 3]), other], task=1)
    penalty = method.penalty([own, other])
    fisher = method.network.fisher(
        last["weights"], standardise(own.x, *method.scale), torch.arange(4) < 2
    )
    assert torch.equal(penalty.anchor[0], last["weights"])
    assert torch.equal(penalty.stiffness[0], 2 * fisher)
    assert not penalty.stiffness[1].any()


def test_no_rows_are_kept_once_a_task_is_over(started, client, play):
    method = started("ewc")
    play(method, [client(0, [0, 1]), client(1, [0])])
    play(method, [client(0, [0, 1])], index=1)
    assert (sorted(method.past), method.latest) == (["0", "1"], {})
