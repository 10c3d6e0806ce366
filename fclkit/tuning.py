"""Chooses the settings that no paper fixes, without the test set.

`python -m fclkit.tuning DATASET` prints the choices. For a built-in dataset, read in the usual
way, it also records them in tuned.json, where `fclkit.run` finds them.
"""

import argparse
import json
import re
import sys
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from fclkit import catalog
from fclkit._utils.files import atomic
from fclkit._utils.progress import note
from fclkit.baselines import forms
from fclkit.data.loading import load
from fclkit.data.names import NAMES
from fclkit.data.options import Options
from fclkit.errors import FclkitError
from fclkit.experiment.running import run
from fclkit.scenario import Scenario
from fclkit.scenario.incremental import usual_tasks

FORMAT = 1
TUNED = Path(__file__).with_name("tuned.json")
SCENARIOS: dict[str, Callable[..., Scenario]] = {
    "afcl": Scenario.si_blurry,
    "fedae": Scenario.private_classes,
    "bench": lambda data: Scenario.class_incremental(data, usual_tasks(data), class_order=1993),
}


def tune(scenario: Scenario, method: Any, **how: Any) -> dict[str, Any]:
    """The best settings, and every trial. `scenario` splits held-out rows; `how` is for `run`.

    One setting moves at a time, until none gains. A number walks through its candidates, up and
    then down, until it does worse, or until they end.
    """
    free, called = catalog.candidates(method), catalog.settings_key(method)
    if not free:
        raise FclkitError(
            f"{called} has nothing to tune. Give a class of your own an attribute such as "
            'candidates = {"step": [0.01, 0.1, 1]}.'
        )
    trials: dict[str, dict[str, Any]] = {}
    budget: dict[str, Any] = {}

    def accuracy(settings: dict[str, Any]) -> float:
        if (words := _words(called, settings)) not in trials:
            try:
                done = run(scenario, [method], settings={called: settings}, cache=True, **how)
                (result,) = done.results.values()
                budget.update(rounds=result["budget"]["rounds"], epochs=result["budget"]["epochs"])
            except FclkitError as error:  # such as training that diverges
                if not trials:
                    raise
                note(str(error))
                result = {"accuracy": 0.0}
            trials[words] = {"settings": settings, "accuracy": round(result["accuracy"], 2)}
            note(f"{result['accuracy']:6.2f}  {words}")
        return trials[words]["accuracy"]

    best, before = {name: default for name, (default, _) in free.items()}, None
    # Else a harmful term can survive, because the other settings have bent around it.
    switched_off = [best | {name: 0 * v} for name, (v, values) in free.items() if v and 0 in values]
    while best != before:
        before = best
        for name, (_, values) in free.items():
            tried = [best]
            accuracy(best)
            for way in _ways(best[name], values):
                for value in way:
                    tried.append(best | {name: value})
                    if accuracy(tried[-1]) < max(map(accuracy, tried)):
                        break
            best = max(tried, key=accuracy)
        best = max([best, *switched_off], key=accuracy)
    return {"settings": best, "budget": budget, "trials": list(trials.values())}


def _ways(value: Any, values: Sequence[Any]) -> list[Sequence[Any]]:
    """From a number, up and down through the candidates. Anything else has a way to each."""
    if not all(isinstance(each, int | float) for each in (value, *values)):
        return [[each] for each in values]
    rising = sorted(values)
    return [[v for v in rising if v > value], [v for v in reversed(rising) if v < value]]


def _words(method: str, settings: dict[str, Any]) -> str:
    return " ".join(f"{method}.{name}={value}" for name, value in settings.items())


def record(dataset: str, scenario: str, method: str, entry: dict[str, Any]) -> None:
    """Replace one entry of tuned.json, and keep the others."""
    stored = json.loads(TUNED.read_text(encoding="utf-8"))
    if stored["format"] != FORMAT:
        raise FclkitError(f"{TUNED} has format {stored['format']}, not {FORMAT}. Upgrade fclkit.")
    stored["tuned"].setdefault(dataset, {}).setdefault(scenario, {})[method] = entry
    # A trial to a line.
    text = re.sub(r"\n {6,}(?![ {])|\n {5}(?=})", " ", json.dumps(stored, indent=1))
    with atomic(TUNED) as scratch:
        scratch.write_text(text + "\n", encoding="utf-8")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m fclkit.tuning",
        description="Tune methods on held-out training rows.",
        epilog="Each other option is the keyword of fclkit.load that has its name.",
        argument_default=argparse.SUPPRESS,
    )
    parser.add_argument("dataset", help="a built-in name or a path")
    parser.add_argument("--methods", help="names or file.py:Class; by default the baselines")
    parser.add_argument("--scenario", choices=SCENARIOS, help="by default each in turn")
    parser.add_argument("--epochs", type=int, help="in a round, in place of the full budget's")
    for name in Options.model_fields:
        parser.add_argument(f"--{name}")
    options = vars(parser.parse_args(arguments))
    dataset, device = options.pop("dataset"), options.pop("device", "auto")
    scenarios = [options.pop("scenario")] if "scenario" in options else list(SCENARIOS)
    how = {"device": device, "epochs": options.pop("epochs", None)}
    try:
        methods = catalog.check_methods(options.pop("methods", list(forms.TUNED)))
        held_out = load(dataset, device=device, **options).validation()
        for name, method in product(scenarios, methods):
            entry = tune(SCENARIOS[name](held_out), method, **how)
            print(f"{name}: {_words(catalog.settings_key(method), entry['settings'])}", flush=True)
            if dataset in NAMES and not options and catalog.is_builtin(method):
                record(dataset, name, method, entry)
    except FclkitError as error:
        note(f"Error: {error}")
        sys.exit(1)


if __name__ == "__main__":
    main()
