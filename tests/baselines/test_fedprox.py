import torch


def test_penalty_by_hand(started, client):
    method = started("fedprox", mu=0.5)
    method.weights = torch.tensor([1.0, 2.0])
    penalty = method.penalty([client(0, [0])])
    losses = penalty.stiffness / 2 * (torch.tensor([3.0, 1.0]) - penalty.anchor) ** 2
    assert losses.tolist() == [[1.0, 0.25]]


def test_mu_holds_clients_near_each_rounds_start_and_zero_is_fedavg(started, client, play):
    def second_step(name, **settings):
        method, clients = started(name, epochs=20, **settings), [client(0, [0, 1] * 9)]
        play(method, clients)
        start = method.weights
        play(method, clients, index=1)
        assert name == "fedavg" or torch.equal(method.penalty(clients).anchor[0], method.weights)
        return method.weights - start

    free = second_step("fedavg")
    assert torch.equal(second_step("fedprox", mu=0), free)
    assert second_step("fedprox", mu=10).norm() < free.norm() / 3
