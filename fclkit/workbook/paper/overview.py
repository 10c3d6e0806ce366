"""What the front page says of a folder of the grid: the verdicts, and what has not been run."""

from collections import Counter
from operator import attrgetter
from typing import Any, NamedTuple

import pandas as pd

from fclkit.workbook import claims
from fclkit.workbook.claims.verdicts import CONDITION, FAILS, HOLDS, NOT_REPRODUCED, NOT_RUN, Claim
from fclkit.workbook.paper import grid, stored
from fclkit.workbook.paper.grid import Cell, grouped

OPENING = (
    "Both papers are about federated continual learning, in which clients hold data that they may "
    "not share, and it arrives as a sequence of tasks. We have only their supplements, and had to "
    "infer parts of each set-up, so a claim that is not reproduced is not refuted. A † marks a "
    "verdict that still waits for some runs. The notebook 12_claims gives the evidence for each, "
    "and also tests the lemmas and the papers' own tables."
)
KEY = (
    "A smaller α makes the clients' mixes of classes more lopsided, and a budget of 5 × 2 is 5 "
    "rounds a task of 2 epochs each. Each baseline trains on frozen features in two forms: "
    "(features) is the one that we tuned, and (papers' form) is closer to the papers'. AFCL (as "
    "printed) is the paper's recursion, and AFCL is our faster way to the same model."
)
# After a count of one, and after a larger one.
TALLY = {
    HOLDS: ("holds", "hold"),
    CONDITION: ("holds with a condition", "hold with a condition"),
    FAILS: ("does not hold", "do not hold"),
    NOT_REPRODUCED: ("is not reproduced", "are not reproduced"),
    NOT_RUN: ("is not run", "are not run"),
}
TONES = {HOLDS: "holds", CONDITION: "holds", FAILS: "fails", NOT_REPRODUCED: "fails"}


class Paper(NamedTuple):
    name: str
    about: str
    keys: tuple[str, ...]  # of the claims that our runs test
    section: str  # the stem of its main experiment
    table: str
    figure: str


class Part(NamedTuple):
    """Some methods on one dataset that are equally far."""

    experiment: str
    dataset: str
    methods: str
    done: int
    total: int
    command: str

    @property
    def progress(self) -> str:
        if 0 < self.done < self.total:
            return f"{self.done} of {self.total}; the rest not run"
        return f"all {self.total}" if self.done else "not run"


class Overview(NamedTuple):
    papers: list[dict[str, Any]]
    planned: list[Part]
    opening: str = OPENING
    key: str = KEY
    notebook: str = "../../notebooks/12_claims.ipynb"  # from reports/paper

    def missing(self, stem: str) -> list[str]:
        """What one experiment lacks on one dataset."""
        own = [part for part in self.planned if f"{part.experiment}_{part.dataset}" == stem]
        return [f"{part.methods}: {part.progress}." for part in own if part.done < part.total]


PAPERS = {
    "afcl": Paper(
        "AFCL",
        "solves for a linear classifier from sums that each client sends once.",
        tuple(f"A{number}" for number in range(7, 15)),
        "afcl_cifar100",
        "afcl_cifar100_average_accuracy",
        "afcl_cifar100_average_accuracy_alpha=0.1_tasks=5",
    ),
    "fedae": Paper(
        "FedAE",
        "trains an autoencoder for each class, and the server fuses the clients' ones.",
        ("F2", "F4", "F6", "F8", "F9"),
        "fedae_cifar100",
        "fedae_cifar100_summary",
        "fedae_cifar100_table7",
    ),
}


def overview(frame: pd.DataFrame) -> Overview:
    verdicts, parts = claims.from_results(claims.Evidence(frame)), planned(frame)
    papers = []
    for experiment, paper in PAPERS.items():
        own = {key: verdicts[key] for key in paper.keys}
        left = [part for part in parts if part.experiment == experiment and part.done < part.total]
        missing = [
            f"{methods}: on {', '.join(map(_where, its))}."
            for methods, its in grouped(left, attrgetter("methods")).items()
        ]
        rows = [_row(key, claim) for key, claim in own.items()]
        papers.append(paper._asdict() | {"claims": rows, "tally": _tally(own), "missing": missing})
    return Overview(papers, parts)


def _tally(verdicts: dict[str, Claim]) -> str:
    counts = Counter(claim.verdict for claim in verdicts.values())
    *most, last = (f"{n} {words[n > 1]}" for its, words in TALLY.items() if (n := counts[its]))
    listed = f"{', '.join(most)} and {last}" if most else last
    return f"Of {len(verdicts)} claims that experiments can test, {listed}."


def _row(key: str, claim: Claim) -> dict[str, str]:
    return {
        "key": key,
        "says": claim.says,
        "verdict": claim.verdict.capitalize() + ("†." if claim.lacking else "."),
        "tone": TONES.get(claim.verdict, ""),
        "remark": claim.condition or (claim.figure if claim.verdict != NOT_RUN else ""),
    }


def _where(part: Part) -> str:
    return part.dataset + (f" ({part.total - part.done} of {part.total} runs)" if part.done else "")


def planned(frame: pd.DataFrame) -> list[Part]:
    """The grid in a few rows: methods share one if they are equally far."""
    cells = grid.cells()
    done = stored.places(frame, cells)

    def progress(cells: list[Cell]) -> tuple[int | None, int, int]:
        return cells[0].epochs, sum(cell in done for cell in cells), len(cells)

    rows = []
    parts = grouped(cells, attrgetter("experiment", "dataset", "part"))
    for (experiment, dataset, part), own in parts.items():
        by_progress = grouped(grouped(own, attrgetter("method")).values(), progress)
        for (epochs, count, total), methods in by_progress.items():
            words = f"experiment={experiment} dataset={dataset} part={part}"
            labels = ", ".join(its[0].label for its in methods)
            if len(by_progress) > 1:
                words += f" methods={','.join(its[0].method for its in methods)}"
            elif part == "features":
                labels = "All methods on frozen features"
            labels += f", at {epochs} local epochs" if epochs else ""
            labels += "" if part == "features" else ", which need a GPU"
            command = f"fclkit paper {words} --download"
            rows.append(Part(experiment, dataset, labels, count, total, command))
    return rows
