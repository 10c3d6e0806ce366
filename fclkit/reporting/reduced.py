"""The ways in which a run falls short of its experiment, in words for a title."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from fclkit.metrics import EVALUATIONS

AUTHORS_EXTRACTOR = 500, 32  # FedAE's: its epochs, and the pixels on a side


def short_extractor(backbone: str) -> bool:
    found = re.search(r"from scratch, (\d+) epochs at (\d+) px", backbone)
    epochs, side = AUTHORS_EXTRACTOR
    return found is not None and (int(found[1]) < epochs or int(found[2]) < side)


def title(title: str, runs: Iterable[tuple[str, Mapping[str, Any]]]) -> str:
    """`title`, with what is reduced in any of the `runs`: pairs of a backbone and a result."""
    extractors, budgets = [], []
    for backbone, result in runs:
        extractors.append(short_extractor(backbone))
        if (budget := result["budget"])["epochs"] is not None:
            rounds, epochs = EVALUATIONS[result["evaluation"]].budgets["full"]
            less = budget["rounds"] * budget["epochs"] < rounds * epochs
            budgets.append(less and budget["name"] != "full")
    ways = [
        words if all(cases) else f"{words} in some rows"
        for words, cases in {"shortened extractor": extractors, "less training": budgets}.items()
        if any(cases)
    ]
    return f"{title} (reduced: {', '.join(ways)})" if ways else title
