import inspect
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fclkit._utils import limits
from fclkit.closed_form.arrangement import fingerprint
from fclkit.data.options import Options
from fclkit.sites import commands, stored


def read(name):
    return stored.read(name, stored.Upload)


def test_an_upload_holds_the_sums_of_every_row(cli, table):
    rows = table(["b", "a", "c"], each=3000)  # more than two blocks
    cli.upload("site", rows.rename(columns={"label": "kind"}), "--label kind --site s --batch 1")
    upload, x = read("site.up"), rows.drop(columns="label")
    assert (upload.columns, upload.site, upload.batch) == (["c", "a", "b"], "s", "1")
    np.testing.assert_allclose(upload.statistics.gram, x.T @ x, atol=1e-9)
    np.testing.assert_allclose(upload.statistics.sums, rows.groupby("label").sum(), atol=1e-9)
    assert upload.statistics.counts.tolist() == [3000] * 3


def test_the_same_rows_are_one_upload_however_they_were_saved(cli, table):
    rows = table([10, 9], each=2500, columns=[f"f{at}" for at in range(9)])
    cli.upload("plain", rows)
    rows.iloc[:, ::-1].to_csv("other.csv", sep=";", decimal=",", encoding="utf-16")
    cli.ok("client other.csv --out other.up")
    rows.astype({"label": str}).to_parquet("third.parquet")
    cli.ok("client third.parquet --out third.up")
    uploads = [read(f"{name}.up") for name in ("plain", "other", "third")]
    assert len({fingerprint(upload.statistics, upload.columns) for upload in uploads}) == 1


def test_only_the_training_part_is_summed_under_its_class_names(cli, digits):
    np.savez(
        "a.npz", train_x=np.eye(2), train_y=[0, 1], test_x=[[1, 1]], test_y=[0], classes=["z", "y"]
    )
    cli.ok("client a.npz --min-rows 1 --out a.up")
    statistics = read("a.up").statistics
    assert (statistics.labels.tolist(), statistics.gram.tolist()) == (["y", "z"], [[1, 0], [0, 1]])
    cli.ok("client digits --min-rows 1 --out digits.up")
    assert read("digits.up").statistics.rows == len(digits.train_y)
    np.savez("test.npz", test_x=np.eye(2), test_y=[0, 1])
    cli.refused("client test.npz --out test.up", "no training part")


def test_two_classes_of_one_name_are_not_merged(cli):
    np.savez("a.npz", train_x=np.eye(3), train_y=[0, 1, 2], classes=["crane", "cat", "crane"])
    cli.refused("client a.npz --out a.up", "several classes called 'crane'")


def test_out_replaces_an_upload_and_nothing_else(cli, table):
    cli.upload("a", table([0, 1]))
    cli.ok("server a.up --out model")
    for out in ("a.csv", "model", "."):
        cli.refused(f"client a.csv --out {out}", "not an upload")
    cli.upload("a", pd.concat([table([0, 1]), table([2], 1)]))
    assert read("a.up").statistics.labels.tolist() == [0, 1, 2]
    Path("empty").touch()
    cli.ok("client a.csv --out empty")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("--site a --batch may", "--site a --batch june"),
        ("--site a", "--site b"),
        ("--site a", "--site a"),
        ("", ""),
    ],
)
def test_out_is_never_another_batchs_upload(cli, table, first, second):
    cli.upload("a", table([0, 1]), first)
    table([0, 1], 1).to_csv("later.csv", index=False)
    cli.refused(f"client later.csv --out a.up {second}", "another batch")


def test_a_batch_that_is_made_again_can_still_leave_its_model(cli, table):
    cli.upload("a", table([0, 1]), "--site a --batch may")
    cli.ok("server a.up --out model")
    said = cli.upload("a", table([0, 1], 1), "--site a --batch may").stderr
    kept = said.partition("kept as ")[2].partition(",")[0]
    assert "0 uploads" in cli.ok(f"server --remove {kept} --out model").stderr


def test_bad_data_leaves_the_old_upload(cli, table, monkeypatch):
    rows = table([0, 1, 2])
    cli.upload("a", rows)
    for value, words in ((np.nan, "row 25"), (1e200, "overflow")):
        rows.loc[23, "a"] = value
        rows.to_csv("bad.csv", index=False)
        cli.refused("client bad.csv --out a.up", words)
    monkeypatch.setattr(limits, "MAX_CLASSES", 2)
    cli.refused("client a.csv --out a.up", "3 classes are past the limit")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("client missing.csv --out a", "no file"),
        ("client digits --out a --batch 1", "give --site"),
        (f"client digits --out a --site {'x' * 201}", "200 characters"),
        ("client digits --out a --min-rows 0", "--min-rows must be"),
        ("client digits --out a --without b", "give --round"),
        ("client digits --out a --epsilon 1", "adds no noise"),
        ("client digits --out a --site a --round none", "at least 3 sites"),
        ("offer digits --out a.json", "give --site"),
        ("offer digits --site a --out a", "must end in .json"),
        ("offer digits --site a --withhold --out a.json", "nothing to go by"),
        ("client digits --out a --device gpu", "Unknown device"),
        ("server --out model", "at least one upload"),
        ("server --out model --gamma 1", "at least one upload"),
        ("server *.up --out model", "Found no upload"),
        ("server a --out model --gamma nan", "--gamma must be"),
        ("predict model digits", "no file"),
    ],
    ids=lambda text: text[:40],
)
def test_wrong_arguments_are_refused(cli, line, words):
    cli.refused(line, words)


def test_every_option_of_reading_is_a_flag():
    for command in (commands.client, commands.offer):
        assert inspect.signature(command).parameters.keys() >= Options.model_fields.keys()


def test_only_the_training_part_of_a_table_is_summed(cli, table):
    rows = pd.concat([table([0, 1]).assign(use="train"), table([0], 1).assign(use="test")])
    cli.upload("a", rows.assign(scanner="old")[::-1], "--part use --domain scanner")
    assert (read("a.up").statistics.rows, read("a.up").columns) == (16, ["c", "a", "b"])


def test_the_commands_import_without_torch():
    code = "import sys, fclkit.sites.commands; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
