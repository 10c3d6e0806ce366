"""`fclkit.run`: several methods on one scenario, under one budget."""

from dataclasses import asdict, replace
from typing import Any, Literal

import numpy as np

from fclkit import catalog
from fclkit._utils import devices
from fclkit._utils.checks import Count, Gamma, Participation, Seed, check
from fclkit.data.dataset import Dataset
from fclkit.data.screening import for_experiment
from fclkit.errors import FclkitError
from fclkit.experiment import identity
from fclkit.experiment.cache import train_once
from fclkit.experiment.loop import Log, train
from fclkit.experiment.outcome import Run
from fclkit.experiment.trial import Plan, Shared, Trial, prepare
from fclkit.method import trait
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
) -> Run:
    """Train and score each method on the scenario, apart from the others.

    Parameters
    ----------
    scenario : Scenario
        Who holds what, and how the models are tested.
    methods : str, class, object, or a list of them, default="afcl"
        Built-in names, "file.py:Class" names, and your own classes or objects: see `Method`.
    settings : dict, optional
        By method, as in {"fedprox": {"mu": 0.1}}. "epochs" overrides the budget's.
    model : {"resnet18", "resnet18-scratch"}, optional
        The network that the gradient baselines train on images, in place of features.
    budget : {"auto", "quick", "full"} or (rounds, epochs), default="auto"
        "auto" is quick on digits, and full elsewhere.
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
    if not isinstance(scenario, Scenario):
        raise FclkitError(
            f"run takes a Scenario first, not a {type(scenario).__name__}. Split the data, "
            "as in fclkit.Scenario.si_blurry(fclkit.load('digits'))."
        )
    specs = catalog.check_methods(methods)
    model = catalog.check_model(model, specs)
    settings = catalog.check_settings(settings, specs, model)
    budget_name, *usual = _budget(budget, scenario)
    plan = Plan(
        usual[0] if rounds is None else check("rounds", rounds, Count),
        usual[1] if epochs is None else check("epochs", epochs, Count),
        check("participation", participation, Participation),
        check("seed", scenario.seed if seed is None else seed, Seed),
        devices.resolve(device),
    )
    budget_name = budget_name if [plan.rounds, plan.epochs] == usual else "custom"
    data = scenario.data
    scenario = replace(scenario, data=for_experiment(data))
    gamma = check("gamma", gamma, Gamma)
    shared = Shared(scenario, plan, gamma, model, identity.source_of(data))
    trials = [prepare(spec, settings.get(catalog.settings_key(spec), {}), shared) for spec in specs]
    labels = [trial.label for trial in trials]  # tables have one row for each
    for trial in trials:
        if labels.count(trial.label) > 1 or (trial.name in catalog.METHODS and not trial.builtin):
            raise FclkitError(f"Two methods are called {trial.label}. Give yours another `name`.")

    outcome = Run(scenario, budget_name)
    for trial in trials:
        try:
            cached = cache and trait(trial.method, "version") is not None
            log, new = train_once(trial) if cached else (train(trial), True)
        except FclkitError as error:  # of several methods, say which one it was
            if trial.name in str(error):
                raise
            raise FclkitError(f"{trial.name}: {error}") from error
        result = _result(trial, shared, budget_name, log)
        outcome.add(trial.name, result, log, trial.method if new else None)
    return outcome


def named_budget(budget: Any, dataset: str) -> str:
    """Either "quick" or "full". "auto" is quick on digits, and full elsewhere."""
    name = check("budget", budget, Budget)
    return ("quick" if dataset == "digits" else "full") if name == "auto" else name


def _budget(budget: Any, scenario: Scenario) -> tuple[str, int, int]:
    if isinstance(budget, tuple | list) and len(budget) == 2:
        return "custom", check("rounds", budget[0], Count), check("epochs", budget[1], Count)
    name = named_budget(budget, scenario.data.name)
    return name, *scenario.evaluation.budgets[name]


def _result(trial: Trial, shared: Shared, budget_name: str, log: Log) -> dict[str, Any]:
    evaluation, plan = trial.scenario.evaluation, trial.plan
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
