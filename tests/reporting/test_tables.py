import pytest

from fclkit.reporting import averaging, collect, exports, tables


@pytest.fixture
def comparison(tmp_path):
    def read():
        (only,) = averaging.compare(run.entries[0] for run in collect.scan(tmp_path)[0])
        return only

    return read


def table(comparison, name):
    return next(table for table in tables.tables(comparison) if table.name == name)


def cells(table):
    return [" | ".join(row) for row in (table.columns, *(x.cells for x in exports.lines(table)))]


def test_scores_stand_beside_costs(stored, comparison):
    stored("a", 40)
    stored("b", 60, seed=1)
    scores = table(comparison(), "scores")
    assert cells(scores)[1] == (
        "FedProx (features) | 51.00 ± 14.14 | 52.00 ± 14.14 | 50.00 ± 14.14 "
        "| 4.00 ± 0.00 | 2.00 ± 0.00 | – | 2 | full 5 × 2"
    )
    assert "Stored by FedProx (features): real samples." in scores.notes
    assert "Timed on Abacus, 2 threads." in scores.notes
    assert cells(table(comparison(), "methods")) == [
        "Method | Sends | Keeps | Tuned",
        "FedProx (features) | weights | real samples | mu=0.1",
    ]


def test_conditions_side_by_side(stored, comparison):
    stored("a", 40)
    stored("b", 60, seed=1)
    stored("c", 70, alpha=0.2)
    stored("d", 80, alpha=0.2, method="Mine")
    assert cells(table(comparison(), "accuracy")) == [
        "Method | α=0.1 | α=0.2 | Seeds | Budget",
        "Mine | not run | 80.00 | 1 | full 5 × 2",
        "FedProx (features) | 50.00 ± 14.14 | 70.00 | 2, 1 | full 5 × 2",
    ]


@pytest.mark.parametrize("other", [{"threads": 8}, {"hardware": "Slide rule"}])
def test_times_from_different_machines_say_so(stored, comparison, other):
    stored("a")
    stored("b", seed=1, own={"environment": other})
    scores = table(comparison(), "scores")
    assert "different hardware or thread counts" in scores.notes[-1]
    assert "M1, M2" in cells(scores)[1]
    assert "Abacus, 2 threads; " in exports.as_csv(scores)


def test_notes_tell_of_tuning_code_and_data(stored, comparison):
    stored("a", data={"notes": ["We made the test part."]})
    stored("b", seed=1, own={"environment": {"code": "new"}})
    notes = " ".join(tables.notes(comparison()))
    assert "In some runs: We made the test part." in notes
    assert "Tuned on held-out training data: FedProx (features) mu=0.1." in notes
    assert "different versions of the code of: FedProx" in notes


def test_a_repeat_is_named_if_it_disagrees(stored, comparison):
    for folder, accuracy in {"first": 40, "same": 40, "other": 45}.items():
        stored(folder, accuracy)
    (line,) = tables.disagreements(comparison())
    assert "in other repeats the seed of first with another accuracy (45.00, not 40.00)" in line


def test_fedae_in_both_label_spaces_beside_the_paper(stored, comparison):
    stored("a", 50, kind="fedae", dataset="cifar100")
    for name, ours, paper in [
        ("table5_task_aware", 55, "51.94 | 11.86"),
        ("table6_all_seen", 46, "8.92 | 7.44"),
        ("table7_all_seen", 47, "51.94 | 0.00"),
    ]:
        found = table(comparison(), name)
        rows = cells(found)
        at = rows.index(f"FedProx (features){f' | {ours}.00' * 5} | 1 | full 5 × 2")
        assert rows[at + 1].startswith(f"FedProx (paper) | {paper}")
        assert sum(row.endswith("cited") for row in rows) == 6
        assert "extractor is not the authors'" in found.notes[0]
    assert "| 1.50 | 0.75 | 0.50 | 0.75 |" in cells(table(comparison(), "retention"))[1]


@pytest.mark.parametrize("other", [{"dataset": "mnist"}, {"evaluate": "validation"}])
def test_the_paper_is_cited_on_its_own_test_set_alone(stored, comparison, other):
    stored("a", kind="fedae", **{"dataset": "cifar100"} | other)
    assert len(table(comparison(), "table5_task_aware").rows) == 1
