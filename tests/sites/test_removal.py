from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fclkit import AFCL
from fclkit.sites import stored

methods = pytest.mark.parametrize("method", ["afcl", "afcl-plus", "afcl-plus-light"])


def scaled(rows, factor, columns="abc"):
    return rows.assign(**{name: rows[name] * factor for name in columns})


def assert_same_model(found, expected, rows):
    found, expected = AFCL.load(found), AFCL.load(expected)
    assert found.classes_.tolist() == expected.classes_.tolist()
    scores = [one.decision_function(rows[one.feature_names_in_]) for one in (found, expected)]
    np.testing.assert_allclose(*scores, atol=1e-7)


@methods
@pytest.mark.parametrize("option", ["", "--grid 8"])
def test_a_removed_site_might_never_have_come(cli, table, method, option):
    tables = table([9, "cat"], 1, columns="bca"), table([9, 10], 2), table([10, 30], 3)
    for name, rows in zip("abc", tables, strict=True):
        cli.upload(name, rows, f"--method {method} {option}")
    never = cli.ok("server c.up b.up --out never").stderr
    cli.ok("server a.up b.up c.up --out model")
    said = cli.ok("server --remove a.up a.up --out model").stderr
    assert "Removed 1 upload. model now holds 2 uploads: 32 rows, 3 classes" in said
    assert_same_model("model", "never", tables[0])
    if option:
        line = f"Fingerprint: {AFCL.load('never').fingerprint_}"
        assert line in never
        assert line in said
    assert "Added 1 upload" in cli.ok("server a.up --out model").stderr


@methods
def test_all_can_leave_and_the_model_goes_on(cli, table, method):
    for seed, name in enumerate("abc"):
        cli.upload(name, table([seed, 9], seed), f"--method {method} --site {name}")
    cli.ok("server a.up b.up --out model")
    assert "0 rows, 0 classes" in cli.ok("server --remove b.up a.up --out model").stderr
    cli.refused("predict model a.csv", "no rows yet")
    cli.ok("server c.up --out model")
    cli.ok("server c.up --out fresh")
    assert AFCL.load("model").fingerprint_ == AFCL.load("fresh").fingerprint_


def test_an_upload_that_is_not_in_the_model_keeps_all_of_them_in(cli, table):
    cli.upload("a", table([0, 1]), "--site north")
    cli.upload("b", table([0, 1], 1), "--site north")
    cli.upload("c", table([2], 2))
    cli.refused("server --remove a.up --out model", "no model")
    cli.ok("server a.up --out model")
    cli.refused("server --remove a.up c.up --out model", "c.up is not in the model.*was removed")
    cli.refused("server --remove b.up --out model", "another upload with its site")
    cli.refused("server --remove --gamma 2 --out model", "at least one upload")


@methods
def test_a_removal_that_would_swamp_the_rest_is_refused(cli, table, method):
    cli.upload("a", table([0, 1]), f"--method {method}")
    cli.upload("huge", scaled(table([1], 1), 1e20, "b"), f"--method {method}")
    cli.ok("server a.up huge.up --out model")
    cli.refused("server --remove huge.up --out model", "swamp.*new model")
    cli.ok("server --remove a.up --out model")


@methods
def test_far_larger_sites_leave_one_by_one_without_a_trace(cli, table, method):
    for seed, name in enumerate("abc"):
        rows = table([0, seed + 1], seed, each=200)
        rows[["a", "b", "c"]] += 1e4  # far from zero, so that all depends on the last digits
        cli.upload(name, scaled(rows, 3000.0**seed), f"--method {method} --site {name}")
    cli.ok("server a.up --out never")
    cli.ok("server c.up a.up b.up --out model")
    cli.ok("server --remove c.up --out model")
    AFCL.load("model").save("model")
    cli.ok("server --remove b.up --out model")
    assert Path("model").read_bytes() == Path("never").read_bytes()


def test_a_category_leaves_with_the_only_site_that_had_it(cli, table):
    options = "--categories ward --missing indicate"
    cli.upload("a", table([0, 1]).assign(ward=["A", "B"] * 8), options)
    leaver = table([0, 1], 1).assign(ward="secret")
    leaver.loc[::2, "a"] = None
    cli.upload("b", leaver, options)
    cli.ok("server a.up --out never")
    cli.ok("server a.up b.up --out model")
    cli.ok("server --remove b.up --out model")
    assert Path("model").read_bytes() == Path("never").read_bytes()


def test_rows_from_python_outlive_a_far_larger_site(cli, table):
    rows = table([0, 1])
    x, y = rows.drop(columns="label"), rows["label"].tolist()
    cli.upload("huge", scaled(table([0, 1], 1), 1e6))
    cli.ok("server huge.up --out model")
    AFCL.load("model").partial_fit(x, y).save("model")
    cli.ok("server --remove huge.up --out model")
    np.testing.assert_allclose(AFCL.load("model").coef_, AFCL().fit(x, y).coef_, rtol=1e-12)


@methods
def test_a_feature_that_only_the_leavers_had_is_zero_again(cli, table, method):
    tables = scaled(table([0, 1], each=1), 0, "b"), table([1, 2], 1), table([0], 2)
    tables = pd.concat([tables[0], scaled(table([0], 3, each=2), 0, "b")]), *tables[1:]
    for name, rows in zip("abc", tables, strict=True):
        cli.upload(name, rows, f"--method {method} --min-rows 1")
    cli.ok("server a.up b.up c.up --out model")
    cli.ok("server --remove b.up --out model")
    cli.ok("server --remove c.up --out model")
    cli.ok("server a.up --out never")
    assert_same_model("model", "never", tables[0])
    assert not stored.read("model", stored.Model).statistics.gram[2].any()


def test_rows_from_python_stay(cli, table):
    rows = table(["7", "8"])
    AFCL(grid=8).fit(rows.drop(columns="label"), rows["label"]).save("model")
    before = AFCL.load("model")
    cli.upload("a", table([7, 9], 1), "--grid 8")
    cli.ok("server a.up --out model")
    cli.ok("server --remove a.up --out model")
    assert AFCL.load("model").fingerprint_ == before.fingerprint_
    assert AFCL.load("model").classes_.tolist() == ["7", "8"]


def nameless_upload(cli, name, rows, columns):
    np.savez(f"{name}.npz", train_x=rows[list(columns)], train_y=rows["label"].tolist())
    cli.ok(f"client {name}.npz --grid 8 --out {name}.up")


@pytest.mark.parametrize("order", ["plain.up a.up b.up", "a.up plain.up b.up"])
def test_column_names_leave_with_the_last_site_that_gave_them(cli, table, order):
    nameless_upload(cli, "plain", table([0, 1]), "cab")
    cli.upload("a", table([1, 2], 1), "--grid 8")
    cli.upload("b", table([1, 2], 2), "--grid 8")
    cli.ok("server plain.up --out never")
    cli.ok(f"server {order} --same-order --out model")
    cli.ok("server --remove a.up --out model")
    AFCL.load("model").save("model")
    assert AFCL.load("model").feature_names_in_.tolist() == list("cab")
    cli.ok("server --remove b.up --out model")
    assert AFCL.load("model").fingerprint_ == AFCL.load("never").fingerprint_


def test_a_copy_without_column_names_is_not_subtracted_in_another_order(cli, table):
    rows = table([0, 1], 1, each=5)
    cli.upload("a", table([0, 1], each=100), "--grid 8")
    cli.upload("b", rows, "--grid 8")
    nameless_upload(cli, "copy", rows, "abc")
    cli.ok("server a.up b.up --out model")
    cli.refused("server --remove copy.up --out model", "column names.*very file")
