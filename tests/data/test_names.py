import pytest

from fclkit import FclkitError
from fclkit.data.named import OFFICIAL
from fclkit.data.names import NAMES, canonical, check_dataset, look_alikes


def test_every_name_can_be_read():
    assert set(NAMES) == {"digits", *OFFICIAL}


def test_a_name_wins_over_a_folder_unless_it_is_given_as_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mnist").mkdir()
    assert check_dataset("mnist") == "mnist"
    for path in ("./mnist", (tmp_path / "mnist").relative_to(tmp_path)):
        assert check_dataset(path) not in NAMES
        assert (tmp_path / "mnist").samefile(check_dataset(path))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("cifar-100", "Did you mean 'cifar100'"),
        ("no/such.csv", "no file or folder no/such.csv"),
        ("x" * 5000, "Unknown dataset"),
        ("", "must be a path"),
        (10, "must be a path"),
    ],
    ids=["misspelt", "missing", "long", "empty", "number"],
)
def test_anything_else_is_refused(value, message):
    with pytest.raises(FclkitError, match=message):
        check_dataset(value)


def test_only_the_zero_that_pandas_adds_is_dropped():
    kept = ["1.00", "01.0", "007", "1.05", "v1.0", "NA", "10"]
    assert [canonical(text) for text in ["1.0", " -20,0", *kept]] == ["1", "-20", *kept]


def test_different_numbers_do_not_look_alike():
    assert not look_alikes(["1", "10", "100", "-1", "0.1", "0.01", "1.1", "11", "0", "+", "-", "."])
