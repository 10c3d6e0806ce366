"""afcl-private at sites. OpenDP takes no seed, so every bound here fails once in 10⁸ at most."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from fclkit import AFCL
from fclkit.closed_form import private
from fclkit.sites import stored

pytest.importorskip("opendp")

PRIVATE = "--method afcl-private --labels cat,dog,fox --epsilon"


def save(name, seed=0, labels=("cat", "dog"), rows=slice(200), width=8):
    codes = np.arange(400) % len(labels)
    x = np.random.default_rng(seed).normal(size=(400, width)) + 9 * np.eye(width)[codes]
    np.savez(name, train_x=x[rows], train_y=np.array(labels)[codes][rows])
    return x[rows]


def noise_in(name, kind, x, epsilon):
    """Off the diagonal of FᵀF, in units of the deviation that ε asks for."""
    F = private.bounded(torch.from_numpy(x))
    added = (stored.read(name, kind).statistics.gram - F.T @ F).numpy()
    deviation = private.sigma(epsilon, 1e-5) / np.sqrt(2 * private.GRAM_SHARE)
    return added[np.triu_indices(len(added), 1)] / deviation


def test_nothing_but_the_noisy_sums_depends_on_the_rows(cli):
    x = save("a", width=48)
    save("b", 1, ["fox"], slice(1), width=48)
    headers, offers = [], []
    for name in "ab":
        cli.ok(f"offer {name}.npz {PRIVATE} 1 --site s --out {name}.json")
        offers.append(json.loads(Path(f"{name}.json").read_text()) | {"keys": None})
        cli.ok(f"client {name}.npz {PRIVATE} 1 --out {name}.up")
        headers.append(stored.peek(f"{name}.up") | {"crc32": None, "stamp": None})
        assert not stored.read(f"{name}.up", stored.Upload).statistics.counts.any()
    assert headers[0] == headers[1]
    assert offers[0] == offers[1]
    assert noise_in("a.up", stored.Upload, x, 1).std() == pytest.approx(1, abs=0.13)


def test_under_masks_the_total_has_the_noise_once(cli, masked):
    x = np.vstack([save(site, at, width=48, rows=slice(4)) for at, site in enumerate("abc")])
    masked.round({site: f"{site}.npz" for site in "abc"}, f"{PRIVATE} 2")
    assert "ε = 2 and δ = 1e-05" in cli.ok("server one/*.up --out model").stderr
    assert noise_in("model", stored.Model, x, 2).std() == pytest.approx(1, abs=0.13)
    stated = stored.read("model", stored.Model).statistics.noise
    assert stated == pytest.approx(private.sigma(2, 1e-5) ** 2)
    cli.refused(f"client a.npz {PRIVATE} 2 --out again.up", "ε twice")


def test_a_model_predicts_and_states_the_weakest_privacy_that_it_holds(cli):
    x = save("a")
    save("b", 1)
    cli.ok(f"client a.npz {PRIVATE} 50 --site a --batch 1 --out a.up")
    cli.ok(f"client b.npz {PRIVATE} 80 --delta 1e-9 --site a --batch 2 --out b.up")
    cli.ok("server a.up b.up a.up --out model")
    assert stored.peek("model")["privacy"] == {"epsilon": 80, "delta": 1e-5}
    printed = cli.ok("predict model a.npz").stdout.split()[1:]
    assert printed == AFCL.load("model").predict(x).tolist()
    assert np.mean(np.array(printed) == ["cat", "dog"] * 100) > 0.5
    assert "ε = 50 " in cli.ok("server --remove b.up --out model").stderr
    left, own = stored.read("model", stored.Model), stored.read("a.up", stored.Upload)
    assert torch.equal(left.statistics.sums, own.statistics.sums)
    cli.ok("server --remove a.up --out model")
    cli.refused("predict model a.npz", "no rows yet")


def test_a_row_spends_its_budget_once(cli):
    save("a")
    cli.ok(f"client a.npz {PRIVATE} 1 --site a --out a.up")
    Path("a.up").unlink()
    save("grown", rows=slice(300))
    save("relabelled", labels=["fox", "cat"], rows=slice(199, 300))
    for again in ("a.npz --site a", "a.npz --site b", "grown.npz", "relabelled.npz"):
        cli.refused(f"client {again} {PRIVATE} 8 --out b.up", "a.up.*ε twice")
    said = cli.ok(f"client grown.npz {PRIVATE} 1 --only-new --out b.up").stderr
    assert "Left out 200 rows" in said
    assert stored.peek("b.up")["overlaps"] == []
    save("twice", rows=np.arange(600) % 300)
    cli.refused(f"client twice.npz {PRIVATE} 1 --only-new --out c.up", "nothing new")


def test_what_would_tell_of_the_rows_is_refused(cli, table, monkeypatch):
    save("a", labels=["cat", "emu"])
    table([0]).to_csv("a.csv", index=False)
    cli.refused("client a.npz --method afcl-private --epsilon 1 --out a.up", "needs.*--labels")
    cli.refused(f"client a.npz {PRIVATE} inf --out a.up", "--epsilon must")
    cli.refused(f"client a.npz {PRIVATE} 1 --delta 0 --out a.up", "--delta must")
    cli.refused(f"client a.csv {PRIVATE} 1 --out a.up", "backbone's features")
    cli.refused(f"client a.npz {PRIVATE} 1 --out a.up", "lacks: 'emu'.*--withhold")
    cli.ok(f"client a.npz {PRIVATE} 1 --withhold --out a.up")
    assert stored.peek("a.up")["labels"] == ["cat", "dog", "fox"]
    monkeypatch.setitem(sys.modules, "opendp.prelude", None)
    cli.refused(f"client a.npz {PRIVATE} 1 --out b.up", r"fclkit\[private\]")
