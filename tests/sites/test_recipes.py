from pathlib import Path

import pandas as pd
import pytest
import timm
import torch
from PIL import Image

from fclkit import AFCL
from fclkit.analytic import grid
from fclkit.data.backbones import checkpoints as backbones


def test_sites_must_share_the_method_and_the_grid(cli, table, monkeypatch):
    options = {"a": "--grid 8", "b": "--grid 8", "c": "", "d": "--grid 8 --method afcl-plus"}
    for seed, (name, option) in enumerate(options.items()):
        cli.upload(name, table([0, 1], seed), option)
    cli.refused("server a.up c.up --out model", "c.up is of afcl with no grid, but a.up.*±8")
    cli.refused("server a.up d.up --out model", "same --method")
    cli.refused("server d.up --gamma 3 --out model", "has no γ")
    cli.refused("client a.csv --grid 1 --out a.up", "off the grid")
    cli.refused("client a.csv --method plus --out a.up", "Unknown --method")
    cli.ok("server a.up --out model")
    largest = AFCL.load("model").sums_.statistics().gram.max() / grid.Grid(8).step ** 2
    monkeypatch.setattr(grid, "EXACT", int(largest) + 1)
    cli.upload("e", table([0, 1]).assign(a=0.5, b=0.5, c=0.5), "--grid 8")
    cli.refused("server e.up --out model", "e.up.*overflow")


def test_a_client_names_the_columns_that_its_grid_erases(cli, table):
    rows = table([0, 1]).assign(c=1, a=90_000, b=0)
    assert "step of 4 rounds every value to 0 in 1 column ('c')" in (
        cli.upload("a", rows, "--grid 100000").stderr
    )
    assert "step" not in cli.upload("a", rows.assign(a=9), "--grid 10").stderr


@pytest.mark.parametrize(
    ("client", "server", "settings"),
    [
        ("", "--gamma auto", {"gamma": "auto"}),
        ("--method afcl-plus", "", {"method": "afcl-plus"}),
        ("--method afcl-plus-light --grid 4", "", {"method": "afcl-plus-light", "grid": 4}),
    ],
)
def test_sites_predict_as_python_does(cli, table, client, server, settings):
    tables = [table([0, 1], 0), table([1, 2], 1, columns="abc")]
    for name, rows in zip("ab", tables, strict=True):
        cli.upload(name, rows, client)
    cli.ok(f"server a.up {server} --out model")
    cli.ok("server b.up --out model")
    X = pd.concat(tables)
    expected = AFCL(**settings).fit(X.drop(columns="label"), X["label"].astype(int))
    assert AFCL.load("model").gamma_ == expected.gamma_
    Path("all.csv").write_text(X.to_csv(index=False))
    printed = cli.ok("predict model all.csv").stdout.split()[1:]
    assert printed == expected.predict(X.drop(columns="label")).astype(str).tolist()


def test_sites_with_images_sum_and_score_the_inner_blocks(cli, monkeypatch):
    def untrained(name):
        torch.manual_seed(0)
        return timm.create_model("test_resnet", layers=(1, 2, 2, 2), num_classes=0)

    monkeypatch.setattr(backbones, "_from_hub", untrained)
    for at, colour in enumerate(["red", "red", "blue", "blue"]):
        Path("photos", colour).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), f"dark{colour}" if at % 2 else colour).save(
            f"photos/{colour}/{at}.png"
        )
    assert "afcl-plus-light" in cli.ok("client photos --method afcl-plus --out a.up").stderr
    cli.ok("server a.up --out model")
    assert list(AFCL.load("model").blocks)[:3] == ["2a", "2b", "3a"]
    printed = [line.split(",")[1] for line in cli.ok("predict model photos").stdout.split()[1:]]
    assert printed == ["blue", "blue", "red", "red"]
