"""`python -m fclkit.tuning`: the search that a run makes, alone and with more trials.

It prints its choices as `fclkit run` takes them, and writes nothing but `--out` and the cache.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

from fclkit import catalog, workbook
from fclkit._utils.files import atomic
from fclkit._utils.progress import note
from fclkit.baselines import forms
from fclkit.errors import FclkitError
from fclkit.experiment import search
from fclkit.experiment.running import set_up
from fclkit.method import trait
from fclkit.reporting import sweep
from fclkit.reporting.parameters import DEFAULTS
from fclkit.scenario import Scenario
from fclkit.workbook.lessons import bench, experiments
from fclkit.workbook.paper import authors

FORMAT = 1
NOTEBOOKS = ("afcl", "fedae", "bench")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m fclkit.tuning",
        description="Choose methods' settings on held-out training rows.",
        epilog="Each other option is the parameter of `fclkit run` that has its name.",
        argument_default=argparse.SUPPRESS,
    )
    parser.add_argument("dataset", help="a built-in name or a path")
    parser.add_argument("words", nargs="*", default=[], help="name=value, as for `fclkit run`")
    parser.add_argument("--methods", default=",".join(forms.TUNED), help="names or file.py:Class")
    parser.add_argument("--scenario", choices=(*NOTEBOOKS, "domain"), help="by default the first 3")
    parser.add_argument("--trials", type=int, default=30, help="the most for each method")
    parser.add_argument("--out", default=None, help="a JSON file for every trial")
    known = {name for notebook in NOTEBOOKS for name in DEFAULTS[notebook]}
    for name in sorted(known - {"dataset", "methods", "scenario", "settings", "trials"}):
        parser.add_argument(f"--{name}")
    options = vars(parser.parse_intermixed_args(arguments))
    out, trials = options.pop("out"), options.pop("trials")
    try:
        searches = [found for job in _jobs(options) for found in _searches(job, trials)]
        if out:
            with atomic(out) as scratch:
                text = json.dumps({"format": FORMAT, "searches": searches}, indent=1, default=str)
                scratch.write_text(text + "\n", encoding="utf-8")
    except FclkitError as error:
        note(f"Error: {error}")
        sys.exit(1)


def _jobs(options: dict[str, Any]) -> list[sweep.NotebookJob]:
    """The runs that the options describe: by default, in each notebook that takes them all."""
    texts = options | dict(word.partition("=")[::2] for word in options["words"])
    del texts["words"]
    texts["dataset"], texts["methods"] = (
        f'"{texts["dataset"]}"',
        f"[{texts['methods'].strip('[]')}]",
    )
    if texts.get("scenario") in NOTEBOOKS:
        notebooks = [texts.pop("scenario")]
    else:
        names = {name for name in texts if "." not in name}
        notebooks = [each for each in NOTEBOOKS if names <= DEFAULTS[each].keys()] or ["bench"]
    return sweep.from_shell([*notebooks, *(f"{name}={text}" for name, text in texts.items())])


def _searches(job: sweep.NotebookJob, trials: int) -> Iterator[dict[str, Any]]:
    p, notebook = SimpleNamespace(**job.parameters), job.notebook.name
    budget = (p.budget, p.rounds, p.epochs, p.gamma, p.participation, p.seed, p.device, trials)
    scenario, model = _scenario(notebook, p), getattr(p, "model", None)
    shared, prepared = set_up(scenario, p.methods, p.settings, model, *budget)
    # Another seed may draw these training rows as its test part, so a choice names its seed.
    shown = [] if scenario.data.is_named and not job.given.get("seed") else [f"seed={p.seed}"]
    for spec, trial in zip(p.methods, prepared, strict=True):
        key = catalog.settings_key(spec)
        chosen, record = search.tuned(trial, shared, trait(trial.method, "version") is not None)
        if record is None:
            raise FclkitError(
                f"{key} has nothing to tune. It needs two trials or more, rows to hold out, and a "
                'setting that you leave open, as with candidates = {"step": [0.01, 0.1, 1]}.'
            )
        note(" ".join(job.words))
        for each in record["trials"]:
            note(f"{each['score']:6.2f}  {' '.join(_words(key, each['settings']))}")
        settings = {name: chosen.settings[name] for name in trial.candidates}
        print(f"{notebook}:", *shown, *_words(key, settings), flush=True)
        yield {"run": job.words, "method": key, "settings": settings, **record}


def _scenario(notebook: str, p: SimpleNamespace) -> Scenario:
    if notebook == "bench":
        return bench.scenario(p)
    if notebook == "fedae":
        blocks = catalog.takes_blocks(p.methods)
        return authors.chosen(p).scenario(p, partial(workbook.load, p, blocks=blocks))
    split = (p.tasks, p.clients, p.alpha, p.disjoint, p.blurry, p.partition, p.seed)
    return Scenario.si_blurry(experiments.load(p), *split)


def _words(method: str, settings: dict[str, Any]) -> list[str]:
    return [f"{method}.{name}={value}" for name, value in settings.items()]


if __name__ == "__main__":
    main()
