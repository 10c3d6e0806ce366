import shutil

import numpy as np
import pytest
import safetensors.numpy
import torch
from torch.testing import assert_close

import fclkit
from fclkit import FclkitError, Scenario, catalog
from fclkit._utils import trees
from fclkit.baselines.fedmgp import model
from fclkit.baselines.fedmgp.model import Pool
from fclkit.data.lazy import LazyImages
from fclkit.method import Client, Round, Setup

COLOURS = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0]])
LABELS = np.arange(96) % 4
NOISE = np.random.default_rng(0).random((96, 8, 8, 3))
ITEMS = list((0.7 * COLOURS[LABELS][:, None, None] + 0.3 * NOISE).astype(np.float32))


@pytest.fixture
def small(vit_folder):
    return {"vit": vit_folder, "image_size": 8, "length": 2, "proxy": 3, "fusion_epochs": 2}


@pytest.fixture
def started(small):
    def start(epochs=1, device="cpu", **settings):
        method = catalog.build_method("fedmgp", small | settings)
        generator = torch.Generator().manual_seed(0)
        method.start(Setup(4, 1, 3, 1, epochs, True, torch.device(device), generator))
        return method

    return start


def client(number, labels, device="cpu"):
    """Six images of each label. Number 3 is the test set."""
    rows = torch.tensor([row for row in range(24) if LABELS[row] in labels]) + 24 * number
    images = LazyImages(ITEMS, rows, 8, torch.device(device))
    return Client(number, images, torch.from_numpy(LABELS)[rows].to(device))


def play(method, clients, task=0):
    this_round = Round(task, 0, torch.ones(4, dtype=torch.bool))
    uploads = method.client_step(clients, this_round)
    method.server_step(uploads, this_round)
    return uploads


def test_fusion_moves_the_prompts_and_lowers_its_loss(started):
    method = started(epochs=10, fusion_epochs=20, learning_rate=0.02)
    uploads = play(method, [client(0, [0, 1]), client(1, [2, 3]), client(2, [1, 2])])
    pools, x = [upload["pool"] for upload in uploads], client(3, range(4)).x
    losses = [method.fusion_loss(p, pools, x[:], method.queries(x)) for p in (method.fused, *pools)]
    assert (method.fused.prompts != pools[0].prompts).all()
    assert losses[0] < 0.9 * min(losses[1:])


def test_fusion_moves_only_the_prompts_that_the_proxy_set_selects(started):
    method = started(pool=3)
    x = client(0, [0]).x
    queries = method.queries(x)
    keys = torch.stack([-queries[0], queries[0], -queries[0]])
    pools = [Pool(method.fused.prompts * scale, keys) for scale in (1, -1)]
    moved = method.fuse(pools, x, queries).prompts != pools[0].prompts
    assert moved.flatten(1).any(1).tolist() == [False, True, False]


def test_rows_take_their_nearest_prompts():
    pool = Pool(torch.arange(3.0).view(3, 1, 1), torch.tensor([[9.0, 0], [0, 1], [-1, 0]]))
    prompts, nearness = model.choose(pool, torch.tensor([[3.0, 4], [-4, 3]]), 2)
    assert prompts[..., 0].tolist() == [[1, 0], [2, 1]]
    assert_close(nearness, torch.tensor([1.4, 1.4]))


def test_the_pull_draws_global_keys_to_their_queries(started):
    method, own = started(pool=3, top=2, epochs=5, weight_decay=0), client(0, [0, 1])
    queries = method.queries(own.x)
    pools = method.fused, method.train_global(own, queries)
    before, after = (model.choose(pool, queries, 2)[1].mean() for pool in pools)
    assert after > before


def test_a_row_trains_its_own_classes_prefix_alone():
    prefixes = torch.rand(3, 3, 2, 2, 16, requires_grad=True)
    chosen = model.own_prefixes(prefixes, torch.tensor([1, 4, 7]), torch.tensor([7, 1, 7]))
    chosen.sum().backward()
    assert torch.equal(chosen, prefixes[[2, 0, 2]])
    assert prefixes.grad.flatten(1).mean(1).tolist() == [1, 0, 2]


def test_local_parts_train_and_keep_an_old_task_that_the_servers_head_is_not_shown(started):
    method = started(epochs=5, fusion_epochs=30, scoring="server")
    first, test = [client(0, [0, 1]), client(1, [0, 1])], client(3, range(4))
    play(method, first)
    assert method.scores(test.x)[:, 2:].isneginf().all()
    assert (method.scores(test.x).argmax(1) == test.y)[test.y < 2].all()
    (once,) = method.parts[0]
    play(method, first)
    (twice,) = method.parts[0]
    assert 0 < (twice.prefixes - once.prefixes).abs().max() < 0.1  # trained on, not drawn again

    play(method, [client(0, [2, 3]), client(1, [2, 3])], task=1)
    assert method.parts[0][0] is twice
    assert (method.scores(test.x).argmax(1) >= 2).all()
    assert torch.equal(method.scores(test.x, 0).argmax(1), test.y)


def test_the_clients_parts_together_know_what_none_knows_alone(started):
    method, test = started(epochs=5), client(3, range(4))
    play(method, [client(0, [0, 1]), client(1, [2, 3])])
    assert torch.equal(method.scores(test.x).argmax(1), test.y)
    assert method.scores(test.x).isfinite().all()  # so any mask leaves an answer
    assert method.scores(test.x, 0).isfinite().all(0).tolist() == [True, True, False, False]


@pytest.mark.parametrize(("scoring", "own"), [("clients", None), ("server", None), ("clients", 1)])
def test_scores_do_not_depend_on_batch_mates(scoring, own, started):
    method, x = started(pool=6, top=2, scoring=scoring), client(3, range(4)).x.subset(slice(8))
    play(method, [client(0, [0, 1]), client(1, [1, 2, 3])])
    assert len(model.choose(method.fused, method.queries(x), 2)[0].unique(dim=0)) > 1
    alone = torch.cat([method.scores(x.subset([row]), own) for row in range(8)])
    assert_close(method.scores(x, own), alone, atol=1e-4, rtol=0)


def test_the_server_gets_its_quota_of_training_images_once(started):
    method, clients = started(proxy=8), [client(0, [0, 1]), client(1, [1])]
    given = [
        [
            {label: len(x) for label, x in upload["samples"].items()}
            for upload in play(method, clients)
        ]
        for _ in range(2)
    ]
    assert given == [[{0: 6, 1: 6}, {1: 2}], [{}, {}]]
    for label, images in method.samples.items():
        assert set(LABELS[images.rows]) == {label}


@pytest.fixture(scope="module")
def few_digits():
    return fclkit.load("digits", classes=6, per_class=8)


def test_bytes_sent_are_prompts_class_lists_and_proxy_images(small, few_digits):
    halves = [
        np.flatnonzero(np.isin(few_digits.train_y, c)) for c in np.split(few_digits.classes, 2)
    ]
    scenario = Scenario.from_indices(few_digits, [halves])
    result = fclkit.run(scenario, "fedmgp", settings={"fedmgp": small}, budget=(2, 1)).results
    pool, classes, image = 4 * (2 + 1) * 16, 8 * 3, 3 * 8 * 8
    assert result["fedmgp"]["bytes_sent"] == 2 * 2 * (pool + classes) + 6 * 3 * image
    assert "real samples" in result["fedmgp"]["keeps"]


@pytest.mark.parametrize(
    ("split", "settings"),
    [("si_blurry", {"scoring": "server", "pool": 3, "top": 2}), ("private_classes", {})],
)
def test_a_run_stopped_after_every_round_ends_the_same(
    split, settings, small, few_digits, monkeypatch
):
    scenario = getattr(Scenario, split)(few_digits, tasks=2, clients=2)
    options = {"settings": {"fedmgp": small | settings}, "budget": (2, 1)}
    whole, save = fclkit.run(scenario, "fedmgp", **options), trees.save

    def one_round_a_try(path, tree):
        save(path, tree)
        if path.suffix == ".checkpoint":
            raise KeyboardInterrupt

    monkeypatch.setattr(trees, "save", one_round_a_try)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            fclkit.run(scenario, "fedmgp", cache=True, **options)
    resumed = fclkit.run(scenario, "fedmgp", cache=True, **options)
    x = LazyImages(few_digits.test_images, torch.arange(20), 8, whole.models["fedmgp"].setup.device)
    for own in [None, 0, 1] if split == "private_classes" else [None]:
        assert torch.equal(*(run.models["fedmgp"].scores(x, own) for run in (whole, resumed)))
    for key in ("accuracy", "bytes_sent", "bytes_stored"):
        assert resumed.results["fedmgp"][key] == whole.results["fedmgp"][key]


@pytest.fixture
def with_weights(small, few_digits, tmp_path):
    """A cached run on a ViT that always has the same path, and whose weights come from a seed."""
    folder = shutil.copytree(small["vit"], tmp_path / "vit")

    def run(seed):
        generator, file = np.random.RandomState(seed), folder / "model.safetensors"
        shapes = {key: w.shape for key, w in sorted(safetensors.numpy.load_file(file).items())}
        weights = {key: np.float32(generator.normal(0, 0.5, size)) for key, size in shapes.items()}
        safetensors.numpy.save_file(weights, file, {"format": "pt"})
        scenario = Scenario.si_blurry(few_digits, tasks=2, clients=2)
        settings = {"fedmgp": small | {"vit": folder}}
        return fclkit.run(
            scenario, "fedmgp", settings=settings, budget=(1, 1), device="cpu", cache=True
        )

    return run


def test_new_weights_in_the_same_folder_are_not_answered_from_the_cache(with_weights):
    assert [with_weights(seed).cached for seed in (0, 0, 1)] == [[], ["fedmgp"], []]


def test_the_known_answer_of_this_version(with_weights):
    """If it changes, raise `FedMGP.version`."""
    model = with_weights(0).models["fedmgp"]
    scores = model.scores(client(0, range(4)).x)
    answer = float(scores[scores.isfinite()].abs().mean())
    assert (model.version, answer) == (1, pytest.approx(1.7022, rel=1e-3))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"top": 2}, "cannot be chosen from"),
        ({"image_size": 10}, "multiple of the ViT's patch size, 4"),
        ({"vit": "resnet18"}, "not a model of the transformers library"),
    ],
)
def test_bad_settings_are_refused(settings, message, started):
    with pytest.raises(FclkitError, match=message):
        started(**settings)


@pytest.mark.cuda
@pytest.mark.parametrize("scoring", ["clients", "server"])
def test_cuda_learns_what_the_cpu_does(scoring, started):
    scores = []
    for device in ("cpu", "cuda"):
        method = started(device=device, scoring=scoring, pool=3, top=2)
        play(method, [client(0, [0, 1], device), client(1, [1, 2, 3], device)])
        method.restore(method.state())
        scores.append(method.scores(client(3, range(4), device).x).cpu())
    assert_close(*scores, atol=0.05, rtol=0)
