import re

from hypothesis import example, given
from hypothesis import strategies as st

from fclkit.reporting import naming, records


def test_a_folder_name_reads_like_the_command(tmp_path):
    parameters = {"seed": 0, "gamma": 10.0, "blurry": 0.1, "alpha": 0.1, "dataset": "cifar100"}
    parameters |= {"label": None, "settings": {"fedprox": {"mu": 1e-5}}}
    parameters |= {"missing": "refuse", "preprocessing": "antialiased", "ignore": None}
    folder = records.store(tmp_path, records.new("afcl", parameters))
    assert folder.name == "cifar100_alpha=0.1_seed=0_gamma=10_fedprox.mu=1e-05"


@given(st.text(), st.text())
@example("Data", "data")
@example("nul.csv", "..")
@example("a" * 300, "a" * 301)
@example("a/b", "a:b")
def test_names_stay_apart_and_valid_on_windows(first, second):
    names = [naming.safe_name(text) for text in (first, second)]
    assert (names[0] == names[1]) == (first == second)
    for name in names:
        assert re.fullmatch(r"[a-z0-9_=.,+-]{1,110}", name)
        assert name == name.strip(".")
        assert name.split(".")[0] not in ("nul", "con")


def test_a_method_file_is_known_by_its_name():
    methods = ["afcl", "/home/a/m.py:Mine", "C:\\a\\m.py:Other", dict]
    stored = records.without_paths({"methods": methods, "output_dir": "/home/a"})
    assert stored == {"methods": ["afcl", "m.py:Mine", "m.py:Other", "dict"]}


def test_a_checkpoint_is_known_by_its_name(tmp_path):
    path = tmp_path / "weights.pt"
    path.touch()
    backbones = [str(path), f"resnet50.a1_in1k:{path}", "hf-hub:timm/resnet50"]
    assert [records.without_paths({"backbone": each})["backbone"] for each in backbones] == [
        "weights.pt",
        "resnet50.a1_in1k:weights.pt",
        "hf-hub:timm/resnet50",
    ]


def test_runs_without_results_have_nothing_to_join(tmp_path):
    folders = [records.store(tmp_path, records.new("a", {"methods": each})) for each in "xy"]
    assert [folder.name for folder in folders] == ["methods=x", "methods=y"]


def test_two_files_of_one_name_never_share_a_run(tmp_path):
    folders = set()
    for place in "ab":
        (tmp_path / place / "data").mkdir(parents=True)
        record = records.new("partitions", {"dataset": str(tmp_path / place / "data")})
        folders.add(records.store(tmp_path, record))
    assert len(folders) == 2
