"""Other authors' published accuracies, and how fclkit computes each one again."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import fclkit
from fclkit.errors import unknown
from fclkit.reporting import notebooks, records

RESNET, VIT = "resnet18.tv_in1k", "vit_base_patch16_224.augreg_in21k"
CIFAR_MEAN = (0.4914, 0.4822, 0.4465)
CLIENTS, ALPHA = 100, 0.1  # FedCOF's split. No other model here depends on it.


class Input(NamedTuple):
    """As the authors' code prepares its images."""

    backbone: str
    preprocessing: dict[str, Any]
    words: str


HALVES = Input(RESNET, {"size": 224, "mean": 0.5, "std": 0.5}, "224 px, mean and deviation 0.5")
IMAGENET = Input(RESNET, {"size": 224}, "224 px, ImageNet's statistics")
SMALL = Input(
    RESNET,
    {"size": 32, "mean": CIFAR_MEAN, "std": (0.2023, 0.1994, 0.2010)},
    "32 px, CIFAR-10's statistics",
)
CIFAR = Input(
    RESNET,
    {"size": 224, "mean": CIFAR_MEAN, "std": (0.2470, 0.2435, 0.2616)},
    "224 px, CIFAR-10's statistics; without the authors' random flips",
)
PLAIN = Input(
    VIT,
    {"size": 224, "interpolation": "bicubic", "mean": 0, "std": 1},
    "224 px, bicubic, in [0, 1]",
)


class Cited(NamedTuple):
    published: float
    tolerance: float  # in points, and fixed before the run
    input: Input
    method: str
    source: str
    first_hand: bool = False  # whether the method's own authors are the source
    settings: tuple[tuple[str, Any], ...] = ()
    clients: int = CLIENTS


_SAFLE = "SAFLe (arXiv:2512.03336), through a summary"
_GH_OFL = "GH-OFL (arXiv:2602.01186), through a summary"
_FEDCOF = "FedCOF (arXiv:2412.14326), Table 13"
_RANPAC = "RanPAC's repository, Table_data_main_cifar224.csv"
_WIDE = (("projections", 10_000),)
_AFL = (("gamma", 0),)  # AFL takes its penalty out again

CLAIMS = {  # by the published method and the dataset
    "afl/cifar100": Cited(58.56, 0.3, HALVES, "afcl", _SAFLE, settings=_AFL),
    "afl/cifar10": Cited(80.75, 0.3, HALVES, "afcl", _SAFLE, settings=_AFL),
    "afl/tiny-imagenet": Cited(54.67, 0.3, HALVES, "afcl", _SAFLE, settings=_AFL),
    "gh-lda/cifar100": Cited(63.92, 0.5, IMAGENET, "gh-lda", _GH_OFL),
    "fedcgs/cifar100": Cited(39.95, 0.5, SMALL, "fedcgs", _GH_OFL),
    "fedcgs/cifar10": Cited(63.95, 0.5, SMALL, "fedcgs", _GH_OFL),
    "fedncm/cifar100": Cited(53.8, 1.0, CIFAR, "fedncm", _FEDCOF),
    # FedCOF's authors ran their own Fed3R, which has no bias.
    "fed3r/cifar100": Cited(63.5, 1.0, CIFAR, "fed3r", _FEDCOF, settings=(("bias", False),)),
    "fedcof/cifar100": Cited(63.3, 1.0, CIFAR, "fedcof", _FEDCOF, first_hand=True),
    "cosine-means/cifar100": Cited(83.4, 0.5, PLAIN, "fedncm", _RANPAC, first_hand=True),
    "ranpac/cifar100": Cited(89.0, 0.5, PLAIN, "ranpac", _RANPAC, True, _WIDE, clients=1),
}


def chosen(rows: str | Sequence[str] | None) -> list[str]:
    """The keys that `rows` names: one, a list, or "resnet18" for all on that network."""
    if rows == "resnet18":
        return [key for key, claim in CLAIMS.items() if claim.input.backbone == RESNET]
    keys = [rows] if isinstance(rows, str) else list(rows or ())
    for key in keys:
        if key not in CLAIMS:
            raise unknown("row", key, [*CLAIMS, "resnet18"])
    return keys


def measure(
    key: str, device: str = "auto", precision: str = "float32", features: str | None = None
) -> dict[str, Any]:
    """Our accuracy for one claim, from the dataset's images or from a file of their features."""
    claim, (backbone, preprocessing, _) = CLAIMS[key], CLAIMS[key].input
    how = {"preprocessing": preprocessing, "precision": precision, "device": device}
    if features:
        data = fclkit.load(features)
    else:
        data = fclkit.load(key.partition("/")[2], backbone, **how)  # type: ignore[arg-type]
    split = fclkit.partition.dirichlet(data.train_y, claim.clients, ALPHA)
    scenario = fclkit.Scenario.from_indices(data, [split])
    settings = {claim.method: dict(claim.settings)}
    # No search: a published figure goes with its published settings.
    result = fclkit.run(scenario, claim.method, settings=settings, trials=0, device=device).results
    accuracy, environment = (result[claim.method][name] for name in ("accuracy", "environment"))
    facts = {"precision": precision, "hardware": environment["hardware"], "notes": data.notes}
    if features:
        facts |= {"precision": None, "features": Path(features).name}
    return row(key) | {"ours": accuracy, **facts}


def row(key: str) -> dict[str, Any]:
    """A claim as result.json holds it, before it is measured."""
    claim = CLAIMS[key]
    return {
        "key": key,
        "published": claim.published,
        "ours": None,
        "tolerance": claim.tolerance,
        "source": claim.source,
        "first_hand": claim.first_hand,
        "method": claim.method,
        "checkpoint": claim.input.backbone,
        "preprocessing": claim.input.words,
    }


def stored(folder: str | None = None, precision: str = "float32") -> dict[str, dict[str, Any]]:
    """The rows that the runs under a folder computed. By default it is the committed one."""
    rows = {}
    for path in sorted(
        Path(folder or notebooks.COMMITTED, "published").glob(f"*/{records.RESULT}")
    ):
        record = records.read(path)
        own = chosen(record["parameters"]["rows"])  # it repeats the others
        for row in record["measured"]["rows"]:
            if row["key"] in own and row["precision"] in (precision, None):
                rows[row["key"]] = row
    return rows
