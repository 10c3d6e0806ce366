from torch.nn.functional import cross_entropy


def test_the_loss_is_cross_entropy_plus_distillation_of_the_old_classes(
    started, client, play, follows
):
    method = started("lwf", mask="seen", strength=3, temperature=2)
    play(method, [client(0, [0, 1] * 4)])
    old, own = method.weights, client(0, [2, 3, 3])
    play(method, [own], task=1)
    before = method.network.outputs(old, own.x)[1].double()

    def loss(network):
        now = network(own.x)[1]
        distilled = cross_entropy(now[:, :2] / 2, (before[:, :2] / 2).softmax(1))
        return cross_entropy(now, own.y) + 3 * distilled

    follows(method, own, loss)
