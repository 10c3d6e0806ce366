"""Chooses the settings that no paper fixes, without the test set.

`python -m fclkit.tuning DATASET` prints the choices. For a built-in dataset, read in the usual
way, it also records them in tuned.json, where `fclkit.run` finds them.
"""

import argparse
import json
import sys
from itertools import product
from pathlib import Path
from typing import Any

from fclkit import catalog
from fclkit._utils.files import atomic
from fclkit._utils.progress import note
from fclkit.data.dataset import Dataset
from fclkit.data.loading import load
from fclkit.data.names import NAMES
from fclkit.data.options import Options
from fclkit.errors import FclkitError
from fclkit.experiment.running import run
from fclkit.scenario import Scenario

FORMAT = 1
TUNED = Path(__file__).with_name("tuned.json")


def candidates(method: str) -> list[dict[str, Any]]:
    """The settings to try. There are none if the papers fix them all."""
    fields = catalog.settings_of(catalog.METHODS[method]).values()
    free = {field.name: values for field in fields if (values := field.metadata.get("candidates"))}
    return [dict(zip(free, values, strict=True)) for values in product(*free.values()) if free]


def tenth(rounds: int, epochs: int) -> tuple[int, int]:
    """A tenth of the passes over the data. Epochs are cut first, and then rounds."""
    passes = max(1, rounds * epochs // 10)
    return min(rounds, passes), max(1, passes // rounds)


def tune(data: Dataset, device: str = "auto") -> dict[str, dict[str, Any]]:
    """By scenario and method: each trial's final accuracy on held-out rows, and the best."""
    held_out = data.validation()
    return {
        scenario.evaluation.name: {
            method: _best(scenario, method, device)
            for method in catalog.METHODS
            if candidates(method)
        }
        for scenario in (Scenario.si_blurry(held_out), Scenario.private_classes(held_out))
    }


def _best(scenario: Scenario, method: str, device: str) -> dict[str, Any]:
    budget = tenth(*scenario.evaluation.budgets["full"])
    trials = []
    for settings in candidates(method):
        done = run(scenario, [method], settings={method: settings}, budget=budget, device=device)
        trials.append(
            {"settings": settings, "accuracy": round(done.results[method]["accuracy"], 2)}
        )
    return {
        "settings": max(trials, key=lambda trial: trial["accuracy"])["settings"],
        "budget": {"rounds": budget[0], "epochs": budget[1]},
        "trials": trials,
    }


def record(dataset: str, tuned: dict[str, Any], path: Path) -> None:
    """Replace one dataset's entry, and keep the others."""
    stored = json.loads(path.read_text(encoding="utf-8"))
    if stored["format"] != FORMAT:
        raise FclkitError(f"{path} has format {stored['format']}, not {FORMAT}. Upgrade fclkit.")
    stored["tuned"] = dict(sorted((stored["tuned"] | {dataset: tuned}).items()))
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(stored, indent=1) + "\n", encoding="utf-8")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m fclkit.tuning",
        description="Tune the built-in methods on held-out training rows.",
        epilog="Each option is the keyword of fclkit.load that has its name.",
        argument_default=argparse.SUPPRESS,
    )
    parser.add_argument("dataset", help="a built-in name or a path")
    for name in Options.model_fields:
        parser.add_argument(f"--{name}")
    options = vars(parser.parse_args(arguments))
    dataset, device = options.pop("dataset"), options.pop("device", "auto")
    try:
        tuned = tune(load(dataset, device=device, **options), device)
        for name, methods in tuned.items():
            chosen = [f"{m}.{k}={v}" for m in methods for k, v in methods[m]["settings"].items()]
            print(f"{name}: {' '.join(chosen)}")
        if dataset in NAMES and not options:
            record(dataset, tuned, TUNED)
    except FclkitError as error:
        note(f"Error: {error}")
        sys.exit(1)


if __name__ == "__main__":
    main()
