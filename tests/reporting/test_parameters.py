from pathlib import Path

import numpy as np
import pytest

from fclkit import FclkitError
from fclkit.reporting.parameters import check


@pytest.mark.parametrize(
    ("name", "given", "normal"),
    [
        ("alpha", 1, 1.0),
        ("alpha", "1e-3", 0.001),
        ("seed", np.int64(3), 3),
        ("tasks", 5.0, 5),
        ("tasks", None, None),
        ("overlap", "false", False),
        ("label", 7, "7"),
        ("methods", "[afcl,joint]", ["afcl", "joint"]),
        ("methods", None, None),
        ("settings", {"fedprox": {"mu": "1e-2"}}, {"fedprox": {"mu": 0.01}}),
        ("output_dir", Path("reports"), "reports"),
        ("a_name_of_the_users", (1, 2), (1, 2)),
    ],
)
def test_values_come_back_in_normal_form(name, given, normal):
    value = check({name: given})[name]
    assert value == normal
    assert type(value) is type(normal)


@pytest.mark.parametrize(
    ("name", "given", "named"),
    [
        ("alpha", 0, "alpha"),
        ("alpha", None, "alpha"),
        ("alpha", float("nan"), "alpha"),
        ("alpha", [0.1, 0.2], "alpha"),
        ("clients", True, "clients"),
        ("tasks", 2.5, "tasks"),
        ("dataset", "cifar1000", "'cifar100'"),
        ("budget", "quik", "'quick'"),
        ("device", None, "device"),
        ("methods", ["fedprx"], "'fedprox'"),
        ("settings", {"fedprox": {"mu": -1}}, "fedprox.mu"),
        ("output_dir", f"{__file__}/below", "is a file"),
    ],
)
def test_wrong_values_are_named(name, given, named):
    with pytest.raises(FclkitError, match=named):
        check({name: given})


def test_a_floor_that_the_clients_cannot_all_have_is_refused_at_once():
    with pytest.raises(FclkitError, match="up to 1/6"):
        check({"clients": 6, "floor": 0.2})


def test_a_live_notebook_may_pass_classes_and_objects():
    class Mine:
        pass

    methods = ["afcl", Mine, Mine()]
    assert check({"methods": methods})["methods"] == methods
