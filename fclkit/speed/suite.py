"""The contests at two sizes, and how the solvers' cost grows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from fclkit import partition
from fclkit._utils import devices
from fclkit._utils.wording import machine
from fclkit.data.dataset import Dataset
from fclkit.estimator import AFCL
from fclkit.experiment.running import named_budget
from fclkit.speed import contests
from fclkit.speed.timing import race

CLIENTS = 50
FEDERATIONS = (5, 50, 200, 1000)  # numbers of clients
SCALES = (1 / 4, 1, 4)


@dataclass(frozen=True)
class Sizes:
    repeats: int
    base: dict[str, int]  # the problem that `growth` scales
    vaes: tuple[int, int, int, int]  # how many, rows of each, width, epochs
    images: int


SIZES = {
    "quick": Sizes(
        3, {"samples": 2000, "width": 64, "classes": 20, "clients": 8}, (4, 64, 64, 3), 4
    ),
    "full": Sizes(
        5, {"samples": 20_000, "width": 256, "classes": 100, "clients": 20}, (4, 400, 512, 20), 64
    ),
}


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
        return race(contenders, 2 * self.sizes.repeats - 1, device)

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

    def extraction(self) -> pd.DataFrame:
        return race(contests.extraction(self.sizes.images, self.device), 3, self.device)

    def _solve(self, x: np.ndarray, y: np.ndarray, clients: int, repeats: int) -> pd.DataFrame:
        device = devices.for_float64(self.device)
        parts = partition.dirichlet(y, clients, alpha=0.1, seed=0)
        return race(contests.solvers(x, y, parts, device), repeats, device)


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """A race for the eye. Ratios are to its first row."""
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


def storable(table: pd.DataFrame) -> list[dict]:
    """A race for result.json. pandas' own JSON would round a distance of 1e-13 to 0."""
    return table.reset_index().replace({np.nan: None}).to_dict("records")
