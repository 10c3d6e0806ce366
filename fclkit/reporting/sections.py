"""A folder's experiments as the index shows them: each has a title, tables and figures."""

import re

import pandas as pd

from fclkit._utils.wording import counted
from fclkit.reporting import averaging, figures, naming, notebooks, reduced, tables

# For a reader who has seen no notebook.
MEANINGS = {
    "α": "how alike the clients' mixes of classes are; a small value is lopsided",
    "tasks": "the stages in which the data arrives",
    "clients": "the parties that hold the data",
    "backbone": "what turns a sample into features",
    "blurry": "the share of the other classes' samples that move to another task",
    "disjoint": "the share of the classes that keep to one task",
    "evaluate": "which rows are scored",
    "γ": "the penalty on large weights in ridge regression",
    "participation": "the share of the clients that take part in a round",
    "partition": "how a task's rows are dealt to the clients",
    "class_order": "the order of the classes, or the number that draws it",
    "scenario": "whether a task is a group of classes or a domain",
    "on_blocks": "whether every method gets the backbone's inner blocks",
    "orders": "whether all clients meet the tasks in one order",
    "dropout": "the chance that a client misses a task",
    "imbalance": "the ratio of the largest class to the smallest",
    "label_noise": "the share of the training labels that are wrong",
    "classes_per_client": "how many classes a client holds under partition=classes",
    "floor": "the least share of a class that each client is dealt",
    "overlap": "whether a client's tasks may share classes",
    "protocol": "whether the run follows the authors' code, or ours",
    "classes": "how many classes the slice has",
    "per_class": "how many rows of each class the slice has",
}


class Section:
    """One experiment on one dataset. Tables and figures are listed by their files' stems."""

    def __init__(self, comparison: averaging.Comparison, stem: str, title: str) -> None:
        runs = comparison.runs
        self.stem = stem
        self.title = reduced.title(title, zip(runs.backbone, runs.result, strict=True))
        self.folders = set(runs.run)
        seeds = counted(comparison.rows.seeds.max(), "seed")
        seeds = seeds if comparison.rows.seeds.nunique() == 1 else f"up to {seeds}"
        self.extent = f"{counted(runs.name.nunique(), 'method')}, {seeds}"
        self.shared = comparison.shared
        self.settings = [
            (name, value, MEANINGS.get(name, ""))
            for name, _, value in (words.partition("=") for words in split_phrases(self.shared))
        ]
        self.cautions, self.notes = tables.cautions(comparison), tables.notes(comparison)
        self.problems = tables.disagreements(comparison)
        self.tables = {f"{stem}_{table.name}": table for table in tables.tables(comparison)}
        self.key = max((table.key for table in self.tables.values()), key=len)
        self.figures, self.undrawn = figures.charts(comparison, stem)
        # The front page shows the accuracy on the whole test set, if that has a table of its own.
        wanted = [f"{stem}_balanced_accuracy", f"{stem}_accuracy", *self.tables]
        self.main = next(name for name in wanted if name in self.tables)


def split_phrases(words: str) -> list[str]:
    """As "a=1, b=2" into its two. A value may hold commas."""
    return re.split(r", (?=[\w.]+=)", words) if words else []


def of(frame: pd.DataFrame) -> dict[str, Section]:
    """By their stems, with ours in the workbook's order."""
    sections: dict[str, Section] = {}
    order = {name: at for at, name in enumerate(notebooks.workbook())}
    comparisons = averaging.comparisons(frame)
    for comparison in sorted(comparisons, key=lambda c: order.get(c.first.notebook, len(order))):
        first = comparison.first
        title = f"{comparison.evaluation.title} on {first.dataset}"
        stem = f"{first.evaluation}_{first.dataset}"
        if first.notebook != first.evaluation:
            title, stem = f"{title}, from {first.notebook}", f"{first.notebook}_{stem}"
        if first.slice:
            title = f"{title} (slice: {first.slice})"
            stem = f"{stem}_slice_{first.slice.replace(' ', '_')}"
        if first.by_authors:
            title, stem = f"{title}, under its authors' protocol", f"{stem}_authors"
        if first.validation:
            title, stem = f"{title}, scored on held-out training data", f"{stem}_validation"
        stem = naming.safe_name(*stem.split("_"), *([title] if stem in sections else []))
        sections[stem] = Section(comparison, stem, title)
    return sections
