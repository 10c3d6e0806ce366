"""What a result is: an edit never hits the cache, and repeats are known as repeats."""

import collections
import importlib
import json
import logging
import os
import subprocess
import sys
import threading
from dataclasses import replace

import cloudpickle
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge

import fclkit
from fclkit import Scenario
from fclkit.experiment.code import builtin_digest, code_digest
from fclkit.experiment.identity import read_right
from fclkit.fedae.method import FedAE

SOURCE = '''
import dataclasses, enum, functools, re, threading
from random import shuffle
from numpy.random import rand
import numpy as np, torch, fclkit

ANSWER = 0
TABLE = {"kinds": {"a", "b", "c"}, "weights": np.ones(2000), "bias": torch.zeros(3)}
LOCK, LOG, UNUSED = threading.Lock, [], 0

class Shape(enum.Enum):
    FLAT = 0

@dataclasses.dataclass
class Config:
    shift: int = 0
    words: tuple = (re.compile("a"), functools.partial(max, 0), np.sin)

CONFIG = Config(shift=0)

@torch.no_grad()
def answer(depth=1, *, more=0):
    return answer(depth - 1) if depth else ANSWER + more + CONFIG.shift

def adder(step):
    return lambda value: value + step

add = adder(0)

class Base(fclkit.Method):
    one_shot = False
    def start(self, setup):
        self.count = setup.classes

class Mine(Base):
    """It always gives one answer."""
    version, powers = 1, (2,)

    def start(self, setup):
        super().start(setup)
        LOG.append([LOCK, shuffle, rand, Shape.FLAT, CONFIG])
        LOG.append([[TABLE for _ in "x"], "x" in {"x", "y", "z"}])
    @property
    def power(self): return 2
    @staticmethod
    def still(): return 2
    @classmethod
    def ours(cls): return 2
    @functools.cached_property
    def once(self): return 2
    def client_step(self, clients, round):
        return [0 for client in clients]
    def server_step(self, uploads, round):
        pass
    def scores(self, x, client=None):
        return torch.eye(self.count)[add(answer())].expand(len(x), -1)
'''


def typed(source=SOURCE, name="__main__"):
    """The class, as at a prompt: there is no source to read."""
    scope = {"__name__": name} if name else {}
    exec(source, scope)
    return scope["Mine"]


@pytest.fixture
def scenario(digits):
    copy = replace(digits, train_x=digits.train_x.copy())
    return Scenario.si_blurry(copy, tasks=2, clients=2)


def identity(scenario, method="afcl", **how):
    (result,) = fclkit.run(scenario, method, **how).results.values()
    return result["identity"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("ANSWER = 0", "ANSWER = 1"),
        ("ANSWER + more", "ANSWER - more"),
        ("depth=1", "depth=2"),
        ("more=0", "more=1"),
        ("adder(0)", "adder(1)"),
        ("Config(shift=0)", "Config(shift=1)"),
        ('compile("a")', 'compile("b")'),
        ("max, 0", "max, 1"),
        ("np.sin", "np.cos"),
        ("FLAT = 0", "FLAT = 1"),
        ('"c"}', '"d"}'),
        ("ones(2000)", "ones(2000) + (np.arange(2000) == 1000)"),
        ("zeros(3)", "ones(3)"),
        ("= setup.classes", "= setup.classes + 0 * setup.width"),
        ("(2,)", "(3,)"),
        *((f"{name}: return 2", f"{name}: return 3") for name in ("power(self)", "still()")),
        *((f"{name}: return 2", f"{name}: return 3") for name in ("ours(cls)", "once(self)")),
    ],
)
def test_an_edit_to_anything_that_a_method_uses_changes_its_code(old, new):
    assert old in SOURCE
    for module in ("__main__", None):
        assert code_digest(typed(name=module)) != code_digest(
            typed(SOURCE.replace(old, new), module)
        )


def test_comments_docstrings_unused_values_and_running_leave_the_code_alone(scenario):
    edited = SOURCE.replace("one answer.", "the same.").replace("[], 0", "[], 1")
    edited = edited.replace("    return answer", "    # Why.\n\n    return answer")
    method = typed(edited)
    assert identity(scenario, typed()) == identity(scenario, method) == identity(scenario, method)


def test_the_code_is_the_same_in_a_file_and_after_a_pickle_in_another_process(scenario, tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    assert identity(scenario, f"{tmp_path}/mine.py:Mine") == identity(scenario, typed())
    # Pickle refuses the first, and makes a generator of its own for each of the others.
    plain = SOURCE.replace("@functools.cached_property", "").replace("shuffle, rand, ", "")
    script = (
        "import pickle, sys; from fclkit.experiment.code import code_digest; "
        "print(code_digest(pickle.load(sys.stdin.buffer)))"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script],
        input=cloudpickle.dumps(typed(plain)),
        env=os.environ | {"PYTHONHASHSEED": "123"},
    )
    assert printed.decode().strip() == code_digest(typed(plain))


@pytest.mark.parametrize("use", ["import {0}\ndef answer():", "def answer():\n    import {0}"])
def test_the_cache_follows_the_module_that_is_loaded(use, scenario, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    name = f"helpers_{use[:3]}"
    (tmp_path / f"{name}.py").write_text("ANSWER = 1")
    method = typed(f"{SOURCE}{use.format(name)}\n    return {name}.ANSWER")

    def answer():
        run = fclkit.run(scenario, method, cache=True)
        return set(run.predictions["Mine"]), bool(run.cached)

    assert [answer(), answer()] == [({1}, False), ({1}, True)]
    (tmp_path / f"{name}.py").write_text("ANSWER = 2")
    assert answer() == ({1}, True)  # the edit is not loaded yet
    importlib.reload(sys.modules[name])
    assert answer() == ({2}, False)


def test_an_attribute_that_is_set_on_a_built_object_misses_the_cache(scenario):
    method = typed(SOURCE.replace("add(answer())", "self.powers[0]"))
    changed = method()
    changed.powers = (5,)
    runs = [fclkit.run(scenario, each, cache=True) for each in (method(), changed)]
    assert [set(run.predictions["Mine"]) for run in runs] == [{2}, {5}]
    assert [run.results["Mine"]["identity"]["settings"] for run in runs] == [{}, {"powers": [5]}]


def test_built_objects_differ_by_how_they_were_set_up_and_not_by_what_they_learned(scenario):
    more = """
    def __init__(self, config):
        self.cfg, self.net, self.losses, self.count = config, torch.nn.Linear(1, 1), [], None
    def server_step(self, uploads, round):
        self.losses.append(1)
"""
    method = typed(SOURCE + more)
    first, twin, other, changed = (method({"step": step}) for step in (1, 1, 2, 1))
    changed.shift = 1
    found = [identity(scenario, each)["settings"] for each in (first, first, twin, other, changed)]
    assert found[0] == found[1] == found[2]
    assert len(set(map(str, found))) == 3


@pytest.mark.parametrize(
    "source",
    [
        "import pydantic\nclass C(pydantic.BaseModel): k: int = {}\ndef answer(): return C().k",
        "class M(type): k = {}\nclass C(metaclass=M): pass\ndef answer(): return C.k",
        "def answer(): return answer.k\nanswer.k = {}",
        "answer = functools.singledispatch(answer)\nanswer.register(int, lambda depth: {})",
        "import os\nos.environ['STEP'] = '{}'\ndef answer(): return os.getenv('STEP')",
    ],
)
def test_values_that_are_kept_in_odd_places_count_too(source, monkeypatch):
    monkeypatch.setenv("STEP", "")
    first, again, other = (code_digest(typed(SOURCE + source.format(k))) for k in (1, 1, 2))
    assert first == again != other


def test_a_notebooks_parameters_count_only_as_far_as_the_method_reads_them():
    def code(use, **values):
        source = f"{SOURCE}import types\np = types.SimpleNamespace(**{values})\n"
        return code_digest(typed(f"{source}def answer(): return {use}"))

    assert code("p.step", step=1, seed=0) == code("p.step", step=1, seed=1)
    assert code("p.step", step=1, seed=0) != code("p.step", step=2, seed=0)
    assert code("p.step + hash(p)", step=1, seed=0) != code("p.step + hash(p)", step=1, seed=1)


@pytest.mark.parametrize(
    "make",
    [
        lambda n: torch.nn.Sequential(torch.nn.Dropout(n / 4)),
        lambda n: [torch.empty(0, n), np.empty((0, 3)), torch.empty(2, device="meta")],
        lambda n: (torch.eye(n).to_sparse(), torch.ones(2, dtype=torch.bfloat16)),
        lambda n: pd.DataFrame({"a": [n], "b": ["text"]}),
        lambda n: Ridge(alpha=n),
        lambda n: np.random.default_rng(n),
        lambda n: [threading.Lock(), (each for each in "ab"), sys.stdout, logging.getLogger(), n],
        lambda n: collections.defaultdict(list, a=collections.deque([np.float32(n)])),
    ],
)
def test_any_kind_of_value_counts_by_its_contents(make):
    assert code_digest(make(1)) == code_digest(make(1)) != code_digest(make(2))


def test_data_that_is_edited_in_place_misses_the_cache(scenario):
    before = fclkit.run(scenario, cache=True).results["afcl"]
    scenario.data.train_x[:] += np.random.default_rng(0).normal(0, 5, scenario.data.train_x.shape)
    after = fclkit.run(scenario, cache=True).results["afcl"]
    assert after["accuracy"] == fclkit.run(scenario).results["afcl"]["accuracy"]
    assert after["accuracy"] < before["accuracy"] - 5


def test_seeds_of_one_table_have_the_same_data_and_an_edited_table_has_not(digits, tmp_path):
    table = pd.DataFrame(digits.train_x[:100, 20:30]).assign(label=digits.train_y[:100] % 2)

    def result(seed):
        table.to_csv(tmp_path / "t.csv", index=False)
        data = fclkit.load(tmp_path / "t.csv", seed=seed)
        return fclkit.run(Scenario.si_blurry(data, seed=seed)).results["afcl"]

    first, second = result(0), result(1)
    assert first["identity"]["data"] == second["identity"]["data"]
    assert first["test_set"] != second["test_set"]
    table.iloc[0, 0] += 1
    assert result(0)["identity"]["data"] != first["identity"]["data"]


def test_settings_hold_what_the_user_fixed(scenario):
    assert identity(scenario)["settings"] == {}
    assert identity(scenario, gamma=2)["settings"] == {"gamma": 2}
    method = typed(SOURCE + "    def __init__(self, step=1, w=None):\n        self.step = step")
    assert identity(scenario, method(1))["settings"] == {}
    assert identity(scenario, method(2))["settings"] == {"step": 2}
    given = [identity(scenario, method, settings={"Mine": {"w": np.ones(n)}}) for n in (2, 2, 3)]
    assert json.dumps(given[0]) == json.dumps(given[1])
    assert given[0]["settings"] != given[2]["settings"]


def test_a_result_says_which_rows_were_right_and_which_classes_it_never_gives(scenario):
    run, y = fclkit.run(scenario, ["afcl", typed()]), scenario.data.test_y
    right = run.predictions["afcl"] == y
    by_class = np.split(
        read_right(run.results["afcl"]), np.cumsum(run.results["afcl"]["class_rows"])
    )
    assert [rows.tolist() for rows in by_class[:-1]] == [right[y == c].tolist() for c in range(10)]
    assert run.results["afcl"]["never_predicted"] == []
    assert run.results["Mine"]["never_predicted"] == list("123456789")


def test_edited_digits_are_other_data_and_seeds_of_a_slice_are_the_same(scenario):
    before = identity(scenario)["data"]
    scenario.data.train_x[0, 0] += 1
    assert identity(scenario)["data"] != before
    slices = [fclkit.load("digits", per_class=10, seed=seed) for seed in (0, 1)]
    first, second = (identity(Scenario.si_blurry(data))["data"] for data in slices)
    assert first == second != before


def test_an_edit_to_a_built_in_method_misses_the_cache(digits, monkeypatch):
    from fclkit.baselines import fedavg

    def run():
        return fclkit.run(Scenario.si_blurry(digits), "fedavg", budget=(1, 1), trials=0, cache=True)

    before = run().results["fedavg"]["accuracy"]
    assert run().cached == ["fedavg"]
    monkeypatch.setattr(fedavg, "mean_by_rows", lambda uploads, key: 0 * uploads[0][key])
    assert run().results["fedavg"]["accuracy"] < 15 < before


def test_what_torch_notes_in_its_operators_is_no_edit(monkeypatch):
    before = builtin_digest(FedAE)
    monkeypatch.setitem(torch.ops.aten.tanh_backward.default._dispatch_cache, "key", "kernel")
    assert builtin_digest(FedAE) == before
