"""The built-in methods as tables and figures know them.

Their classes need torch, which takes longer to import than an index takes to build. A test keeps
this list in step with `catalog.METHODS`.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

EXTENSION, CONTROL, POOLED = "our extension", "control", "pooled control"


class Entry(NamedTuple):
    label: str
    role: str = ""


ONE_SHOT = {
    "afcl": Entry("AFCL"),
    "afcl-compact": Entry("AFCL compact", EXTENSION),
    "afcl-plus": Entry("AFCL+", EXTENSION),
    "afcl-plus-light": Entry("AFCL+ light", EXTENSION),
    "afcl-private": Entry("AFCL private", EXTENSION),
    "afcl-recursive": Entry("AFCL (as printed)"),
    "joint": Entry("Joint ridge", POOLED),
    "lda": Entry("LDA", CONTROL),
    "ncm": Entry("Nearest class mean", CONTROL),
    "fedncm": Entry("FedNCM"),
    "fed3r": Entry("Fed3R"),
    "fedcof": Entry("FedCOF"),
    "ranpac": Entry("RanPAC"),
    "stsa": Entry("STSA"),
    "fecam": Entry("FeCAM"),
    "gh-lda": Entry("GH-LDA"),
    "fedcgs": Entry("FedCGS"),
}
# The five of FedAE's paper, each of which has two forms.
BASELINES = {
    "fedavg": "FedAvg",
    "fedprox": "FedProx",
    "ewc": "FedAvg+EWC",
    "glfc": "GLFC",
    "fedspace": "FedSpace",
}
PAPER_FORMS = {f"{name}-paper": Entry(f"{its} (papers' form)") for name, its in BASELINES.items()}
METHODS = {
    **ONE_SHOT,
    "fedae": Entry("FedAE"),
    **{name: Entry(f"{its} (features)") for name, its in BASELINES.items()},
    "lwf": Entry("FedLwF (features)"),
    "ccvr": Entry("CCVR (features)"),
    **PAPER_FORMS,
    "central": Entry("Central (features)", POOLED),
    "fedmgp": Entry("FedMGP (ViT)"),
}

ON_BLOCKS = ("afcl-compact", "afcl-plus", "afcl-plus-light")
PAPERS = ("afcl", "fedae")
# What fills the rest of a figure: one of each kind.
TYPICAL = ("joint", "glfc", "fedavg", "fedspace", "central", "afcl-compact")


def role(method: str) -> str:
    return METHODS[method].role if method in METHODS else ""


def few(methods: Sequence[str], scores: Sequence[Mapping[str, float]], most: int) -> list[str]:
    """The methods that one figure shows, in their order.

    A user's own and the papers' always stay. So do the best two by each of the `scores`, and the
    best that is no form of the papers' methods. Others fill the figure up to `most` built-in ones.
    """
    order = [*PAPERS, *TYPICAL, *METHODS]

    def rank(method: str) -> tuple[bool, int]:
        """Where a baseline has both forms, the tuned one stands for it."""
        name = method.removesuffix("-paper")
        return name != method and name in methods, order.index(name)

    ours = sorted((method for method in methods if method in METHODS), key=rank)
    kept = {method for method in ours if method in PAPERS}
    for score in scores:
        scored = [method for method in ours if method in score and role(method) != POOLED]
        best = sorted(scored, key=lambda method: -round(score[method], 6))
        rivals = [method for method in best if not method.startswith(PAPERS)]
        kept |= {*best[:2], *rivals[:1]}
    kept.update([method for method in ours if method not in kept][: max(most - len(kept), 0)])
    return [method for method in methods if method in kept or method not in METHODS]
