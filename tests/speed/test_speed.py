"""What the benchmark measures, and never how fast it is."""

import itertools
import json
import math
from subprocess import CompletedProcess

import numpy as np
import pandas as pd
import pytest
import torch

from fclkit import FclkitError
from fclkit.reporting import notebooks, records
from fclkit.speed import backbones, card, commands, contests, report, timing
from fclkit.speed.suite import Suite, readable

CPU = torch.device("cpu")
DEVICES = [CPU, pytest.param(torch.device("cuda"), marks=pytest.mark.cuda)]


def test_contenders_take_turns_and_the_warm_up_is_not_timed(monkeypatch):
    now, order = [0.0], []

    def contender(name, answer, seconds):
        def work():
            order.append(name)
            now[0] += next(seconds)
            return answer

        return work

    monkeypatch.setattr(timing.time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(timing, "peak_bytes", lambda work, device: 2e6)
    table = timing.race(
        {
            "ours": contender("ours", [3.0, 4.0], iter([99, 1, 9, 2])),
            "theirs": contender("theirs", [3.0, 5.0], itertools.repeat(6)),
            "floor": contender("floor", None, itertools.repeat(1)),
        },
        repeats=3,
        device=CPU,
    )
    assert order == ["ours", "theirs", "floor"] * 4
    assert table.loc["ours"].tolist() == [2, 1, 9, 2, 0]
    assert table.loc["theirs", "distance"] == pytest.approx(1 / 5)
    assert readable(table)["time against the first"].tolist() == ["1 ×", "3 ×", "0.5 ×"]
    assert readable(table).loc["floor", "distance from the first"] == "–"


@pytest.mark.parametrize("device", DEVICES)
def test_peak_memory_counts_what_was_freed_before_the_end(device):
    def work(megabytes):
        return lambda: torch.ones(megabytes * 250_000, device=device).sum()

    work(1)()
    large, small = (timing.peak_bytes(work(size), device) / 1e6 for size in (200, 50))
    if math.isnan(large):
        pytest.skip("this system does not tell a process its peak memory")
    assert (large, small) == pytest.approx((200, 50), abs=10)


@pytest.mark.parametrize("device", DEVICES)
def test_every_solver_gives_the_ridge_weights(device):
    x = np.random.default_rng(0).random((30, 4), dtype=np.float32)
    y = np.arange(30) % 3
    F = x.astype(float)
    expected = np.linalg.solve(F.T @ F + np.eye(4), F.T @ np.eye(3)[y]).T
    *solvers, product = contests.solvers(x, y, np.array_split(range(30), 4), device).values()
    assert product() is None
    for solve in solvers:
        np.testing.assert_allclose(solve(), expected, rtol=1e-9)


def test_the_floor_of_the_vaes_has_the_products_that_training_has(monkeypatch):
    operations = []

    def counted(product):
        def call(*tensors, **out):
            operations[-1] += tensors[0].numel() * tensors[1].shape[-1]
            return product(*tensors, **out)

        return call

    monkeypatch.setattr(contests.stacked, "product", counted(contests.stacked.product))
    contenders = contests.vaes(count=2, rows=40, width=8, epochs=2, device=CPU)
    for name in ("stacked", "their products alone"):
        operations.append(0)
        contenders[name]()
    assert operations[0] == operations[1] > 0


def test_every_engine_that_is_installed_gives_the_plain_loops_features():
    features = {
        name: np.asarray(work())
        for name, work in backbones.images(backbones.RESNET, 2, CPU).items()
    }
    plain = features.pop("a plain eager loop")
    for name, found in features.items():
        bound = 0.05 if "bfloat16" in name else 1e-5
        assert np.linalg.norm(found - plain) < bound * np.linalg.norm(plain), name


def test_both_ways_give_sentences_the_same_features():
    pytest.importorskip("transformers")
    ours, plain = (work() for work in backbones.sentences(3, CPU).values())
    np.testing.assert_allclose(ours, plain, atol=1e-4)


def test_a_stored_race_keeps_a_tiny_distance_and_is_plain_json():
    contenders = {"ours": lambda: np.ones(1), "near": lambda: np.ones(1) + 2**-44}
    contenders["floor"] = lambda: None
    race = timing.race(contenders, 1, CPU)
    stored = json.dumps({"tables": {"race": report.storable(race)}}, allow_nan=False)
    restored = report.restored(json.loads(stored))["race"]
    pd.testing.assert_frame_equal(restored, race, check_exact=True)
    assert restored.distance["near"] == 2**-44


def test_a_table_of_costs_compares_each_size_with_a_tenth_of_it():
    jobs = [("a", 7), ("a", 10), ("a", 100), ("b", 100)]
    index = pd.MultiIndex.from_tuples(jobs, names=["job", "size"])
    table = pd.DataFrame({"seconds": [1, 2, 9, 5], "peak_mb": [1, 4, 8, math.nan]}, index)
    assert report.section("Costs", table).splitlines()[-3:] == [
        "| a | 10 | 2.00 | 4 | – | – |",
        "| a | 100 | 9.00 | 8 | 4.5 × | 2.0 × |",
        "| b | 100 | 5.00 | – | – | – |",
    ]


def test_a_commands_memory_is_its_own_and_its_failure_is_no_time(tmp_path):
    with pytest.raises(FclkitError, match="status 1: no such thing"):
        commands._python(tmp_path, "sys.exit('no such thing')")
    peak = commands._python(tmp_path, "b'x' * 50_000_000")["peak_mb"]
    assert math.isnan(peak) or 50 < peak < 100


@pytest.mark.parametrize(("status", "divisor"), [(0, 1), (1, 1), (0, 0)])
def test_the_cards_file_holds_every_part_whatever_fails(
    status, divisor, digits, tmp_path, monkeypatch
):
    def measure(divisor):
        return lambda: pd.DataFrame({"seconds": [3 / divisor], "peak_mb": [1]})

    monkeypatch.setattr(card, "cuda_tests", lambda: CompletedProcess([], status, "the log\n"))
    parts = [("First", measure(divisor)), ("Last", measure(2))]
    monkeypatch.setattr(report, "tables", lambda *_, **__: parts)
    is_good = card.check(Suite(digits, device="cpu"), tmp_path / "card.md")
    text = (tmp_path / "card.md").read_text(encoding="utf-8")
    assert is_good == ((status, divisor) == (0, 1)) == ("FAILED" not in text)
    assert "the log" in text and "| 1.50 |" in text
    assert ("ZeroDivisionError" in text) == (divisor == 0)


def test_the_manual_shows_every_table_of_the_stored_run_and_no_other():
    measured = records.read(notebooks.COMMITTED / "speed/cifar100" / records.RESULT)["measured"]
    page = (notebooks.COMMITTED.parents[1] / "docs" / "speed.md").read_text(encoding="utf-8")
    stored = "".join(itertools.starmap(report.section, report.restored(measured).items()))
    shown, right = ([row for row in one.splitlines() if row[:1] == "|"] for one in (page, stored))
    assert right
    assert sorted(shown) == sorted(right)
