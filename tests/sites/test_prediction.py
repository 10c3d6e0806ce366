import csv
import io
import itertools
import os
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from fclkit import AFCL, FclkitError
from fclkit.data.backbones import checkpoints as backbones
from fclkit.data.backbones import transformer
from fclkit.sites.prediction import print_predictions


def rows_of(result):
    return list(csv.reader(io.StringIO(result.stdout_bytes.decode("utf-8"), newline="")))


def save_images(folder, size=4):
    for label, colour in {"red": (200, 0, 0), "=blue": (0, 0, 200)}.items():
        Path(folder, label).mkdir(parents=True)
        Image.new("RGB", (size, size), colour).save(Path(folder, label, "a,1.png"))


def test_predictions_are_the_estimators_whatever_else_the_table_has(cli, table):
    cli.upload("a", table([30, 10, 20]))
    cli.ok("server a.up --gamma 7 --out model")
    new = table([0], seed=1, each=1500)
    expected = AFCL.load("model").predict(new.drop(columns="label")).tolist()
    assert set(expected) == {10, 20, 30}
    for variant in (new, new[["a", "b", "c"]], new.assign(label="", remark="text").iloc[:, ::-1]):
        variant.to_csv("new.csv", index=False)
        assert cli.ok("predict model new.csv").stdout.split() == ["prediction", *map(str, expected)]


def test_labels_stay_text_in_a_spreadsheet(cli):
    formulas = ["=1+1", "+a", "-a", "@a"]
    others = ["-1", "+2.5", "007", "NA", "猫", 'a,"b"', "a\rb", "a\nb", "a;=1", ""]
    x = np.eye(len(formulas + others))
    AFCL().fit(x, formulas + others).save("model")
    np.savez("new.npz", train_x=x)
    printed = [cell for (cell,) in rows_of(cli.ok("predict model new.npz"))]
    assert printed == ["prediction", *(f"'{label}" for label in formulas), *others]


def test_a_model_from_python_reads_a_table(cli):
    x = pd.DataFrame(np.eye(2), columns=["a ", " b"])
    x.assign(kind=["p", "q"]).to_csv("new.csv", index=False)
    for features, options in ((x, ""), (x.to_numpy(), "--label kind")):
        AFCL().fit(features, [1.0, 2.0]).save("model")
        assert cli.ok(f"predict model new.csv {options}").stdout == "prediction\n1\n2\n"


def test_data_that_does_not_fit_prints_nothing(cli, table):
    rows = table([0, 1], each=50_000, columns="abc").round(1)
    cli.upload("a", rows[::100])
    cli.ok("server a.up --out model")
    rows[:5].rename(columns={"b": "z"}).to_csv("renamed.csv", index=False)
    cli.refused("predict model renamed.csv", "lacks.*b.*It has.*z")
    np.savez("wide.npz", train_x=np.eye(4))
    cli.refused("predict model wide.npz", "4 features, but model has 3")
    x = rows.drop(columns="label").to_numpy(copy=True)
    x[-1, 0] = np.nan  # in a later batch than the first
    np.savez("late.npz", train_x=x)
    cli.refused("predict model late.npz --same-order", "99999")
    cli.refused("predict a.up a.csv", "upload, not an fclkit model")
    AFCL().partial_fit(np.empty((0, 3)), []).save("empty")
    cli.refused("predict empty a.csv", "no rows yet")


def test_images_are_named_and_read_with_the_models_backbone(cli):
    save_images("photos")
    cli.ok("client photos --min-rows 1 --backbone pixels --out a.up")
    cli.ok("server a.up --out model")
    assert rows_of(cli.ok("predict model photos")) == [
        ["file", "prediction"],
        ["'=blue/a,1.png", "'=blue"],
        ["red/a,1.png", "red"],
    ]
    for target in ("photos/red", "photos/red/a,1.png"):
        assert rows_of(cli.ok(f"predict model {target}"))[1:] == [["a,1.png", "red"]]


def test_other_preprocessing_is_refused_with_both_sides_named(cli):
    for name, size in (("small", 4), ("large", 5)):
        save_images(name, size)
        cli.ok(f"client {name} --min-rows 1 --backbone pixels --out {name}.up")
    cli.ok("server small.up --out model")
    cli.refused("server large.up --out model", "large.up has.*5x5.*model has.*4x4")
    cli.refused("predict model large", "large has.*5x5.*model has.*4x4")


def test_predict_opens_the_checkpoint_that_the_sites_used(cli, monkeypatch):
    asked = []

    def untrained(name):
        asked.append(name)
        torch.manual_seed(0)
        return timm.create_model("test_resnet", num_classes=0)

    monkeypatch.setattr(backbones, "_from_hub", untrained)
    save_images("photos")
    cli.ok("client photos --min-rows 1 --backbone resnet18.tv_in1k --out a.up")
    cli.ok("server a.up --out model")
    assert len(rows_of(cli.ok("predict model photos"))) == 3
    assert asked == ["resnet18.tv_in1k"] * 2


def test_predict_opens_a_transformer_by_its_name_but_no_folder(cli, tiny_transformer, monkeypatch):
    folder = tiny_transformer("dinov2")
    monkeypatch.setattr(
        transformer, "fetch", lambda name, *files: {transformer.DINOV2: folder}[name]
    )
    save_images("photos")
    for name, backbone in (("named", transformer.DINOV2), ("own", folder)):
        cli.ok(f"client photos --min-rows 1 --backbone {backbone} --out {name}.up")
        cli.ok(f"server {name}.up --out {name}")
    assert [row[1] for row in rows_of(cli.ok("predict named photos"))[1:]] == ["'=blue", "red"]
    cli.refused("predict own photos", "dinov2:tiny.*--backbone")


def test_sentences_go_from_a_site_to_predictions_and_count_once(cli):
    transformers = pytest.importorskip("transformers")
    Path("vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ncard\nlost\nrate\ngood")
    transformers.BertTokenizerFast.from_pretrained(".").save_pretrained("tiny")
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = transformers.BertConfig(vocab_size=9, num_hidden_layers=1, **sizes)
    transformers.BertModel(config).save_pretrained("tiny")
    rows = pd.DataFrame({"said": ["lost card", "good rate", "card lost"], "label": [*"aba"]})
    flags = "--text said --backbone tiny"
    cli.upload("a", rows[:2], f"{flags} --min-rows 1")
    cli.upload("b", rows, f"{flags} --min-rows 1")
    cli.refused("server a.up b.up --out model", "count twice")
    cli.ok("server b.up --gamma 1e-6 --out model")
    assert cli.ok(f"predict model b.csv {flags}").stdout.split()[1:] == [*"aba"]


def test_own_weights_must_be_given_again_and_be_the_same(cli):
    save_images("photos")
    for name in "ab":
        save_file(timm.create_model("test_resnet").state_dict(), f"{name}.safetensors")
        cli.ok(
            f"client photos --min-rows 1 --backbone test_resnet:{name}.safetensors --out {name}.up"
        )
    cli.refused("server a.up b.up --out model", "b.up has checkpoint.*a.up has checkpoint")
    cli.ok("server a.up --out model")
    cli.refused("predict model photos", "a.safetensors.*--backbone")
    cli.refused("predict model photos --backbone test_resnet:b.safetensors", "features differ")
    Path("a.safetensors").rename("moved.safetensors")
    assert (
        len(rows_of(cli.ok("predict model photos --backbone test_resnet:moved.safetensors"))) == 3
    )


def test_a_model_predicts_with_the_preprocessing_that_it_records(cli):
    save_images("photos")
    save_file(timm.create_model("test_resnet").state_dict(), "a.safetensors")
    own = "--backbone test_resnet:a.safetensors"
    for at, how in enumerate(["stretch", "checkpoint --size 32", '{"size":40,"mean":[0,0,1]}']):
        cli.ok(f"client photos {own} --preprocessing {how} --min-rows 1 --out {at}.up")
        cli.ok(f"server {at}.up --out {at}")
        assert len(rows_of(cli.ok(f"predict {at} photos {own}"))) == 3
        cli.refused(f"predict {at} photos {own} --preprocessing antialiased", "features differ")


def test_columns_without_names_need_the_users_word(cli, table):
    rows = table([0, 1])
    cli.upload("a", rows)
    cli.ok("server a.up --out model")
    x = table([0, 1], 1).iloc[:, :3]
    np.savez("plain.npz", train_x=x, train_y=rows["label"].tolist())
    cli.ok("client plain.npz --out plain.up")
    cli.refused("predict model plain.npz", "'c', 'a', 'b'.*--same-order")
    cli.refused("server plain.up --out model", "--same-order")
    cli.refused("server plain.up a.up --out other", "--same-order")
    model = AFCL.load("model")
    for call in (model.predict, lambda x: model.partial_fit(x, rows["label"].tolist())):
        with pytest.raises(FclkitError, match="feature_names_in_"):
            call(x.to_numpy())
    printed = cli.ok("predict model plain.npz --same-order").stdout.split()[1:]
    assert printed == model.predict(x).astype(str).tolist()


def test_a_closed_pipe_ends_quietly(cli, table, monkeypatch):
    cli.upload("a", table([0, 1]))
    cli.ok("server a.up --out model")
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w", encoding="ascii") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        print_predictions(Path("model"), "a.csv")
        assert pipe.write("what Python still flushes as it exits")


def test_three_sites_predict_as_one_in_any_order(cli, real_data):
    homes = {"apple": "a", "bear": "b", "bicycle": "c", "castle": "a", "train": "b", "whale": "c"}
    with zipfile.ZipFile(real_data("cifar100-sample.zip")) as archive:
        for name in archive.namelist():
            part, label, file = [*name.split("/"), "", ""][:3]
            if file and label in homes:
                with archive.open(name) as stream, Image.open(stream) as image:
                    for folder in ["test"] if part == "test" else ["all", homes[label]]:
                        Path(folder, label).mkdir(parents=True, exist_ok=True)
                        image.resize((12, 12)).save(Path(folder, label, file))
    for site in ("a", "b", "c", "all"):
        cli.ok(f"client {site} --backbone pixels --min-rows 1 --out {site}.up")
    cli.ok("server all.up --out pooled")
    expected = rows_of(cli.ok("predict pooled test"))
    assert sum(file.startswith(f"{label}/") for file, label in expected) > 2 * 24 / len(homes)
    for order in map("".join, itertools.permutations("abc")):
        cli.ok(f"server {'.up '.join(order)}.up --out {order}")
        assert rows_of(cli.ok(f"predict {order} test")) == expected


@pytest.mark.cuda
def test_cuda_gives_the_cpus_predictions(cli):
    for device in ("cpu", "cuda"):
        cli.ok(f"client digits --device {device} --min-rows 1 --out {device}.up")
        cli.ok(f"server {device}.up --out {device}")
    on_cpu = cli.ok("predict cpu digits --device cpu").stdout
    assert cli.ok("predict cuda digits --device cuda").stdout == on_cpu
