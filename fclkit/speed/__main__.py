"""Print the benchmark's tables."""

import sys

import typer

from fclkit._utils.progress import note
from fclkit.data.loading import load
from fclkit.errors import FclkitError
from fclkit.speed.suite import Suite, readable


def main(dataset: str = "digits", budget: str = "auto", device: str = "auto") -> None:
    """Time the solvers on a dataset, then the VAEs, extraction, and the solvers' growth."""
    try:
        suite = Suite(load(dataset, device=device), budget, device)
        print(f"{suite.data.name}, {suite.budget} sizes, on {suite.machine}")
        for contest in (suite.solvers, suite.federations, suite.vaes, suite.extraction):
            print(f"\n{contest.__name__}\n{readable(contest()).to_string()}")
        print(f"\ngrowth\n{suite.growth().to_string(float_format='{:.3g}'.format, na_rep='–')}")
    except FclkitError as error:
        note(f"Error: {error}")
        sys.exit(1)


if __name__ == "__main__":
    typer.run(main)
