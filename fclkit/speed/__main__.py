"""Print the benchmark's tables, as Markdown."""

import sys

import typer

from fclkit._utils.progress import note
from fclkit.data.loading import load
from fclkit.errors import FclkitError
from fclkit.speed import report
from fclkit.speed.suite import Suite, like_cifar


def main(dataset: str | None = None, budget: str = "auto", device: str = "auto") -> None:
    """Time the solvers, the VAEs, extraction, the baselines and the commands.

    Without a dataset the solvers get digits, or with --budget full, 50,000 random rows.
    """
    try:
        is_random = dataset is None and budget == "full"
        data = like_cifar() if is_random else load(dataset or "digits", device=device)
        suite = Suite(data, budget, device)
        print(report.heading(suite), end="")
        for title, measure in report.tables(suite):
            print(report.section(title, measure()), end="", flush=True)
    except FclkitError as error:
        note(f"Error: {error}")
        sys.exit(1)


if __name__ == "__main__":
    typer.run(main)
