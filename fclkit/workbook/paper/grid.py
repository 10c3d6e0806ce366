"""Every result that `make paper` is to produce, and how a part of them is chosen."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from itertools import product
from typing import Any, TypeVar

from fclkit.errors import FclkitError, unknown
from fclkit.reporting import arguments, roster

ALPHAS = {"cifar100": (0.1, 0.2), "tiny-imagenet": (0.1, 0.2), "imagenet-r": (0.5, 1.0)}
TASKS = (5, 10)
SEEDS = {"afcl": (0, 1, 2), "fedae": (42, 1999, 2002), "bench": (0, 1, 2)}
# FedAE's datasets, with the baselines' local epochs where those are not the paper's 50.
EPOCHS = {"cifar100": None, "cifar10": 5, "mnist": 5}

BASELINES, PAPER_FORMS = tuple(roster.BASELINES), tuple(roster.PAPER_FORMS)
VIT = "google/vit-base-patch16-224"
GROUPS = {
    "baselines": BASELINES,
    "paper-forms": PAPER_FORMS,
    "controls": ("joint", "ncm", "lda", "central"),
}
TRAINED = (*BASELINES, *PAPER_FORMS, "central")

T = TypeVar("T")


@dataclass(frozen=True)
class Cell:
    """One method on one split. What is None keeps the notebook's default."""

    experiment: str
    dataset: str
    method: str
    seed: int
    alpha: float | None = None
    tasks: int | None = None
    part: str = "features"  # the other parts need a GPU
    backbone: str | None = None
    model: str | None = None
    epochs: int | None = None

    @property
    def parameters(self) -> dict[str, Any]:
        names = ("dataset", "backbone", "model", "alpha", "tasks", "seed", "epochs")
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    @property
    def label(self) -> str:
        label = roster.METHODS[self.method].label.replace("features", self.model or "features")
        return f"{label} on the ViT" if self.backbone == VIT else label

    def __str__(self) -> str:
        words = [f"{name}={value}" for name, value in self.parameters.items()]
        return " ".join([self.experiment, *words])


def grouped(cells: Iterable[T], key: Callable[[T], Any] = str) -> dict[Any, list[T]]:
    """The items by their `key`. By default, that groups the cells of each split."""
    groups = defaultdict(list)
    for cell in cells:
        groups[key(cell)].append(cell)
    return groups


def cells() -> list[Cell]:
    return [*_afcl(), *_fedae(), *_bench()]


def _afcl() -> Iterator[Cell]:
    methods = ("afcl", "afcl-recursive", "afcl-plus", "joint", "ncm", "lda", *TRAINED)
    for dataset, alphas in ALPHAS.items():
        for seed, alpha, tasks in product(SEEDS["afcl"], alphas, TASKS):
            split = seed, alpha, tasks
            for method in methods:
                yield Cell("afcl", dataset, method, *split)
            # As in B.1, FedMGP has its ViT while AFCL has ResNet-18. Then AFCL gets the ViT too.
            yield Cell("afcl", dataset, "fedmgp", *split, part="fedmgp")
            yield Cell("afcl", dataset, "afcl", *split, part="fedmgp", backbone=VIT)
            for method in BASELINES:
                yield Cell("afcl", dataset, method, *split, part="end-to-end", model="resnet18")


def _fedae() -> Iterator[Cell]:
    for (dataset, epochs), seed in product(EPOCHS.items(), SEEDS["fedae"]):
        for method in ("fedae", "afcl", "ncm", "lda"):
            yield Cell("fedae", dataset, method, seed)
        for method in TRAINED:
            yield Cell("fedae", dataset, method, seed, epochs=epochs)
        for method in BASELINES:
            yield Cell("fedae", dataset, method, seed, part="end-to-end", model="resnet18")


def _bench() -> Iterator[Cell]:
    closed = list(roster.ONE_SHOT)
    closed.remove("afcl-private")  # it has no one setting to stand for it, and 15_privacy sweeps ε
    for seed, alpha in product(SEEDS["bench"], (0.5, 0.1, 0.05)):
        for method in (*closed, *BASELINES, "lwf", "central"):
            yield Cell("bench", "cifar100", method, seed, alpha, tasks=10)
        for method in closed:
            yield Cell("bench", "tiny-imagenet", method, seed, alpha, tasks=10)
    yield Cell("bench", "cifar100", "fedae", 0, 0.5, tasks=10)


def select(words: Sequence[str]) -> list[Cell]:
    """The cells that fit words such as `dataset=mnist,cifar10` and `methods=afcl,baselines`."""
    whole = chosen = cells()
    names = {field.name: field.name for field in fields(Cell)[:7]} | {"methods": "method"}
    plain, texts = arguments.sort(words)
    if plain:
        raise FclkitError(f"Choose a part of the grid as in dataset=mnist, not {plain[0]!r}.")
    for name, text in texts.items():
        if name not in names:
            raise unknown("axis of the grid", name, [each for each in names if each != "method"])
        axis = names[name]
        values = [value for cell in whole if (value := getattr(cell, axis)) is not None]
        known: dict[Any, tuple[Any, ...]] = {value: (value,) for value in values}
        known |= GROUPS if axis == "method" else {}
        wanted: list[Any] = []
        for each in arguments.values(name, text.strip("[]")):
            if each not in list(known):
                raise unknown(f"{axis} of the grid", each, map(str, known))
            wanted += known[each]
        chosen = [cell for cell in chosen if getattr(cell, axis) in wanted]
    if not chosen:
        raise FclkitError(
            f"No cell of the grid has {' and '.join(words)}. "
            "`fclkit paper --dry-run` lists what there is."
        )
    return chosen
