"""`fclkit.run`: several methods on one scenario, under one budget."""

import functools
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any, Literal

import numpy as np

from fclkit import catalog
from fclkit._utils import devices
from fclkit._utils.checks import Count, Gamma, Participation, Seed, Whole, check
from fclkit.data.dataset import Dataset
from fclkit.data.loading import load
from fclkit.data.screening import for_experiment
from fclkit.errors import FclkitError
from fclkit.experiment import identity, search
from fclkit.experiment.cache import train_once
from fclkit.experiment.loop import Hooks, Log, train
from fclkit.experiment.outcome import Run
from fclkit.experiment.preparing import prepare
from fclkit.experiment.trial import Plan, Shared, Trial
from fclkit.method import Round, trait
from fclkit.metrics import History
from fclkit.scenario import Scenario

Budget = Literal["auto", "quick", "full"]


def run(
    scenario: Scenario,
    methods: Any = "afcl",
    *,
    settings: dict[str, dict[str, Any]] | None = None,
    model: str | None = None,
    budget: str | tuple[int, int] = "auto",
    rounds: int | None = None,
    epochs: int | None = None,
    gamma: float | str = 1.0,
    participation: float = 1.0,
    seed: int | None = None,
    device: str = "auto",
    cache: bool = False,
    trials: int | None = None,
    on_upload: Callable[[Any, int, Round], Any] | None = None,
    on_round: Callable[[dict[str, Any]], Any] | None = None,
) -> Run:
    """Train and score each method on the scenario, apart from the others.

    Parameters
    ----------
    scenario : Scenario
        Who holds what, and how the models are tested.
    methods : str, class, object, or a list of them, default="afcl"
        Built-in names, "file.py:Class" names, and your own classes or objects: see `Method`.
    settings : dict, optional
        By method, as in {"fedprox": {"mu": 0.1}}. "epochs" overrides the budget's. A setting
        with candidates that you leave out is chosen on held-out training rows.
    model : {"resnet18", "resnet18-scratch"}, optional
        The network that the gradient baselines train on images, in place of features.
    budget : {"auto", "quick", "full"} or (rounds, epochs), default="auto"
        "auto" is quick on the pixels of the built-in digits, and full elsewhere.
    rounds, epochs : int, optional
        In place of the budget's rounds a task, or its epochs a round.
    gamma : float or "auto", default=1.0
        The ridge penalty of the closed-form methods.
    participation : float, default=1.0
        The share of clients that is drawn in each round.
    seed : int, optional
        For training and for those draws. By default the scenario's.
    device : {"auto", "cpu", "cuda", "cuda:N", "mps"}, default="auto"
        "auto" is the first CUDA card if there is one.
    cache : bool, default=False
        Whether to reuse stored results of the methods that have a `version`, as all built-in
        ones do, and to resume their interrupted runs.
    trials : int, optional
        The most settings that a method may try, each at the cost of about one run. By default
        five, and none for a method that trains on images. With 0, the defaults stand.
    on_upload : function, optional
        `on_upload(upload, client, round)` gets a copy of each upload on its way to the server, and
        returns what arrives in its place, or None for that copy. Such a run is never cached.
    on_round : function, optional
        After each round it gets a dict: `method`, `task`, `round`, `step`, `accuracy` on all test
        rows, `seen_accuracy` on those of the classes so far, and the totals `bytes_sent`,
        `bytes_received` and `runtime_s`. A cached run replays them.

    Returns
    -------
    Run
        Results, predictions and models by method. It shows itself as a table.

    Examples
    --------
    >>> import fclkit
    >>> scenario = fclkit.Scenario.si_blurry(fclkit.load("digits"))
    >>> run = fclkit.run(scenario, ["afcl", "joint"])
    >>> run.results["afcl"]["accuracy"] == run.results["joint"]["accuracy"]
    True
    """
    hooks = Hooks(on_upload, on_round)
    hooks.check()
    how = (budget, rounds, epochs, gamma, participation, seed, device, trials, on_upload)
    shared, prepared = set_up(scenario, methods, settings, model, *how)
    outcome = Run(shared.scenario, shared.budget)
    for trial in prepared:
        cached = cache and trait(trial.method, "version") is not None
        try:
            start = time.perf_counter()
            trial, record = search.tuned(trial, shared, cached)
            if record:
                outcome.search_s[trial.name] = time.perf_counter() - start
            if cached and not on_upload:
                log, new = train_once(trial, hooks)
            else:
                log, new = train(trial, hooks), True
        except FclkitError as error:  # of several methods, say which one it was
            if trial.name in str(error):
                raise
            raise FclkitError(f"{trial.name}: {error}") from error
        result = _result(trial, shared, log) | ({"search": record} if record else {})
        outcome.add(trial.name, result, log, trial.method if new else None)
    return outcome


def set_up(
    scenario: Scenario,
    methods: Any,
    settings: Any,
    model: str | None,
    budget: Any,
    rounds: int | None,
    epochs: int | None,
    gamma: float | str,
    participation: float,
    seed: int | None,
    device: str,
    trials: int | None,
    on_upload: Callable[..., Any] | None = None,
) -> tuple[Shared, list[Trial]]:
    """Check the arguments of `run` and build every method, so that none trains in vain."""
    if not isinstance(scenario, Scenario):
        raise FclkitError(
            f"run takes a Scenario first, not a {type(scenario).__name__}. Split the data, "
            "as in fclkit.Scenario.si_blurry(fclkit.load('digits'))."
        )
    specs = catalog.check_methods(methods)
    model = catalog.check_model(model, specs)
    settings = catalog.check_settings(settings, specs, model)
    data = scenario.data
    scenario = replace(scenario, data=for_experiment(data))
    budget_name, *usual = _budget(budget, scenario)
    plan = Plan(
        usual[0] if rounds is None else check("rounds", rounds, Count),
        usual[1] if epochs is None else check("epochs", epochs, Count),
        check("participation", participation, Participation),
        check("seed", scenario.seed if seed is None else seed, Seed),
        devices.resolve(device),
    )
    budget_name = budget_name if [plan.rounds, plan.epochs] == usual else "custom"
    gamma, trials = check("gamma", gamma, Gamma), check("trials", trials, Whole | None)
    shared = Shared(scenario, plan, budget_name, gamma, model, trials, on_upload, data.source)
    made = [prepare(spec, settings.get(catalog.settings_key(spec), {}), shared) for spec in specs]
    labels = [trial.label for trial in made]  # tables have one row for each
    for trial in made:
        if labels.count(trial.label) > 1 or (trial.name in catalog.METHODS and not trial.builtin):
            raise FclkitError(f"Two methods are called {trial.label}. Give yours another `name`.")
    return shared, made


def named_budget(budget: Any, dataset: str) -> str:
    """Either "quick" or "full". "auto" is quick on digits, and full elsewhere."""
    name = check("budget", budget, Budget)
    return ("quick" if dataset == "digits" else "full") if name == "auto" else name


def _budget(budget: Any, scenario: Scenario) -> tuple[str, int, int]:
    if isinstance(budget, tuple | list) and len(budget) == 2:
        return "custom", check("rounds", budget[0], Count), check("epochs", budget[1], Count)
    name = named_budget(budget, "digits" if _holds_digits(scenario.data) else "")
    return name, *scenario.evaluation.budgets[name]


def _holds_digits(data: Dataset) -> bool:
    """Whether its rows are the built-in digits' pixels, under whatever name."""
    if data.train_x.shape[1] != 64 or data.columns is not None:
        return False
    return all(row.tobytes() in _digits_rows() for row in data.train_x[:50].astype(np.float32))


@functools.cache
def _digits_rows() -> set[bytes]:
    digits = load("digits")
    return {row.tobytes() for row in np.vstack([digits.train_x, digits.test_x], dtype=np.float32)}


def _result(trial: Trial, shared: Shared, log: Log) -> dict[str, Any]:
    evaluation, plan, budget_name = trial.scenario.evaluation, trial.plan, shared.budget
    epochs = None if trait(trial.method, "one_shot") else plan.epochs
    if epochs and (plan.rounds, epochs) != evaluation.budgets.get(budget_name):
        budget_name = "custom"
    classes = len(trial.scenario.data.classes)
    history = History(log.tasks, trial.labels["test"], log.predictions.numpy(), classes)
    return {
        "label": trial.label,
        "evaluation": evaluation.name,
        **evaluation.measure(history),
        "runtime_s": log.runtime_s,
        "cumulative_runtime_s": [task["runtime_s"] for task in log.tasks],
        "bytes_sent": log.bytes_sent,
        "bytes_received": log.bytes_received,
        "bytes_stored": log.bytes_stored,
        "sends": trait(trial.method, "sends"),
        "keeps": trait(trial.method, "keeps"),
        "budget": {"name": budget_name, "rounds": plan.rounds, "epochs": epochs},
        "settings": trial.settings,
        "setting_sources": trial.sources,
        "environment": log.environment | trial.origin | {"data": shared.fingerprint},
        "identity": asdict(trial.identity),
        **identity.rows_right(history.labels, history.predicted, classes),
        "test_set": shared.test_set,
        "never_predicted": _never_predicted(trial.scenario.data, history),
    }


def _never_predicted(data: Dataset, history: History) -> list[str]:
    """The classes that have test rows, and that the final model gives to no row."""
    labels = data.classes[np.setdiff1d(history.labels, history.predicted)].tolist()
    return [data.class_names[each] if data.class_names else str(each) for each in labels]
