from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image

from fclkit import AFCL, FclkitError
from fclkit.closed_form import grid
from fclkit.data.backbones import checkpoints as backbones
from fclkit.sites import stored


def test_sites_must_share_the_method_and_the_grid(cli, table, monkeypatch):
    options = {"a": "--grid 8", "b": "--grid 8", "c": "", "d": "--grid 8 --method afcl-plus"}
    for seed, (name, option) in enumerate(options.items()):
        cli.upload(name, table([0, 1], seed), option)
    cli.refused("server a.up c.up --out model", "c.up is of afcl with no grid, but a.up.*±8")
    cli.refused("server a.up d.up --out model", "same --method")
    cli.refused("server d.up --gamma 3 --out model", "has no γ")
    cli.refused("client a.csv --grid 1 --out a.up", "off the grid")
    cli.refused("client a.csv --method plus --out a.up", "Unknown method")
    cli.ok("server a.up --out model")
    largest = stored.read("model", stored.Model).statistics.gram.max() / grid.Grid(8).step ** 2
    monkeypatch.setattr(grid, "EXACT", int(largest) + 1)
    cli.upload("e", table([0, 1]).assign(a=0.5, b=0.5, c=0.5), "--grid 8 --min-rows 1")
    cli.refused("server e.up --out model", "e.up.*overflow")


def test_a_grid_that_would_round_a_column_away_is_refused(cli, table):
    rows = table([0, 1]).assign(a=90_000, b=0)
    for c in (1, rows["c"] + 1000):  # to zero, and to nearly one value
        rows.assign(c=c).to_csv("a.csv", index=False)
        cli.refused("client a.csv --grid 100000 --out a.up", r"step of 4 .* away: 'c'\.")
        with pytest.raises(FclkitError, match="away: 'c'"):
            AFCL(grid=1e5).fit(rows.assign(c=c).iloc[:, :3], rows["label"].tolist())
    np.savez("a.npz", train_x=rows.assign(c=1).iloc[:, :3], train_y=rows["label"].tolist())
    cli.refused("client a.npz --grid 100000 --out a.up", r"away: 0\.")
    cli.upload("a", rows.assign(a=9.1), "--grid 10")


@pytest.mark.parametrize(
    ("client", "server", "settings"),
    [
        ("", "--gamma auto", {"gamma": "auto"}),
        ("--method afcl-plus", "", {"method": "afcl-plus"}),
        ("--method afcl-compact", "", {"method": "afcl-compact"}),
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


def test_a_sketch_of_plain_features_passes_masks_and_can_be_removed(cli):
    x, y = np.random.default_rng(0).random((900, 40)), np.arange(900) % 2
    for site, rows in zip("abc", np.split(np.arange(900), 3), strict=True):
        np.savez(site, train_x=x[rows], train_y=y[rows])
        cli.ok(f"offer {site}.npz --method afcl-compact --site {site} --out offers/{site}.json")
    for site in "abc":
        flags = f"{site}.npz --method afcl-compact --site {site}"
        cli.ok(f"client {flags} --round offers --out {site}.up")
        cli.ok(f"client {flags} --out {site}.plain")
    cli.ok("server ?.up --no-standardise --out masked")
    cli.ok("server ?.plain --no-standardise --out plain")
    cli.ok("server --remove c.plain --out plain")
    for name, rows in (("masked", 900), ("plain", 600)):
        expected = AFCL(method="afcl-compact").fit(x[:rows], y[:rows]).decision_function(x)
        np.testing.assert_allclose(AFCL.load(name).decision_function(x), expected, atol=1e-7)


@pytest.fixture
def small_resnet(monkeypatch):
    def untrained(name):
        torch.manual_seed(0)
        return timm.create_model("test_resnet", layers=(1, 2, 2, 2), num_classes=0)

    monkeypatch.setattr(backbones, "_from_hub", untrained)


def test_a_sketch_under_masks_gives_the_bits_of_the_plain_sums(cli, small_resnet):
    images = np.random.default_rng(0).integers(256, size=(12, 8, 8, 3), dtype=np.uint8)
    y, method = np.repeat([0, 1], [9, 3]), "--method afcl-compact --size 32"
    for site, rows in {"a": slice(4), "b": slice(4, 7), "c": slice(7, 12)}.items():
        np.savez(site, train_x=images[rows], train_y=y[rows])
        cli.ok(f"offer {site}.npz {method} --site {site} --out offers/{site}.json")
    cli.refused(f"client a.npz {method} --site a --round offers --out a.up", "too small")
    for site in "abc":
        flags = f"{site}.npz {method} --site {site} --min-rows 1"
        cli.ok(f"client {flags} --round offers --out {site}.up")
        cli.ok(f"client {flags} --out {site}.plain")
    cli.ok("server ?.up --out masked")
    cli.ok("server ?.plain --out plain")
    assert AFCL.load("masked").fingerprint_ == AFCL.load("plain").fingerprint_
    cli.refused("server --standardise --out masked", "Leave out --standardise")


@pytest.mark.parametrize("method", ["afcl-plus", "afcl-compact"])
def test_sites_with_images_sum_score_and_remove_the_inner_blocks(cli, small_resnet, method):
    for at, colour in enumerate(["red", "red", "blue", "blue"]):
        Path("photos", colour).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), f"dark{colour}" if at % 2 else colour).save(
            f"photos/{colour}/{at}.png"
        )
    cli.ok(f"client photos --method {method} --min-rows 1 --out a.up")
    cli.ok("server a.up --out model")
    assert list(AFCL.load("model").blocks)[:3] == ["2a", "2b", "3a"]
    printed = [line.split(",")[1] for line in cli.ok("predict model photos").stdout.split()[1:]]
    assert printed == ["blue", "blue", "red", "red"]

    before = AFCL.load("model").fingerprint_
    Path("more", "green").mkdir(parents=True)
    Image.new("RGB", (4, 4), "green").save("more/green/0.png")
    cli.ok(f"client more --method {method} --min-rows 1 --out b.up")
    cli.ok("server b.up --out model")
    assert AFCL.load("model").classes_.tolist() == ["blue", "green", "red"]
    cli.ok("server --remove b.up --out model")
    assert AFCL.load("model").fingerprint_ == before
    cli.ok("server --remove a.up --out model")
    assert not len(AFCL.load("model").classes_)
