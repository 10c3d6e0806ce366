"""Files that earlier releases wrote, from made-up rows, and what they then predicted with them.

Those of 0.2 are in a folder of that name, and the others are of 0.1.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fclkit
from fclkit import AFCL, Scenario, workbook

RELEASED = Path(__file__).with_name("released")
EXPECTED = {
    folder + name: expected
    for folder in ("", "0.2/")
    for name, expected in json.loads((RELEASED / folder / "expected.json").read_bytes()).items()
}


@pytest.fixture(autouse=True)
def copies(cli):
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)


def predicted(cli, model):
    return cli.ok(f"predict {model} new.csv").stdout.split()[1:]


@pytest.mark.parametrize("name", EXPECTED)
def test_a_model_predicts_as_it_did_also_once_it_is_saved_again(cli, name):
    AFCL.load(name).save("again")
    for path in (name, "again"):
        model, expected = AFCL.load(path), EXPECTED[name]
        assert predicted(cli, path) == expected["predictions"]
        assert model.fingerprint_ == expected["fingerprint"]
        scores = model.decision_function(pd.read_csv("new.csv").iloc[:1, :3])
        np.testing.assert_allclose(scores[0], expected["scores"], rtol=1e-7)


def test_uploads_give_the_model_that_they_gave(cli):
    cli.ok("server north.upload south.upload --gamma 2 --out model")
    assert predicted(cli, "model") == EXPECTED["afcl.model"]["predictions"]
    cli.ok("server plus.upload --out plus")
    assert predicted(cli, "plus") == EXPECTED["plus.model"]["predictions"]


@pytest.mark.parametrize("name", ["afcl.model", "removed.model"])
def test_a_model_still_knows_its_uploads(cli, name):
    assert "duplicate" in cli.ok(f"server north.upload --out {name}").stderr
    cli.ok(f"server --remove south.upload --gamma 1 --out {name}")
    np.testing.assert_allclose(AFCL.load(name).coef_, AFCL.load("python.model").coef_, atol=1e-6)
    assert b"peaks" not in Path(name).read_bytes()


@pytest.mark.parametrize(
    ("name", "options"),
    [("afcl", ""), ("exact", "--method afcl-plus-light --grid 16"), ("plus", "--method afcl-plus")],
)
def test_an_upload_of_0_2_is_known_and_can_be_removed(cli, name, options):
    model = f"0.2/{name}.model"
    cli.ok(f"client north.csv --min-rows 1 {options} --out north.up")
    assert "Added 0" in cli.ok(f"server north.up 0.2/{name}-south.upload --out {model}").stderr
    cli.ok(f"server --remove 0.2/{name}-south.upload --out {model}")
    cli.ok("server north.up --out fresh")
    left, fresh, x = AFCL.load(model), AFCL.load("fresh"), pd.read_csv("new.csv").iloc[:, :3]
    np.testing.assert_allclose(left.decision_function(x), fresh.decision_function(x), atol=1e-9)
    assert name != "exact" or left.fingerprint_ == fresh.fingerprint_


def test_afcl_compact_of_0_2_without_blocks_is_afcl_plus_light():
    north = pd.read_csv("north.csv")
    x, old = north.iloc[:, :3].to_numpy(), AFCL.load("0.2/compact.model")
    light = AFCL(method="afcl-plus-light").fit(x, north["label"].astype(int))
    assert old.method == light.method
    np.testing.assert_allclose(old.decision_function(x), light.decision_function(x))


def test_rows_that_0_2_added_in_python_do_not_count_again():
    model, new = AFCL.load("0.2/python.model"), pd.read_csv("new.csv")
    model.partial_fit(new.iloc[:, :3], new["label"].astype(int))
    assert model.fingerprint_ == EXPECTED["0.2/python.model"]["fingerprint"]


def test_a_new_upload_joins_its_classes_and_frees_it_of_units(cli):
    for name in ("north", "south", "new"):
        cli.ok(f"client {name}.csv --out {name}.up")
    cli.ok("server north.up south.up new.up --gamma 2 --out fresh")
    cli.ok("server new.up --out afcl.model")
    old, fresh = AFCL.load("afcl.model"), AFCL.load("fresh")
    assert old.classes_.tolist() == ["1.0", "2.0", "3.0"]
    np.testing.assert_allclose(old.coef_, fresh.coef_)
    cli.ok("server --remove new.up --no-standardise --out afcl.model")
    assert predicted(cli, "afcl.model") == EXPECTED["afcl.model"]["predictions"]


@pytest.mark.parametrize("name", ["afcl", "fedae"])
def test_a_scenario_gives_the_result_that_was_stored(name):
    data = fclkit.load("digits", classes=4, per_class=10)
    now = fclkit.run(Scenario.load(f"{name}.scenario.json", data)).results["afcl"]
    then = json.loads(Path(name, "result.json").read_text(encoding="utf-8"))["results"]["afcl"]
    for key in ("bytes_sent", "bytes_stored"):  # 0.1 counted each FᵀF whole, and not as a triangle
        matrices = then[key] // (64 * 64 * 8)
        then[key] -= matrices * (64 * 63 // 2) * 8
    same = then.keys() - {"runtime_s", "cumulative_runtime_s", "environment"}
    assert {key: now[key] for key in same} == {key: then[key] for key in same}
    assert fclkit.results(name)["accuracy"].tolist() == [then["accuracy"]]


def test_old_results_load_beside_new_ones_with_the_new_metrics_empty(digits):
    p = workbook.parameters(dataset="digits", seed=0, output_dir=".")
    workbook.save("bench", p, fclkit.run(Scenario.class_incremental(digits, tasks=5)))
    new = ["incremental_accuracy", "forgetting", "backward_transfer", "balanced_accuracy"]
    known = fclkit.results(".").set_index("notebook")[[*new, "bytes_received"]].notna()
    assert known.sum(axis=1).to_dict() == {"afcl": 0, "bench": 5, "fedae": 0}


def test_a_scenario_still_fits_a_table_whose_labels_are_now_numbers():
    data = fclkit.load("north.csv")
    assert sum(map(len, Scenario.load("north.scenario.json", data).train[0])) == len(data.train_y)


def test_an_old_models_rows_do_not_count_again_in_another_order(cli):
    pd.read_csv("north.csv")[::-1].to_csv("again.csv", index=False)
    cli.ok("client again.csv --site north --batch june --out again.up")
    cli.refused("server again.up --out afcl.model", "Name that upload before it")
    assert "Added 0" in cli.ok("server north.upload again.up --out afcl.model").stderr
