"""The baselines on features, in two forms: the best that we found, and that of the papers' code.

The defaults here are where tuning starts. A dataset in tuned.json has its own values.
"""

from dataclasses import dataclass
from typing import Any

from fclkit._utils.checks import NonNegative, Positive, Share
from fclkit.baselines.ewc import EWC, STRENGTHS
from fclkit.baselines.fedavg import FedAvg, Mask, Width
from fclkit.baselines.fedprox import MUS, FedProx
from fclkit.baselines.fedspace import PROTOTYPE_WEIGHTS, FedSpace
from fclkit.baselines.glfc import GLFC
from fclkit.method import setting

RATES = (1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
DECAYS = (0.0, 1e-4, 1e-3, 0.01, 0.1, 1.0, 10.0, 100.0)


@dataclass(eq=False, kw_only=True)
class TunedFedAvg(FedAvg):
    learning_rate: Positive = setting(3e-3, candidates=RATES)
    # A masked class gets no gradient but the decay's, so Adam's full steps would erase it.
    weight_decay: NonNegative = setting(0.0, candidates=DECAYS)
    hidden: Width = setting(0, candidates=(0, 128))
    mask: Mask = setting("batch", candidates=("seen", "client", "batch"))

    label = "FedAvg (features)"
    version = 2


@dataclass(eq=False, kw_only=True)
class TunedFedProx(TunedFedAvg, FedProx):
    mu: NonNegative = setting(0.01, candidates=MUS)

    label = "FedProx (features)"


@dataclass(eq=False, kw_only=True)
class TunedEWC(TunedFedAvg, EWC):
    strength: NonNegative = setting(0.1, candidates=STRENGTHS)

    label = "FedAvg+EWC (features)"


@dataclass(eq=False, kw_only=True)
class TunedGLFC(TunedFedAvg, GLFC):
    distillation: Share = setting(0.5, candidates=(0.0, 0.1, 0.5, 0.9, 0.99))

    label = "GLFC (features)"


@dataclass(eq=False, kw_only=True)
class TunedFedSpace(TunedFedAvg, FedSpace):
    prototype_weight: NonNegative = setting(1.0, candidates=PROTOTYPE_WEIGHTS)

    label = "FedSpace (features)"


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
