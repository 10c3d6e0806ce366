"""The contests at two sizes, and how the solvers' cost grows."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import torch

from fclkit import partition
from fclkit._utils import devices
from fclkit._utils.wording import machine
from fclkit.data.dataset import Dataset
from fclkit.estimator import AFCL
from fclkit.experiment.running import named_budget, run
from fclkit.scenario import Scenario
from fclkit.speed import backbones, commands, contests
from fclkit.speed.timing import once, race

CLIENTS = 50
SENTENCES = 256
FEDERATIONS = (5, 50, 200, 1000)  # numbers of clients
BASELINES = ("fedavg", "fedprox", "lwf", "ewc", "ccvr", "glfc", "fedspace")
FEWER = {backbones.DINOV2: 4, backbones.VIT: 8}  # than ResNet-18's images
SCALES = (1 / 4, 1, 4)


@dataclass(frozen=True)
class Sizes:
    repeats: int
    base: dict[str, int]  # the problem that `growth` scales
    vaes: tuple[int, int, int, int]  # how many, rows of each, width, epochs
    images: int  # for ResNet-18 on a CPU
    tenfold: dict[str, int]  # the fewest rows of each method
    commands: dict[str, tuple[int, ...]]  # the sizes of each job


SIZES = {
    "quick": Sizes(
        repeats=3,
        base={"samples": 2000, "width": 64, "classes": 20, "clients": 8},
        vaes=(4, 64, 64, 3),
        images=4,
        tenfold={"afcl": 1000},
        commands={"--help": (1,), "run, refusing a parameter": (1,)},
    ),
    "full": Sizes(
        repeats=5,
        base={"samples": 20_000, "width": 256, "classes": 100, "clients": 20},
        vaes=(4, 400, 512, 20),
        images=64,
        tenfold={"afcl": 20_000, "fedavg": 2000, "fedae": 1000},
        commands=dict.fromkeys(commands.JOBS, (1,))
        | {
            "run bench, rows": (10_000, 100_000),
            "images through client": (40, 400),
            "text through client": (200, 2000),
            "client, rows": (178, 50_000, 500_000),
            "server, uploads": (2, 30, 300),
            "predict, rows": (178, 50_000, 500_000),
            "a masked round, rows a site": (178, 10_000, 100_000),
            "index, runs": (1, 100, 1000),
        },
    ),
}


def random_data(rows: int, width: int, classes: int) -> Dataset:
    """Classes that can be learned, with a fifth as many rows again to test on."""
    generator = np.random.default_rng(0)
    y = generator.permutation(rows + rows // 5) % classes
    x = generator.random((len(y), width), dtype=np.float32)
    x += generator.random((classes, width), dtype=np.float32)[y] / 4
    return Dataset(x[:rows], y[:rows], x[rows:], y[rows:], name="random")


def like_cifar() -> Dataset:
    """Of the size of ResNet-18's features of CIFAR-100. The values do not affect the times."""
    return random_data(50_000, 512, 100)


class Suite:
    """`budget` is quick, full, or auto: quick on digits and full elsewhere."""

    def __init__(self, data: Dataset, budget: str = "auto", device: str = "auto") -> None:
        self.budget = named_budget(budget, data.name)
        self.data, self.sizes, self.device = data, SIZES[self.budget], devices.resolve(device)

    @property
    def machine(self) -> str:
        return machine(devices.hardware(self.device), self.device.type, torch.get_num_threads())

    def solvers(self) -> pd.DataFrame:
        return self._solve(self.data.train_x, self.data.train_y, CLIENTS, self.sizes.repeats)

    def federations(self) -> pd.DataFrame:
        """scikit-learn on the pooled rows, and then ours as they go to more and more clients."""
        x, y, device = self.data.train_x, self.data.train_y, devices.for_float64(self.device)
        contenders = {contests.POOLED: contests.solvers(x, y, [], device)[contests.POOLED]}
        for count in FEDERATIONS:
            parts = partition.dirichlet(y, count, alpha=0.1, seed=0)
            contenders[f"ours, {count:,} clients"] = contests.federated(AFCL, x, y, parts, device)
        return race(contenders, 5, device)

    def growth(self) -> pd.DataFrame:
        """The solvers on random rows, with one dimension of the base problem scaled at a time."""
        generator, tables = np.random.default_rng(0), {}
        for name, usual in self.sizes.base.items():
            for scale in SCALES:
                size = self.sizes.base | {name: round(usual * scale)}
                x = generator.random((size["samples"], size["width"]), dtype=np.float32)
                y = generator.permutation(len(x)) % size["classes"]
                tables[name, size[name]] = self._solve(x, y, size["clients"], 3)
        return pd.concat(tables, names=["dimension", "size"])

    def vaes(self) -> pd.DataFrame:
        return race(contests.vaes(*self.sizes.vaes, self.device), self.sizes.repeats, self.device)

    def images(self, backbone: str) -> int:
        """How many race: fewer for a transformer, and more on a card."""
        count = self.sizes.images // FEWER.get(backbone, 1)
        return count * (16 if self.device.type == "cuda" else 1)

    def extraction(self, backbone: str = backbones.RESNET) -> pd.DataFrame:
        contenders = backbones.images(backbone, self.images(backbone), self.device)
        return race(contenders, self.sizes.repeats, self.device)

    def text(self) -> pd.DataFrame:
        contenders = backbones.sentences(SENTENCES, self.device)
        return race(contenders, self.sizes.repeats, self.device)

    def baselines(self) -> pd.DataFrame:
        """One run of each at the quick budget, with its search for settings."""
        rows, width = self.sizes.base["samples"] // 4, self.sizes.base["width"]
        scenario = Scenario.si_blurry(random_data(rows, width, classes=20))
        train = partial(run, scenario, budget="quick", device=str(self.device))
        train(BASELINES[0], trials=0)  # warms up
        costs = {name: once(partial(train, name), self.device) for name in BASELINES}
        return pd.DataFrame.from_dict(costs, orient="index")

    def tenfold(self) -> pd.DataFrame:
        """Whole runs at the quick budget, from the scenario to the scores, without a search."""
        width, clients = self.sizes.base["width"], 5
        costs: dict[tuple[str, int], dict[str, float]] = {}
        for method, rows in self.sizes.tenfold.items():
            few, many = (random_data(count, width, classes=20) for count in (rows, 10 * rows))
            self._run(method, few, clients)  # warms up
            usual, more_rows, more_clients = (
                once(partial(self._run, method, *problem), self.device)
                for problem in ((few, clients), (many, clients), (few, 10 * clients))
            )
            costs |= {
                (f"{method}, rows", rows): usual,
                (f"{method}, rows", 10 * rows): more_rows,
                (f"{method}, clients", clients): usual,
                (f"{method}, clients", 10 * clients): more_clients,
            }
        return pd.DataFrame.from_dict(costs, orient="index").rename_axis(["job", "size"])

    def commands(self) -> pd.DataFrame:
        return commands.costs(self.sizes.commands)

    def _run(self, method: str, data: Dataset, clients: int) -> None:
        scenario = Scenario.si_blurry(data, clients=clients)
        run(scenario, method, budget="quick", trials=0, device=str(self.device))

    def _solve(self, x: np.ndarray, y: np.ndarray, clients: int, repeats: int) -> pd.DataFrame:
        device = devices.for_float64(self.device)
        parts = partition.dirichlet(y, clients, alpha=0.1, seed=0)
        return race(contests.solvers(x, y, parts, device), repeats, device)


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """A race for the eye. Ratios are to its first row. A table of costs has none."""
    if "seconds" in table:
        return _readable_costs(table)
    columns = {
        "median (ms)": (1000 * table["median_s"]).map("{:,.1f}".format),
        "range (ms)": [
            f"{1000 * low:,.1f} – {1000 * high:,.1f}"
            for low, high in zip(table["fastest_s"], table["slowest_s"], strict=True)
        ],
        "time against the first": (table["median_s"] / table["median_s"].iloc[0]).map(
            "{:.3g} ×".format
        ),
        "peak (MB)": table["peak_mb"].map("{:,.0f}".format, na_action="ignore"),
        "distance from the first": table["distance"].map("{:.0e}".format, na_action="ignore"),
    }
    return pd.DataFrame(columns).fillna("–").rename_axis(None)


def _readable_costs(table: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "seconds": table["seconds"].map("{:.2f}".format),
        "peak (MB)": table["peak_mb"].map("{:,.0f}".format, na_action="ignore"),
    }
    if "size" in table.index.names:
        tenths = table.reindex([(job, size / 10) for job, size in table.index])
        for name, column in (("time", "seconds"), ("memory", "peak_mb")):
            growth = table[column] / tenths[column].to_numpy()
            columns[f"{name} against a tenth"] = growth.map("{:.1f} ×".format, na_action="ignore")
    return pd.DataFrame(columns).fillna("–")
