"""Real tables, from CSV through three sites to predictions, against scikit-learn in one place."""

import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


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
