import itertools
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fclkit import AFCL, FclkitError
from fclkit._utils import limits
from fclkit.sites import stored
from fclkit.sites.server import update_model


def read(name="model"):
    return stored.read(name, stored.Model)


def counts(name="model"):
    statistics = read(name).statistics
    return dict(zip(statistics.labels.tolist(), statistics.counts.tolist(), strict=True))


def assert_is_ridge_on(tables, name="model", gamma=1.0):
    model, pooled = AFCL.load(name), pd.concat(tables)
    targets = pooled["label"].astype(str).to_numpy()[:, None] == model.classes_.astype(str)
    assert targets.any(axis=1).all()
    x = pooled[model.feature_names_in_]
    oracle = make_pipeline(StandardScaler(), Ridge(gamma)).fit(x, 1.0 * targets)
    scores = x.to_numpy() @ model.coef_.T + model.intercept_
    np.testing.assert_allclose(scores, oracle.predict(x), atol=1e-12)


def test_any_order_and_timing_give_ridge_on_the_pooled_rows(cli, table):
    tables = {
        "a": table([30, 9], 1),
        "b": table(["cat", 9], 2, columns="abc"),
        "c": table([10], 3, columns="bca"),
    }
    for name, rows in tables.items():
        cli.upload(name, rows)
    for first, second, third in itertools.permutations(tables):
        out = first + second
        cli.ok(f"server {first}.up --out {out}")
        cli.ok(f"server {second}.up {third}.up --out {out}")
        assert_is_ridge_on(tables.values(), out)
        assert counts(out) == {"10": 8, "30": 8, "9": 16, "cat": 8}


def test_a_whole_number_is_one_class_however_it_was_saved(cli, table):
    tables = [table([1.0, 2.0], seed).astype({"label": float}) for seed in range(3)]
    cli.upload("a", tables[0])
    tables[1].to_parquet("b.parquet")
    np.savez(
        "c.npz", train_x=tables[2].iloc[:, :3], train_y=tables[2]["label"].astype(str).tolist()
    )
    for name in ("b.parquet", "c.npz"):
        cli.ok(f"client {name} --out {name[0]}.up")
    cli.ok("server a.up b.up c.up --same-order --out model")
    assert counts() == {1: 24, 2: 24}


@pytest.mark.parametrize(("one", "other"), [("cat", "Cat"), ("cat", "cat."), ("1", "01")])
def test_labels_and_categories_that_look_alike_are_refused(cli, table, one, other):
    table([one, other]).to_csv("both.csv", index=False)
    cli.refused("client both.csv --out both.up", "look alike.*spell")
    for seed, text in enumerate((one, other)):
        cli.upload(f"label{seed}", table([text], seed))
        cli.upload(f"ward{seed}", table([0], seed).assign(ward=text), "--categories ward")
    cli.refused("server label0.up label1.up --out model", "labels.*look alike.*spell")
    cli.refused("server ward0.up ward1.up --out model", "'ward'.*look alike")


def test_text_labels_join_a_model_of_integers_later(cli, table):
    tables = [table([10, 9], 0), table(["9", "cat"], 1), table([10], 2)]
    for name, rows in zip("abc", tables, strict=True):
        cli.upload(name, rows)
        cli.ok(f"server {name}.up --out model")
    assert "a.up is a duplicate" in cli.ok("server a.up --out model").stderr
    assert counts() == {"10": 16, "9": 16, "cat": 8}
    assert_is_ridge_on(tables)
    expected = AFCL.load("model").predict(tables[0].drop(columns="label")).tolist()
    assert cli.ok("predict model a.csv").stdout.split()[1:] == expected


def test_a_duplicate_is_counted_once(cli, table):
    rows = table([0, 1])
    cli.upload("a", rows)
    cli.upload("b", rows.iloc[:, ::-1])
    assert cli.ok("server a.up a.up b.up --out model").stderr.count("duplicate") == 2
    before = Path("model").read_bytes()
    assert "duplicate" in cli.ok("server b.up --out model").stderr
    assert Path("model").read_bytes() == before
    assert_is_ridge_on([rows])


def test_the_same_numbers_under_other_labels_are_no_duplicate(cli, table):
    cli.upload("a", table([0]))
    cli.upload("b", table([1]))
    cli.ok("server a.up b.up --out model")
    assert counts() == {0: 8, 1: 8}


def test_one_refused_upload_keeps_all_of_them_out(cli, table, monkeypatch):
    for seed, name in enumerate("abc"):
        cli.upload(name, table([seed, 9], seed))
    cli.upload("renamed", table([0], columns="abz"))
    np.savez("wide.npz", train_x=np.eye(4), train_y=range(4))
    cli.ok("client wide.npz --min-rows 1 --out wide.up")
    Path("cut.up").write_bytes(Path("c.up").read_bytes()[:-1])
    cli.refused("server a.up cut.up --out model", "cut.up.*cut short.*Nothing was added")
    cli.ok("server a.up --out model")
    shutil.copy("model", "other")
    monkeypatch.setattr(limits, "MAX_CLASSES", 3)
    for bad, words in {
        "cut.up": "cut short",
        "a.csv": "no safetensors file",
        "other": "model, not an fclkit upload",
        "renamed.up": "only renamed.up has 'z'; only model has 'c'",
        "c.up": "c.up: 4 classes are past the limit",
    }.items():
        cli.refused(f"server b.up {bad} --gamma 5 --out model", words)
    monkeypatch.setattr(limits, "MAX_CLASSES", 30)
    cli.refused("server wide.up --out model", "wide.up has 4 features, but model has 3")


def test_out_is_never_an_upload_or_a_foreign_file(cli, table):
    cli.upload("a", table([0, 1]))
    cli.ok("server a.up --out model")
    Path("model").write_bytes(Path("model").read_bytes()[:-8])
    Path("empty").touch()
    for out in ("a.up", "a.csv", "model", "empty", "."):
        cli.refused(f"server a.up --out {out}", "--out must be a model or a new file")


def test_patterns_and_folders_are_expanded_and_pass_over_the_model(cli, table):
    for seed, name in enumerate(("a[1]", "b")):
        cli.upload(name, table([seed], seed))
        cli.ok(f"client {name}.csv --out in[1]/{name}.safetensors")
    Path("in[1]/._b.safetensors").write_bytes(b"what macOS leaves")
    cli.ok("server a[1].up --out model.up")
    cli.ok("server *.up --out model.up")
    for _ in range(2):
        cli.ok("server in[1] --out in[1]/model.safetensors")
    assert counts("model.up") == counts("in[1]/model.safetensors") == {0: 8, 1: 8}


def test_gamma_is_counted_once_kept_and_can_be_changed(cli, table):
    tables = [table([0, 1], 0), table([1, 2], 1)]
    cli.upload("a", tables[0])
    cli.upload("b", tables[1])
    cli.ok("server a.up --gamma 20 --out model")
    cli.ok("server b.up --out model")
    assert_is_ridge_on(tables, gamma=20)
    cli.ok("server --gamma 0.5 --out model")
    assert_is_ridge_on(tables, gamma=0.5)


def test_a_singular_model_is_kept_but_gives_no_predictions(cli):
    cli.upload("a", pd.DataFrame({"a": [1, 2], "b": [2, 4], "label": [0, 1]}), "--min-rows 1")
    assert "cannot predict yet" in cli.ok("server a.up --gamma 0 --out model").stderr
    cli.refused("predict model a.csv", "singular at gamma=0")


def test_python_and_the_server_take_turns_on_one_model(cli, table):
    tables = [table([seed, 9], seed) for seed in range(4)]

    def teach(model, rows):
        model.partial_fit(rows.drop(columns="label"), rows["label"].astype(int)).save("model")

    teach(AFCL(gamma=3), tables[0])
    cli.upload("a", tables[1].iloc[:, ::-1])
    cli.ok("server a.up --out model")
    teach(AFCL.load("model"), tables[2])
    cli.upload("b", tables[3])
    assert "a.up is a duplicate" in cli.ok("server a.up b.up --out model").stderr
    assert_is_ridge_on(tables, gamma=3)


def test_save_loses_nothing_that_came_after_load(cli, table):
    tables = [table([0, 1], seed) for seed in range(3)]
    x, y = tables[2].drop(columns="label"), tables[2]["label"].tolist()
    for name, rows in zip("abc", tables, strict=True):
        cli.upload(name, rows)
    cli.ok("server a.up --out model")
    stale = AFCL.load("model").partial_fit(x, y)
    cli.ok("server b.up --out model")
    for model, path in ((stale, "model"), (AFCL().fit(x, y), "model"), (stale, "a.up")):
        with pytest.raises(FclkitError, match=r"[Ss]ave elsewhere"):
            model.save(path)
    first, second = AFCL.load("model"), AFCL.load("model")
    first.partial_fit(x, y).save("model")
    first.save("model")
    with pytest.raises(FclkitError, match="has changed"):
        second.save("model")
    assert "duplicate" in cli.ok("server c.up --out model").stderr
    assert_is_ridge_on(tables)


@pytest.mark.parametrize(
    ("taught", "sent", "expected"),
    [
        (["7", "10"], 7, {"10": 1, "7": 9}),
        ([7.0, 10.0], 7, {7: 9, 10: 1}),
        ([True, False], True, {"False": 1, "True": 9}),
        ([True, False], 1, {"1": 8, "False": 1, "True": 1}),
    ],
)
def test_labels_from_python_meet_those_of_a_site(cli, table, taught, sent, expected):
    AFCL().fit(pd.DataFrame(np.eye(2), columns=[" a", "b "]), taught).save("model")
    cli.upload("a", table([sent], columns="ba"))
    cli.ok("server a.up --out model")
    assert counts() == expected


def test_servers_at_once_lose_no_upload(cli, table, monkeypatch):
    for seed in range(4):
        cli.upload(str(seed), table([seed], seed))
    write, all_read = stored.write, threading.Barrier(4)

    def late_write(*arguments):
        # Without the lock, all four would get here with the same old model.
        with pytest.raises(threading.BrokenBarrierError):
            all_read.wait(timeout=0.3)
        write(*arguments)

    monkeypatch.setattr(stored, "write", late_write)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: update_model(Path("model"), [Path(f"{seed}.up")]), range(4)))
    assert counts() == dict.fromkeys(range(4), 8)


STALLED_SERVER = """
import os, sys
from fclkit.cli import main
os.fsync = lambda _: (print("writing", flush=True), sys.stdin.read())
main()
"""


def test_a_killed_server_leaves_the_model_whole_and_the_next_one_goes_on(cli, table):
    for seed, name in enumerate("abc"):
        cli.upload(name, table([seed], seed))
    cli.ok("server a.up --out model")
    before = Path("model").read_bytes()
    command = [sys.executable, "-c", STALLED_SERVER, "server", "b.up", "--out", "model"]
    with (
        ThreadPoolExecutor(1) as pool,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server,
    ):
        assert server.stdout.readline().strip() == b"writing"
        second = pool.submit(update_model, Path("model"), [Path("c.up")])
        with pytest.raises(TimeoutError):
            second.result(timeout=0.3)
        assert Path("model").read_bytes() == before
        server.kill()
        second.result()
    assert counts() == {0: 8, 2: 8}
    assert not list(Path().glob(".*.part"))


def test_a_script_that_loads_learns_and_saves_counts_its_rows_once(cli, table, capsys):
    tables = [table([0, 1], seed) for seed in range(4)]
    cli.upload("a", tables[0])
    cli.ok("server a.up --out model")

    def script(*clients):
        model = AFCL.load("model")
        for rows in clients:
            model.partial_fit(rows[model.feature_names_in_], rows["label"].tolist())
        model.save("model")
        return model

    for _ in range(2):
        script(tables[1], tables[2][:3], tables[2][3:])
        script(tables[3][:1])
    assert "not counted again" in capsys.readouterr().err
    # It gains a client, reorders another, and is given what a site has sent.
    model = script(tables[3][1:], tables[1][::-1], tables[0])
    model.partial_fit(tables[3][1:][model.feature_names_in_], [0] * 7 + [1] * 8).save("model")
    assert_is_ridge_on(tables)


def test_the_server_balances_the_sums_that_it_has(cli, table):
    rows = pd.concat([table([0], each=90), table([1], 1, each=10)])
    x, y = rows.drop(columns="label"), rows["label"].tolist()
    cli.upload("a", rows)
    cli.ok("server a.up --out model")
    for flag, balanced in (("--balanced", True), ("--gamma 1", True), ("--no-balanced", False)):
        cli.ok(f"server {flag} --out model")
        expected = AFCL(balanced=balanced).fit(x, y)
        np.testing.assert_allclose(AFCL.load("model").coef_, expected.coef_)
        assert cli.ok("predict model a.csv").stdout.split()[1:] == [*map(str, expected.predict(x))]
