from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest
import torch

import fclkit
from fclkit import FclkitError, workbook
from fclkit._utils import trees
from fclkit.reporting import notebooks
from fclkit.workbook.paper import authors, extractor


def parameters(**given):
    return workbook.parameters_of("fedae", notebooks.find("fedae").defaults | given)


def rows(x):
    return {row.tobytes() for row in x}


@pytest.mark.parametrize("overlap", [True, False])
def test_a_client_is_tested_on_its_own_rows_which_only_overlap_lets_another_train_on(overlap):
    x, y = np.arange(400.0)[:, None], np.arange(400) % 4
    data = fclkit.Dataset(x, y, -1 - x, y)
    whole = fclkit.Scenario.private_classes(data, 1, overlap=overlap, public=4, per_task=4)
    cut = authors.tested_on_own_rows(whole)
    for before, kept, tested in zip(whole.train[0], cut.train[0], cut.test[0], strict=True):
        aside = cut.data.test_x[tested, 0].astype(int)
        assert sorted([*kept, *aside]) == before.tolist()
        assert len(kept) == int(0.7 * len(before))
        assert (cut.data.test_y[tested] == y[aside]).all()
    assert bool(rows(x[np.concatenate(cut.train[0])]) & rows(cut.data.test_x)) == overlap


def test_a_switch_overrides_its_protocol():
    assert authors.chosen(parameters()) == authors.OURS
    given = {"fedae": {"scaling": "logistic", "hidden": 8}}
    chosen = authors.chosen(parameters(protocol="authors", extractor="frozen", settings=given))
    assert chosen == replace(authors.OURS, local_test="training", score="draw")
    assert chosen.settings(given["fedae"]) == {"hidden": 8, "score": "draw"}
    with pytest.raises(FclkitError, match="authors"):
        parameters(protocol="author")


def test_the_ladder_starts_at_the_authors_run_and_ends_at_ours(monkeypatch):
    monkeypatch.setattr(
        authors, "extracted", lambda data, *_: replace(data, train_x=data.train_x / 2)
    )
    small = {"fedae": {"hidden": 8, "latent": 4, "pseudo_samples": 8}}
    p = parameters(protocol="authors", settings=small)
    load = cache(partial(workbook.load, p))

    def whole(protocol):
        settings = {"fedae": protocol.settings(small["fedae"])}
        run = fclkit.run(protocol.scenario(p, load), "fedae", settings=settings, budget=(2, 2))
        return run.results["fedae"]

    steps = authors.ladder(p, load, whole(authors.AUTHORS), budget=(2, 2))
    for step, protocol in ((steps[0], authors.AUTHORS), (steps[-1], authors.OURS)):
        assert step["global_current"] == whole(protocol)["task_aware"]["global_current"][0]
    assert len({step["local_current"] for step in steps}) > 4


def test_the_extractors_size_and_precision_do_not_reach_the_frozen_backbone():
    given = {"classes": 2, "per_class": 12, "tasks": 1, "public": 2, "per_task": 2}
    p = parameters(protocol="authors", size=4, precision="bfloat16", extractor_epochs=1, **given)
    load = partial(workbook.load, p)
    scratch = authors.AUTHORS.scenario(p, load).data
    assert scratch.backbone == "ResNet-18 from scratch, 1 epochs at 4 px in bfloat16"
    features = torch.from_numpy(scratch.train_x)
    assert torch.equal(features.bfloat16().float(), features)
    assert authors.OURS.scenario(p, load).data.train_x.shape[1] == 64


def test_a_stopped_extractor_resumes_to_the_same_features_and_learns_from_no_test_row(
    monkeypatch, tmp_path
):
    data = fclkit.load("digits", classes=2, per_class=8)
    data = replace(data, test_x=data.test_x[:4], test_y=data.test_y[:4])
    whole = extractor.extracted(data, 2)
    assert whole.train_x.shape == (16, 512)

    def save_and_stop(*arguments, save=trees.save):
        assert torch.backends.cudnn.deterministic  # on a card, resuming depends on it
        save(*arguments)
        raise KeyboardInterrupt

    other = replace(data, test_x=1 - data.test_x)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trees, "save", save_and_stop)
        extractor.extracted(other, 2)
    assert np.array_equal(extractor.extracted(other, 2).train_x, whole.train_x)
    with pytest.raises(FclkitError, match="extractor=frozen"):
        extractor.extracted(whole, 2)
