"""By default, an upload gives no row away."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fclkit.sites import stored
from fclkit.sites.exposure import Least, Survey

WAYS_ON = ".*--withhold.*--min-rows 1"


def sent(name):
    return stored.read(name, stored.Upload)


@pytest.mark.parametrize("each", [1, 2, 4])
def test_a_small_class_is_refused_withheld_or_sent_on_request(cli, table, each):
    common = table(["cat", "dog"], each=5)
    pd.concat([common, table(["rare"], 1, each)]).to_csv("a.csv", index=False)
    cli.refused("client a.csv --out a.up", f"5 rows: 'rare'\\.{WAYS_ON}")
    assert f"Withheld {each} row" in cli.ok("client a.csv --withhold --out a.up").stderr
    assert b"rare" not in Path("a.up").read_bytes()
    np.testing.assert_allclose(sent("a.up").statistics.sums, common.groupby("label").sum())
    cli.ok("client a.csv --min-rows 1 --out all.up")
    assert sent("all.up").statistics.rows == 10 + each


def test_a_site_of_two_rows_has_nothing_to_send(cli, table):
    table([0], each=2).to_csv("a.csv", index=False)
    cli.refused("client a.csv --out a.up", WAYS_ON)
    cli.refused("client a.csv --withhold --out a.up", "leaves no row")


@pytest.mark.parametrize(("usual", "odd"), [(0, [0]), (1, [199]), (7.5, [0, 1, 2, 3])])
def test_a_column_that_singles_out_rows_is_refused(cli, table, usual, odd):
    rows = table([0, 1], each=100).assign(flag=float(usual))
    rows.loc[odd, "flag"] = 1 - usual
    rows.to_csv("a.csv", index=False)
    cli.refused("client a.csv --out a.up", f"columns 'flag' differ{WAYS_ON}")
    cli.ok("client a.csv --withhold --out a.up")
    x = rows.drop(index=odd, columns="label")
    np.testing.assert_allclose(sent("a.up").statistics.gram, x.T @ x, atol=1e-9)


def test_afcl_plus_is_judged_within_each_class(cli, table):
    rows = table([0, 1], each=100).assign(flag=[1] * 101 + [0] * 99)
    cli.upload("a", rows)
    cli.refused("client a.csv --method afcl-plus --out b.up", "'flag' differ.*of a class")


def test_withholding_goes_on_until_nothing_shows(cli, table):
    rows = table([0, 1], each=20).assign(first=0, second=0, ward="A")
    rows.loc[0, ["first", "ward"]] = 1, "secret"
    rows.loc[0:4, "second"] = 1  # five rows, until the first is withheld
    assert "Withheld 5 rows" in cli.upload("a", rows, "--withhold --categories ward").stderr
    assert b"secret" not in Path("a.up").read_bytes()


def test_empty_cells_do_not_hide_an_odd_value(cli, table):
    rows = table([0, 1], each=50).assign(fever=[39] + [37] * 79 + [None] * 20)
    rows.to_csv("a.csv", index=False)
    cli.refused("client a.csv --missing indicate --out a.up", "'fever' differ")


@pytest.mark.parametrize("names", [("", ""), ("--site a --batch 1", "--site a --batch 2")])
def test_the_difference_of_two_uploads_gives_no_row_away(cli, table, names):
    rows = table([0, 1])
    cli.upload("a", rows[:-1], names[0])
    rows.to_parquet("b.parquet")
    cli.refused(f"client b.parquet {names[1]} --out june/b.up", "both uploads could read.*delete")
    Path("a.up").unlink()
    cli.ok(f"client b.parquet {names[1]} --out june/b.up")


@given(st.integers(0, 999), st.integers(2, 6), st.lists(st.integers(1, 39), unique=True))
def test_any_batches_expose_the_rows_that_counting_does(seed, least, cuts):
    generator = np.random.default_rng(seed)
    x = np.where(generator.random((40, 6)) < 0.08, generator.normal(size=(40, 6)), np.arange(6.0))
    survey = Survey(Least(least, least, least), 0)
    for rows in np.split(np.arange(40), sorted(cuts)):
        survey.add(rows, x[rows], np.full(len(rows), "a"))
    odd = x != np.arange(6)
    expected = np.flatnonzero(odd[:, odd.sum(axis=0) < least].any(axis=1))
    assert survey.exposed()[0].tolist() == expected.tolist()
