"""Each row counts once, however it is sent again."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from fclkit.sites import stored


def rows_in(name="model"):
    return stored.read(name, stored.Model).statistics.rows


@pytest.mark.parametrize(
    ("first", "second"),
    [("", ""), ("", "--site a"), ("--site a --batch may", "--site a --batch june")],
)
def test_a_grown_table_is_refused_in_either_order_until_only_its_new_rows_are_sent(
    cli, table, first, second
):
    old, new = table([0, 1], each=150), table([0], 1, each=10)
    cli.upload("old", old, first)
    cli.upload("grown", pd.concat([old, new]).sample(frac=1, random_state=0).iloc[:, ::-1], second)
    for order in ("old.up grown.up", "grown.up old.up"):
        cli.refused(f"server {order} --out model", "count twice.*--only-new")
    cli.ok("server grown.up --out alone")
    assert rows_in("alone") == 310


def test_only_new_sends_the_rest_with_its_equal_rows(cli, table):
    old = table([0, 1], each=150)
    cli.upload("old", old, "--site a --batch may")
    grown = pd.concat([old, table([0], 1, each=10), old[:1]])
    said = cli.upload("grown", grown, "--site a --batch june --only-new").stderr
    assert "Left out 300 rows" in said
    cli.ok("server old.up grown.up --out model")
    assert rows_in() == 311
    cli.refused("client grown.csv --site a --batch july --only-new --out z.up", "nothing new")


@pytest.mark.parametrize("names", [("", ""), ("--site a --batch 1", "--site A --batch 2")])
def test_the_advice_for_a_refused_upload_works_again_and_again(cli, table, names):
    parts = [table([0, 1], seed, each=15) for seed in range(3)]
    cli.upload("a", parts[0], names[0])
    cli.ok("server a.up --out model")
    pd.concat(parts[:2]).astype({"a": "float32"}).astype({"a": float}).to_csv("a.csv", index=False)
    cli.ok(f"client a.csv {names[1]} --out b.up")
    cli.refused("server b.up --out model", "count twice|names of sites")
    Path("b.up").unlink()
    second = names[1].lower()
    cli.ok(f"client a.csv {second} --out b.up")
    for count in (2, 2, 3):
        pd.concat(parts[:count]).to_csv("a.csv", index=False)
        cli.ok(f"client a.csv {second} --only-new --out b.up")
    cli.ok("server b.up --out model")
    assert rows_in() == 90


@pytest.mark.parametrize("edit", [lambda old: old.round(4), lambda old: old.replace({1: 2})])
def test_only_new_takes_no_edited_row_for_a_new_one(cli, table, edit):
    cli.upload("a", old := table([0, 1]), "--site a --batch 1")
    pd.concat([edit(old), table([0], 1)]).to_csv("b.csv", index=False)
    cli.refused("client b.csv --site a --batch 2 --only-new --out b.up", "lacks rows of a.up")


def test_a_real_overlap_of_coarse_tables_is_no_coincidence(cli):
    generator = np.random.default_rng(0)
    rows = pd.DataFrame(
        generator.integers([60, 2, 10, 2], size=(1500, 4)), columns=[*"abc", "label"]
    )
    cli.upload("first", rows[:1000])
    cli.upload("second", rows[500:])
    cli.refused("server first.up second.up --out model", "count twice")


def test_a_new_category_does_not_hide_the_old_rows(cli, table):
    old = table([0, 1]).assign(ward="A")
    cli.upload("old", old, "--categories ward")
    cli.upload("grown", pd.concat([old, table([0], 1).assign(ward="B")]), "--categories ward")
    cli.refused("server old.up grown.up --out model", "count twice")


def test_images_are_known_by_their_files(cli):
    generator, folder = np.random.default_rng(0), Path("photos/cat")
    for start in (0, 6):
        for at in range(start, start + 6):
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(generator.integers(256, size=(2, 2), dtype="u1")).save(
                folder / f"{at}.png"
            )
        cli.ok(f"client photos --backbone pixels --min-rows 1 --out {start}.up")
    cli.refused("server 0.up 6.up --out model", "count twice")


@pytest.mark.parametrize("names", [("", ""), ("--site a --batch 1", "--site a --batch 2")])
def test_a_shuffled_table_is_known_without_the_sites_record(cli, table, monkeypatch, names):
    rows = table([0, 1], each=150).assign(a=lambda rows: 1.7e9 + 1e5 * rows["a"])
    cli.upload("a", rows, names[0])
    monkeypatch.setenv("FCLKIT_STATE", "another machine")
    cli.upload("b", rows.sample(frac=1, random_state=0), names[1])
    assert "duplicate" in cli.ok("server a.up b.up --out model").stderr
    assert rows_in() == 300


def test_other_rows_with_the_same_timestamps_are_no_duplicate(cli, table):
    for seed in (0, 1):
        cli.upload(str(seed), table([0, 1], seed).assign(a=1.7e12 + np.arange(16) % 7 * 1e8))
    cli.ok("server 0.up 1.up --out model")
    assert rows_in() == 32


def test_two_named_sites_with_equal_sums_both_count_and_leave_alone(cli, table):
    for site in "abc":
        cli.upload(site, table([0, 1]), f"--site {site}")
    cli.ok("server a.up b.up a.up --out model")
    assert rows_in() == 32
    cli.refused("server --remove c.up --out model", "not in the model")
    cli.ok("server --remove a.up --out model")
    assert [entry.site for entry in stored.read("model", stored.Model).ledger] == ["b"]


def test_coarse_rows_may_be_equal_by_chance(cli, table):
    for seed in (0, 1):
        rows = table([0, 1], seed, each=100)
        rows[["a", "b", "c"]] = (rows[["a", "b", "c"]] > 0).astype(int)
        cli.upload(f"plain{seed}", rows)
        cli.upload(f"named{seed}", rows, f"--site a --batch {seed} --all-new")
    for kind in ("plain", "named"):
        cli.ok(f"server {kind}0.up {kind}1.up --out {kind}")
        assert rows_in(kind) == 400


@pytest.mark.parametrize("name", ["--site north --batch may", "--site north"])
def test_a_batchs_name_is_taken_once(cli, table, name):
    cli.upload("plain", table([0, 1]))
    cli.upload("first", table([0, 1]), name)
    cli.upload("second", table([0, 1], 1), name)
    cli.ok("server plain.up --out model")
    cli.ok("server first.up --out model")  # a duplicate, which brings the name
    cli.refused("server second.up --out model", "north.*new --batch")


def test_no_upload_is_written_without_its_record(cli, table, monkeypatch):
    table([0, 1]).to_csv("a.csv", index=False)
    monkeypatch.setenv("FCLKIT_STATE", "a.csv")
    cli.refused("client a.csv --all-new --out a.up", "FCLKIT_STATE")
