"""Real tables, from CSV through three sites to predictions, against scikit-learn in one place."""

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fclkit import AFCL


def federated(cli, name, sites, new, options=""):
    for at, rows in enumerate(sites):
        cli.upload(f"{name}{at}", rows, options)
    cli.ok(f"server {name}?.up --out {name}")
    new.to_csv("new.csv", index=False)
    return cli.ok(f"predict {name} new.csv").stdout.split()[1:]


@pytest.mark.parametrize("method", ["afcl", "afcl-plus"])
@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer"])
def test_three_sites_predict_as_one_whatever_the_units(cli, name, method):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True)
    generator, option = np.random.default_rng(0), f"--method {method}"
    option += "" if method == "afcl" else " --min-rows 1"  # a third of a class is too few for it
    other = x * 10.0 ** generator.integers(-9, 10, x.shape[1])
    if method == "afcl":  # as from Celsius to Fahrenheit; afcl-plus takes roots first
        other += 100 * other.mean()
    expected = federated(cli, "one", [x.assign(label=y)], x, option)
    for key, rows in {"plain": x, "other": other}.items():
        sites = [rows.assign(label=y)[at::3] for at in range(3)]
        assert federated(cli, key, sites, rows, option) == expected
    if method == "afcl":
        oracle = make_pipeline(StandardScaler(), RidgeClassifier()).fit(x, y)
        assert expected == oracle.predict(x).astype(str).tolist()


def arrays(cli, x, y, **parts):
    for name, rows in parts.items():
        np.savez(name, train_x=x[rows], train_y=y[rows])
        cli.ok(f"client {name}.npz --min-rows 1 --out {name}.up")


@pytest.mark.parametrize(("name", "unit"), [("iris", 0.01), ("iris", 1), ("breast_cancer", 1)])
def test_arrays_of_measurements_are_standardised_unless_the_server_says_no(cli, name, unit):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    arrays(cli, x * unit, y, a=y == 0, b=y > 0)
    assert "they are standardised" in cli.ok("server a.up b.up --out model").stderr
    expected = make_pipeline(StandardScaler(), RidgeClassifier()).fit(x, y).predict(x)
    np.savez("new", train_x=x * unit)
    assert cli.ok("predict model new.npz").stdout.split()[1:] == expected.astype(str).tolist()
    cli.ok("server a.up --no-standardise --out plain")
    cli.ok("server b.up --out plain")
    assert AFCL.load("plain").standardise is False


def test_features_keep_the_papers_model_whatever_came_before(cli):
    x, y = datasets.load_digits(return_X_y=True)  # some of whose pixels are nearly always 0
    x[:20] /= 1e4
    arrays(cli, x, y, faint=slice(20), rest=slice(20, None))
    assert "on standardised" in cli.ok("server faint.up --out model").stderr
    cli.ok("server rest.up --out model")
    oracle = Ridge(fit_intercept=False).fit(x, np.eye(10)[y])
    np.testing.assert_allclose(AFCL.load("model").coef_, oracle.coef_, atol=1e-8)
    assert "on standardised" in cli.ok("server --remove rest.up --out model").stderr
    assert "on standardised" in cli.ok("server rest.up --standardise --out model").stderr
    cli.ok("server --remove faint.up --out model")
    assert AFCL.load("model").standardise


def patients(count, seed, wards, gaps):
    generator = np.random.default_rng(seed)
    rows = pd.DataFrame(
        {"age": generator.normal(50, 9, count), "mass": generator.normal(70, 9, count)}
    )
    rows["sex"], rows["ward"] = generator.choice([*"FM"], count), generator.choice([*wards], count)
    risk = rows["age"] + rows["mass"] + 9 * (rows["ward"] == "B") + generator.normal(0, 5, count)
    for column in gaps:
        rows.loc[generator.random(count) < 0.2, column] = None
    return rows.assign(name=[f"P{at}" for at in range(count)], label=(risk > 123).astype(int))


def test_text_columns_and_empty_cells_that_differ_between_sites(cli):
    sites = [
        patients(90, 0, "AB", []),
        patients(90, 1, "BC", ["age"]),
        patients(90, 2, "A", ["sex"]),
    ]
    new = patients(300, 3, "ABCD", ["age", "mass", "sex"])
    sites[1].to_csv("site.csv", index=False)
    cli.refused("client site.csv --out a.up", "--categories sex,ward.*--missing indicate")

    encoded = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["sex", "ward"]),
        (SimpleImputer(add_indicator=True), ["age", "mass"]),
    )
    pooled = pd.concat(sites)
    oracle = make_pipeline(encoded, StandardScaler(), RidgeClassifier()).fit(
        pooled, pooled["label"]
    )
    options = "--categories sex,ward --missing indicate --ignore name"
    for key, unit in {"years": 1, "seconds": 3e7}.items():
        *scaled, rows = (one.assign(age=one["age"] * unit) for one in (*sites, new))
        found = federated(cli, key, scaled, rows, options)
        assert found == oracle.predict(new).astype(str).tolist()


def test_a_column_is_categories_at_every_site_or_at_none(cli, table):
    cli.upload("a", table([0, 1]).assign(ward=[1, 2] * 8), "--categories ward")
    cli.upload("b", table([0, 1], 1).assign(ward=[1, 2] * 8))
    cli.refused("server a.up b.up --out model", "ward.*--categories")
