import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import fclkit
from fclkit import catalog, metrics
from fclkit.reporting import roster
from fclkit.reporting.index import build_index, outdated

TASKS = [f"Task {task}" for task in range(1, 6)]


@pytest.fixture
def readme(tmp_path, drawn):
    return lambda: build_index(tmp_path).with_name("README.md").read_text(encoding="utf-8")


def test_scores_stand_beside_costs(stored, readme, table):
    stored("a", 40)
    stored("b", 60, seed=1)
    assert (
        "FedProx (features) | 51.00 ± 14.14 | 52.00 ± 14.14 | 50.00 ± 14.14 "
        "| 4.00 ± 0.00 | 2.00 ± 0.00 | – | 2 | full 5 × 2"
    ) in readme()
    assert table("methods").to_dict("records") == [
        {"Method": "FedProx (features)", "Sends": "weights", "Keeps": "real samples"}
        | {"Tuned": "mu=0.1"}
    ]


def test_the_roster_is_in_step_with_the_methods():
    labels = {name: method.label for name, method in catalog.METHODS.items()}
    assert {name: entry.label for name, entry in roster.METHODS.items()} == labels
    assert set(roster.ON_BLOCKS) == {name for name in labels if catalog.takes_blocks([name])}


@pytest.mark.parametrize(("backbone", "has_blocks"), [("resnet18.a1_in1k", True), ("none", False)])
def test_a_head_start_from_inner_blocks_is_named(stored, readme, backbone, has_blocks):
    stored("a", data={"backbone": backbone})
    stored("b", data={"backbone": backbone}, method="afcl-plus")
    assert ("head start to afcl-plus." in readme()) == has_blocks


def test_a_method_has_one_row_of_settings_for_all_conditions(stored, readme, table):
    stored("a", alpha=0.1)
    stored("b", alpha=0.2, own={"settings": {"mu": 0.01}})
    readme()
    assert table("methods").Tuned.tolist() == ["mu=0.01 or 0.1"]


def test_conditions_side_by_side(stored, readme):
    stored("a", 40)
    stored("b", 60, seed=1)
    stored("c", 70, alpha=0.2)
    stored("d", 80, alpha=0.2, method="Mine")
    assert (
        "| Mine | not run | **80.00** | 1 | full 5 × 2 |\n"
        "| FedProx (features) | 50.00 ± 14.14 | 70.00 | 2, 1 | full 5 × 2 |"
    ) in readme()


@pytest.mark.parametrize("other", [{"threads": 8}, {"hardware": "Slide rule"}])
def test_times_from_different_machines_say_so(stored, readme, table, other):
    stored("a")
    stored("b", seed=1, own={"environment": other})
    assert "| M1, M2 |" in readme()
    assert table()["Timed on"][0].startswith("Abacus, 2 threads; ")


def test_notes_tell_of_tuning_and_data(stored, tmp_path, drawn):
    stored("a", data={"notes": ["We made the test part."]})
    stored("b", seed=1)
    build_index(tmp_path)
    page = (tmp_path / "pages/afcl_digits.html").read_text(encoding="utf-8")
    assert "In some runs: We made the test part." in page
    assert "mu=0.1" in page
    assert "A tuned setting was chosen on held-out training data, and may differ" in page


@pytest.mark.parametrize("version", [1, 2])
def test_a_result_without_a_version_is_of_the_first(stored, readme, version):
    stored("a")
    stored("b", seed=1, own={"environment": {"version": version, "code": None}})
    assert ("version 1" in readme()) == (version == 2)


def test_fedae_in_both_label_spaces_beside_the_paper(stored, table):
    stored("a", 50, kind="fedae", dataset="cifar100")
    for name, ours, paper in [
        ("table5_task_aware", 55, [51.94, 11.86]),
        ("table6_all_seen", 46, [8.92, 7.44]),
        ("table7_all_seen", 47, [51.94, 0]),
    ]:
        found = table(name).set_index("Method")
        at = found.index.get_loc("FedProx (features)")
        assert list(found[TASKS].iloc[at]) == [ours] * 5
        assert list(found[TASKS[:2]].iloc[at + 1]) == paper
        assert (found.Budget == "cited").sum() == 6
    assert list(table("retention").iloc[0, 1:8:2]) == [1.5, 0.75, 0.5, 0.75]


@pytest.mark.parametrize("other", [{"dataset": "mnist"}, {"evaluate": "validation"}])
def test_the_paper_is_cited_on_its_own_test_set_alone(stored, table, other):
    stored("a", kind="fedae", **{"dataset": "cifar100"} | other)
    assert len(table("table5_task_aware")) == 1


@pytest.mark.parametrize(
    ("kind", "name"), [("afcl", "afcl"), ("fedae", "fedae"), ("afcl", "another")]
)
def test_a_new_metric_or_evaluation_reaches_the_frame_and_the_index(
    stored, table, drawn, tmp_path, monkeypatch, kind, name
):
    added = metrics.Metric("worst", "Worst", None, "number"), metrics.Metric("gap", "Gap", None)
    known = metrics.EVALUATIONS[kind]
    wider = replace(known, name=name, metrics=known.metrics + added)
    monkeypatch.setitem(metrics.EVALUATIONS, name, wider)
    gap = [1, 7] if kind == "afcl" else [1, 2, 3, 4, 7]
    stored("new", kind=kind, method="Mine", own={"evaluation": name, "worst": 3, "gap": gap})
    stored("old", kind=kind, own={"evaluation": name})
    wanted = [[3, 7], [np.nan, np.nan]]
    np.testing.assert_array_equal(fclkit.results(tmp_path)[["worst", "gap"]], wanted)
    np.testing.assert_array_equal(table()[["Worst", "Gap"]], wanted)
    assert "Gap" in drawn


def test_a_metric_that_no_result_has_changes_no_table(stored, tmp_path, drawn, monkeypatch):
    stored("a")
    stored("b", alpha=0.2)
    build_index(tmp_path)
    known = metrics.EVALUATIONS["afcl"]
    wider = replace(known, metrics=(*known.metrics, metrics.Metric("gap", "Gap", None)))
    monkeypatch.setitem(metrics.EVALUATIONS, "afcl", wider)
    assert not outdated(tmp_path)


def test_csv_has_no_formulas(stored, table):
    stored("a", -1234.5, method="=1+1", **{"@x": 1})
    stored("b", method='b, "c"', **{"@x": 2})
    found = table("digits_accuracy")
    assert list(found.Method) == ["'=1+1", 'b, "c"']
    assert found["'@x=1"][0] == -1234.5


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_latex_compiles_whatever_the_names(stored, tmp_path, drawn, packages):
    letters = " ".join(map(chr, range(33, 0x460)))
    names = ["[my]_50%", "*a & b#", r"\undefined{", "x^~<|>", "λΔ é ą FᵀF 中\0", "a\n\nb"]
    for at, name in enumerate(names):
        stored(f"{at}", method=name, own={"keeps": name}, mine=[at % 2, "w" * 80])
    stored("letters", data={"notes": [letters]})
    build_index(tmp_path)
    document = [
        rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}",
        r"\input{tables/afcl_digits_methods}\input{tables/afcl_digits_accuracy}",
        r"\begin{table}\caption{Mine}\input{tables/afcl_digits_scores}\end{table}\end{document}",
    ]
    (tmp_path / "paper.tex").write_text("\n".join(document), encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-draftmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stdout
    assert (b"Overfull \\hbox" in done.stdout) == ("graphicx" not in packages)


def test_latex_marks_the_best_and_those_that_seeds_cannot_tell_from_it(stored, table, tmp_path):
    scores = {"best": (60, 70, 80), "near": (61, 68, 80), "under": (59, 69, 79), "joint": (99,) * 3}
    for method, by_seed in (scores | {"once": (50,)}).items():
        for seed, accuracy in enumerate(by_seed):
            stored(f"{method}{seed}", accuracy, method=method, seed=seed)
    table()
    text = (tmp_path / "tables/afcl_digits_scores.tex").read_text(encoding="utf-8")
    marks = {
        line.split()[0]: line.count("textbf") - line.count("underline")
        for line in text.splitlines()
        if " & " in line
    }
    assert [marks[name] for name in (*scores, "once")] == [3, -3, 0, 0, 0]
