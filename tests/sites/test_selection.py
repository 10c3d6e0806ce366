"""By default, a plain upload gives no row away."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fclkit.sites import stored

WAYS_ON = ".*--withhold.*masked round.*--min-rows 1"


def sent(name):
    return stored.read(name, stored.Upload)


def outlier(rows):
    cost = np.random.default_rng(1).uniform(50, 500, len(rows))
    return rows.assign(cost=np.where(rows.index == 7, 80_000, cost))


def broken_relation(rows):
    return rows.assign(treated=1 * ((rows["label"] == "sick") ^ (rows.index == 7)))


def rare_value(rows):
    return rows.assign(dose=np.where(rows.index == 7, 0, 7.5))


def odd_value_among_gaps(rows):
    return rows.assign(fever=[37] * 7 + [39] + [37] * 152 + [None] * 40)


def class_of_one(rows):
    return rows.assign(label=rows["label"].mask(rows.index == 7, "secret"))


@pytest.mark.parametrize(
    "leak", [outlier, broken_relation, rare_value, odd_value_among_gaps, class_of_one]
)
def test_a_row_that_shows_is_named_withheld_or_sent_on_request(cli, table, leak):
    rows = leak(table(["sick", "well"], each=100))
    rows.to_csv("a.csv", index=False)
    cli.refused("client a.csv --missing indicate --out a.up", f"training row 8,{WAYS_ON}")
    said = cli.ok("client a.csv --missing indicate --withhold --out a.up").stderr
    assert "Withheld 1 row" in said
    assert b"secret" not in Path("a.up").read_bytes()
    rest = rows.drop(index=7).groupby("label")[["c", "a", "b"]].sum()
    np.testing.assert_allclose(sent("a.up").statistics.sums[:, :3], rest)
    cli.ok("client a.csv --missing indicate --min-rows 1 --out all.up")
    assert sent("all.up").statistics.rows == 200


@pytest.mark.parametrize(("rows", "columns", "values"), [(30, 100, 2), (60, 100, 2), (40, 300, 3)])
def test_a_table_that_is_wider_than_long_has_nothing_to_send(cli, rows, columns, values):
    x = np.random.default_rng(0).integers(values, size=(rows, columns))
    pd.DataFrame(x).add_prefix("x").assign(label=x[:, 0] % 2).to_csv("a.csv", index=False)
    cli.refused("client a.csv --out a.up", f"give away {rows} rows{WAYS_ON}")
    cli.refused("client a.csv --withhold --out a.up", "leaves no row")


def test_copies_of_a_row_count_as_one_even_blocks_apart(cli, table):
    copy = table(["rare"], 1, each=1)
    pd.concat([copy, copy, table([0, 1], each=2100), copy, copy, copy]).to_csv("a.csv", index=False)
    cli.refused("client a.csv --out a.up", "rows 1, 2, 4203, 4204, 4205,.*'rare'")
    assert "Withheld 5 rows" in cli.ok("client a.csv --withhold --out a.up").stderr


def test_min_rows_asks_for_larger_classes(cli, table):
    cli.upload("a", pd.concat([table([0], each=20), table([1], 1)]), "--min-rows 8")
    cli.refused("client a.csv --min-rows 9 --out b.up", "give away 8 rows.*fewer than 9 rows")


def test_afcl_plus_is_judged_within_each_class(cli, table):
    flag = [0, 1] * 50 + [1] + [0] * 99
    cli.upload("b", table([0, 1], 1, each=100).assign(flag=flag))
    cli.refused("client b.csv --method afcl-plus --out c.up", "training row 101,")


def test_a_withheld_row_is_not_the_difference_of_two_uploads_of_one_table(cli, table):
    cli.upload("a", pd.concat([table([0], each=20), table([1], 1, each=2)]))
    cli.refused("client a.csv --min-rows 5 --withhold --out b.up", "a.up in 2 rows.*subtracting")
    Path("a.up").unlink()
    cli.ok("client a.csv --min-rows 5 --withhold --out b.up")
    cli.refused("client a.csv --out a.up", "b.up in 2 rows.*subtracting")


def test_withholding_goes_on_until_nothing_shows(cli, table):
    rows = table([0, 1], each=20).assign(flag=0, ward="A")
    rows.loc[0, "ward"] = "secret"
    rows.loc[0:1, "flag"] = 1  # two rows, until the first is withheld
    assert "Withheld 2 rows" in cli.upload("a", rows, "--withhold --categories ward").stderr
    assert b"secret" not in Path("a.up").read_bytes()


CHANGES = {
    "one more": lambda rows: rows[:81],
    "an outlier among many more": lambda rows: rows.assign(a=rows["a"].mask(rows.index == 99, 25)),
    "one less": lambda rows: rows[:79],
    "one edited": lambda rows: rows[:80].assign(a=rows["a"].mask(rows.index == 3, 0)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_difference_of_two_uploads_gives_no_row_away(cli, table, change):
    rows = pd.concat([table([0, 1], each=40), table([0, 1], 1, each=20)], ignore_index=True)
    cli.upload("a", rows[:80])
    Path("june").mkdir()
    CHANGES[change](rows).to_parquet("june/b.parquet")
    cli.refused("client june/b.parquet --out june/b.up", "by subtracting.*delete")
    Path("a.up").unlink()
    cli.ok("client june/b.parquet --out june/b.up")


def test_nor_does_an_upload_less_two_others(cli, table):
    parts = [table([0, 1], seed, each=20) for seed in (0, 1)]
    for name, rows in zip("ab", parts, strict=True):
        cli.upload(name, rows)
    pd.concat([*parts, table([0], 2, each=1)]).to_csv("c.csv", index=False)
    cli.refused("client c.csv --out c.up", "a.up, b.up in 1 row")
