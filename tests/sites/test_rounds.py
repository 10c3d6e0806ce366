"""Masked rounds, from the offers to the model."""

import json
import os
import shutil
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from PIL import Image
from scipy import stats
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fclkit import AFCL
from fclkit.sites import matching, stored


def total(name="model"):
    return stored.read(name, stored.Model).statistics


def saved(**tables):
    for site, rows in tables.items():
        rows.to_csv(f"{site}.csv", index=False)
    return {site: f"{site}.csv" for site in tables}


@pytest.fixture
def sites(cli, table):
    return saved(a=table([0, 1]), b=table([1, 2], 1, columns="abc"), c=table([0], 2))


def test_the_four_hospitals_predict_as_scikit_learn_on_the_pooled_rows(cli, masked, real_data):
    files = {one.name.split(".")[1]: one for one in sorted(real_data("heart").iterdir())}
    flags = "--no-header --missing indicate"
    cli.refused(f"client {files['switzerland']} {flags} --out a.up", "give away 3 rows")
    masked.round(files, flags)
    cli.ok("server one/*.up --out model")
    tables = [pd.read_csv(one, header=None, na_values="?") for one in files.values()]
    x, y = np.split(pd.concat(tables).to_numpy(), [13], axis=1)
    steps = SimpleImputer(add_indicator=True), StandardScaler(), RidgeClassifier()
    expected = make_pipeline(*steps).fit(x, y.ravel()).predict(x)
    printed = [cli.ok(f"predict model {one} --no-header").stdout for one in files.values()]
    assert [int(line) for text in printed for line in text.split()[1:]] == expected.tolist()


def test_sites_whose_photos_are_too_few_alone_predict_as_scikit_learn(cli, masked):
    generator = np.random.default_rng(0)
    x, y = generator.integers(256, size=(48, 4, 4), dtype=np.uint8), np.arange(48) % 3
    for at in range(48):
        (folder := Path(f"s{at // 12}", str(y[at]))).mkdir(parents=True, exist_ok=True)
        Image.fromarray(x[at]).save(folder / f"{at}.png")
    cli.refused("client s0 --backbone pixels --out a.up", "12 rows.*0.png")
    masked.round({f"s{at}": f"s{at}" for at in range(4)}, "--backbone pixels")
    cli.ok("server one/*.up --out model")
    oracle = Ridge(fit_intercept=False).fit(x.reshape(48, -1) / 255, np.eye(3)[y])
    np.testing.assert_allclose(AFCL.load("model").coef_, oracle.coef_, atol=1e-6)


@pytest.mark.parametrize("method", ["afcl", "afcl-plus"])
def test_sites_need_share_no_classes_categories_or_range(cli, masked, table, method):
    kinds = {"a": (["cat", 7], "A", 1e-44), "b": ([7], "B", 1.0), "c": (["dog"], "A", 1e30)}
    tables = {
        site: table(labels, at, 20).assign(ward=ward, a=lambda rows, by=size: rows["a"] * by)
        for at, (site, (labels, ward, size)) in enumerate(kinds.items())
    }
    tables["b"].loc[:2, "b"] = None
    flags = f"--categories ward --missing indicate --method {method}"
    masked.round(saved(**tables), flags)
    cli.ok("server one/*.up --out model")
    cli.upload("all", pd.concat(tables.values()), f"{flags} --min-rows 1 --all-new")
    cli.ok("server all.up --out pooled")
    ours, theirs = (stored.read(name, stored.Model) for name in ("model", "pooled"))
    ours = matching.with_names(ours, theirs.columns).statistics
    assert ours.counts.tolist() == theirs.statistics.counts.tolist() == [40, 20, 20]
    for one, other in zip(
        *([s.gram, s.sums, *s.squares.values()] for s in (ours, theirs.statistics)), strict=True
    ):
        np.testing.assert_allclose(one, other, rtol=1e-9)


def test_a_round_enters_whole_counts_once_and_leaves_whole(cli, masked, sites, table):
    cli.upload("plain", table([0, 5], 9))
    cli.ok("server plain.up --out model")
    alone = total()
    said = masked.round(sites)
    assert len({text.partition("same code: ")[2] for text in said}) == 1
    assert "4 uploads: 56 rows" in cli.ok("server one/*.up --out model").stderr
    assert "duplicate" in cli.ok("server one/*.up --out model").stderr
    cli.ok("client b.csv --site b --out b.up")
    cli.refused("server b.up --out model", "another round.*count twice")
    cli.refused("server --remove one/a.up --out model", "missing the sites 'b', 'c'")
    cli.ok("server --remove one/*.up --out model")
    assert total().labels.tolist() == [0, 5]
    np.testing.assert_array_equal(total().gram, alone.gram)
    cli.ok("server b.up --out model")
    cli.refused("server one/*.up --out model", "another upload.*count twice")


def test_the_same_sites_add_their_new_rows_in_another_round(cli, masked, sites, table):
    masked.round(sites)
    for seed, name in enumerate(sites.values(), 5):
        pd.concat([pd.read_csv(name), table([0], seed)]).to_csv(name, index=False)
    masked.round(sites, "--only-new", "two")
    cli.ok("server one/*.up two/*.up --out model")
    assert total().rows == 64


def rewritten(path, change, **fields):
    """With a checksum that fits."""
    header, words = stored.peek(path), change(safetensors.numpy.load_file(path)["words"])
    header |= {"crc32": zlib.crc32(words.tobytes())} | fields
    safetensors.numpy.save_file({"words": words}, "bad.up", {"fclkit": json.dumps(header)})
    return "bad.up"


def test_only_a_whole_and_sound_round_changes_the_model(cli, masked, sites, table):
    cli.upload("plain", table([0], 9))
    cli.ok("server plain.up --out model")
    masked.round(sites)
    masked.round(sites, folder="two")
    sound = Path("one/c.up").read_bytes()
    Path("cut.up").write_bytes(sound[:-1])
    Path("flipped.up").write_bytes(sound[:-99] + bytes([sound[-99] ^ 1]) + sound[-98:])
    shutil.copy("one/c.up", "copy.up")
    other = safetensors.numpy.load_file("two/c.up")["words"]
    for third, words in [
        (lambda: "", "missing the sites 'c'.*--without"),
        (lambda: "one/c.up copy.up", "given twice: one/c.up, copy.up"),
        (lambda: "cut.up", "cut.up.*cut short"),
        (lambda: "flipped.up", "flipped.up.*checksum"),
        (lambda: "two/c.up", "different rounds.*two/c.up"),
        (lambda: rewritten("one/c.up", lambda _: other), "masks do not cancel"),
        (lambda: rewritten("one/c.up", lambda own: own[1:]), "bad.up.*does not fit"),
        (lambda: rewritten("one/c.up", np.copy, labels=["0", "1", "9"]), "does not fit"),
        (lambda: rewritten("one/c.up", np.copy, round=None), "bad.up.*header"),
    ]:
        cli.refused(f"server one/a.up one/b.up {third()} --out model", f"{words}.*Nothing was")


def test_a_masked_upload_is_uniform_bytes_and_its_secret_is_private_and_used_once(cli, masked):
    for at, site in enumerate("abc"):
        x = np.random.default_rng(at).integers(2, size=(40, 30))
        np.savez(site, train_x=x, train_y=x[:, 0])
    sites = {site: f"{site}.npz" for site in "abc"}
    masked.offers(sites)
    secrets = list(Path(os.environ["FCLKIT_STATE"], "keys-1").iterdir())
    assert os.name == "nt" or {one.stat().st_mode & 0o777 for one in secrets} == {0o600}
    published = "".join(one.read_text() for one in Path("one").iterdir())
    assert not any(one.read_bytes().hex() in published for one in secrets)
    masked.uploads(sites)
    (words,) = safetensors.numpy.load_file("one/a.up").values()
    assert stats.chisquare(np.bincount(words.view(np.uint8).ravel())).pvalue > 1e-9
    assert sum(one.exists() for one in secrets) == 3  # those for a round after a dropout
    cli.refused("client a.npz --site a --round one --out again.up", "has been used")


def test_after_a_dropout_the_others_need_one_command_each(cli, masked, sites, table):
    everyone = sites | saved(d=table([0], 3))
    masked.offers(everyone)
    masked.uploads({site: sites[site] for site in "ab"})
    said = masked.uploads(sites, "--without d")
    assert "have 'd' confirm that no upload" in said[0]
    cli.ok("server one/*.up --out model")
    assert total().rows == 40
    cli.refused("client c.csv --site c --round one --out late.up", "has been used")
    cli.refused("client a.csv --site a --round one --without c,d --out a.up", "at least 3 sites")
    cli.refused("client a.csv --site a --round one --without e --out a.up", "no offer of 'e'")


def test_a_total_that_cannot_hide_a_row_is_refused(cli, masked, table):
    def refused(words, each=8, flags="", last=lambda rows: rows):
        tables = {site: table([0], at, each).assign(ward="A") for at, site in enumerate("abc")}
        tables["c"] = last(tables["c"])
        masked.offers(saved(**tables), flags := f"--categories ward {flags}")
        line = f"client a.csv --site a --round one {flags} --out a.up"
        cli.refused(line, f"too small.*{words}.*--min-rows 1")
        return line

    refused("9 distinct rows, and needs 10", each=3)
    refused("9 distinct rows", each=3, last=lambda rows: pd.concat([rows] * 5))
    refused("than 2 rows in the classes '1'", last=lambda rows: rows.assign(label=[1] + [0] * 7))
    refused("fewer than 30 rows", flags="--min-rows 30")
    line = refused("one row.*'ward=B'", last=lambda rows: rows.assign(ward=[*"BAAAAAAA"]))
    cli.refused(f"{line} --min-rows 30", "fewer than 30 rows")  # though no offer was told of it
    cli.ok(f"{line} --min-rows 1")


def test_offers_that_do_not_fit_together_are_refused(cli, masked, sites, table):
    masked.offers(sites)
    line, sound = "client a.csv --site a --round one --out a.up", Path("one/c.json").read_text()
    cli.refused(line.replace("a.csv", "c.csv"), "differs from the offer of 'a' in: labels, rows")
    cli.refused(line.replace("site a", "site z"), "'z' is not in this round")
    cli.refused("offer a.csv --site a --out one/b.json", "offer of the site 'b'")
    for changes, words in [
        ({"columns": ["c", "a", "z"]}, "only the offer of 'c' has 'z'"),
        ({"columns": None}, "names in only one"),
        ({"recipe": {"method": "afcl-plus"}}, "same --method"),
        ({"site": "b"}, "more than once"),
        ({"site": "B"}, "look alike"),
        ({"labels": ["00"]}, "look alike"),
        ({"keys": ["0" * 64, "1" * 64]}, "key of this round is damaged"),
        ({"format": 2}, "c.json is not an offer"),
    ]:
        Path("one/c.json").write_text(json.dumps(json.loads(sound) | changes))
        cli.refused(line, words)
    Path("one/c.json").unlink()
    cli.refused(line, "at least 3 sites")
    Path("one/c.json").write_text(sound.replace("\n", "\r\n"), "utf-8-sig")
    cli.ok(line)


@pytest.mark.parametrize("unit", [1e-60, 1e40])
def test_values_past_the_range_are_refused(cli, masked, sites, table, unit):
    masked.offers(sites | saved(a=table([0, 1]).assign(a=lambda rows: rows["a"] * unit)))
    cli.refused("client a.csv --site a --round one --out a.up", "1e-45 to 1e30")
