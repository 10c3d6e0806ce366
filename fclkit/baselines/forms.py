"""The baselines on features, in two forms: the best that we found, and that of the papers' code."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from fclkit._utils.checks import NonNegative, Positive, Share
from fclkit.baselines.ccvr import CCVR
from fclkit.baselines.central import Central
from fclkit.baselines.ewc import EWC
from fclkit.baselines.fedavg import FedAvg, Mask, Width
from fclkit.baselines.fedmgp.method import FedMGP
from fclkit.baselines.fedprox import FedProx
from fclkit.baselines.fedspace import FedSpace
from fclkit.baselines.glfc import GLFC
from fclkit.baselines.lwf import LwF
from fclkit.method import Setup, setting


@dataclass(frozen=True)
class Rates:
    """The learning rates to try on data of some width. The middle one is the default.

    A step moves a logit by the rate times a sum over the columns, so the best rate times the
    width is much the same on all data.
    """

    times_width: tuple[float, ...]

    def __call__(self, width: int) -> tuple[float, ...]:
        return tuple(float(f"{each / width:.2g}") for each in self.times_width)

    def default(self, width: int) -> float:
        return self(width)[len(self.times_width) // 2]


RATES = Rates((2.5, 8, 25))
SHARP_RATES = Rates((0.2, 0.6, 1.8))  # for logits that a temperature multiplies by 10


@dataclass(eq=False, kw_only=True)
class TunedFedAvg(FedAvg):
    """FedAvg in the form that did best. The other baselines get that form by inheriting it."""

    learning_rate: Positive | None = setting(None, candidates=RATES)  # type: ignore[assignment]
    # A masked class gets no gradient but the decay's, so Adam's steps would erase it.
    weight_decay: NonNegative = setting(0.0)
    hidden: Width = setting(0)
    mask: Mask = setting("batch")

    label = "FedAvg (features)"
    version = 3
    rates: ClassVar[Rates] = RATES
    # With the usual 1e-8, Adam takes full steps on a gradient that is only rounding error, and
    # its steps never shrink as a client's rows are fitted. The result then hangs on the last bit.
    epsilon: ClassVar[float] = 0.1

    def start(self, setup: Setup) -> None:
        super().start(setup)
        rate = self.learning_rate or self.rates.default(setup.width)
        self.trainer = replace(self.trainer, learning_rate=rate)
        # A random head is noise that a small dataset has too few steps to outgrow.
        self.weights[: self.network.head_size] = 0


@dataclass(eq=False, kw_only=True)
class TunedFedProx(TunedFedAvg, FedProx):
    mu: NonNegative = setting(0.01, candidates=(0.001, 0.01, 0.1))

    label = "FedProx (features)"


@dataclass(eq=False, kw_only=True)
class TunedEWC(TunedFedAvg, EWC):
    strength: NonNegative = setting(0.1, candidates=(0.0, 0.1, 1.0))

    label = "FedAvg+EWC (features)"


@dataclass(eq=False, kw_only=True)
class TunedGLFC(TunedFedAvg, GLFC):
    distillation: Share = setting(0.5, candidates=(0.0, 0.1, 0.5))

    label = "GLFC (features)"


@dataclass(eq=False, kw_only=True)
class TunedFedSpace(TunedFedAvg, FedSpace):
    learning_rate: Positive | None = setting(None, candidates=SHARP_RATES)  # type: ignore[assignment]
    prototype_weight: NonNegative = setting(1.0, candidates=(0.1, 1.0, 10.0))

    label = "FedSpace (features)"
    rates = SHARP_RATES


@dataclass(eq=False, kw_only=True)
class TunedLwF(TunedFedAvg, LwF):
    strength: NonNegative = setting(0.3, candidates=(0.0, 0.3, 3.0))

    label = "FedLwF (features)"


@dataclass(eq=False, kw_only=True)
class TunedCCVR(TunedFedAvg, CCVR):
    label = "CCVR (features)"
    version = 1


TUNED: dict[str, type[Any]] = {
    "fedavg": TunedFedAvg,
    "fedprox": TunedFedProx,
    "ewc": TunedEWC,
    "glfc": TunedGLFC,
    "fedspace": TunedFedSpace,
}
PAPERS: dict[str, type[Any]] = {
    "fedavg-paper": FedAvg,
    "fedprox-paper": FedProx,
    "ewc-paper": EWC,
    "glfc-paper": GLFC,
    "fedspace-paper": FedSpace,
}
METHODS: dict[str, type[Any]] = {
    **TUNED,
    "lwf": TunedLwF,
    "ccvr": TunedCCVR,
    **PAPERS,
    "central": Central,
    "fedmgp": FedMGP,
}
