from dataclasses import replace
from pathlib import Path

import pytest

from fclkit import FclkitError
from fclkit.reporting import inputs
from fclkit.reporting.sweep import from_shell


@pytest.fixture
def job(write_notebook, as_copy):
    defaults = 'dataset = "digits"\nbackbone = "auto"\nmethods = None\nsettings = None\nseed = 0'
    notebook = as_copy(write_notebook("a.ipynb", defaults), "afcl")

    def make(*words):
        (job,) = from_shell([notebook, *words])
        return replace(job, notebook=replace(job.notebook, bundled=True))

    return make


def test_the_stamp_follows_parameters_notebook_and_library(job, monkeypatch):
    stamp = inputs.stamp(job())
    assert stamp == inputs.stamp(job("seed=0")) != inputs.stamp(job("seed=1"))
    assert stamp != inputs.stamp(
        replace(job(), notebook=replace(job().notebook, text='{"cells": []}'))
    )
    monkeypatch.setattr(inputs, "library", lambda: "edited")
    assert stamp != inputs.stamp(job())


def test_a_comment_in_the_library_makes_no_report_stale(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "PACKAGE", tmp_path)

    def library(source):
        (tmp_path / "a.py").write_text(source, encoding="utf-8")
        return inputs.library.__wrapped__()

    plain = library("def f():\n    return '# 1'")
    assert library('"""A."""\n\n# b\ndef f():\n    "C."\n    return "# 1"  # d') == plain
    assert library("def f():\n    return '# 2'") != plain


def test_the_stamp_follows_the_files_of_a_named_dataset(job, tmp_path, monkeypatch):
    monkeypatch.setenv("FCLKIT_DATA", str(tmp_path))
    (tmp_path / "cifar-100-python").mkdir()
    stamps = set()
    for content in (b"a", b"ab"):
        (tmp_path / "cifar-100-python" / "train").write_bytes(content)
        stamps.update(inputs.stamps([job("dataset=cifar100")]))
    assert len(stamps) == 2


@pytest.mark.parametrize(
    "word", ["dataset=m.py", "backbone=m.py", "methods=m.py:Mine", "fedmgp.vit=vit"]
)
def test_a_run_with_a_users_file_is_never_taken_for_finished(job, word, monkeypatch):
    Path("m.py").touch()
    Path("vit").mkdir()
    monkeypatch.setattr("fclkit.data.backbones.transformer.check", lambda name: None)
    assert inputs.stamp(job(word)) is None


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("methods=m.py:Empty", "client_step"),
        ("methods=m.py:Broken", "ZeroDivisionError"),
        ("backbone=resnet81", "resnet18"),
    ],
)
def test_checks_that_need_torch(job, word, message):
    source = "class Empty: pass\nclass Broken:\n    def __init__(self): 1 / 0"
    Path("m.py").write_text(source, encoding="utf-8")
    with pytest.raises(FclkitError, match=message):
        inputs.check([job(word)])
