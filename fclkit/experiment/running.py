"""`fclkit.run`: several methods on one scenario, under one budget."""

from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from fclkit import catalog, metrics
from fclkit._utils import devices, rules, trees
from fclkit._utils.digests import digest
from fclkit._utils.files import cache_root, locked
from fclkit._utils.progress import note
from fclkit.data import images
from fclkit.data.dataset import Dataset
from fclkit.errors import FclkitError
from fclkit.experiment import estimates, introspection, loop, provenance
from fclkit.experiment.loop import Plan, Training, trait
from fclkit.experiment.outcome import Run
from fclkit.scenario import Scenario

# (rounds a task, epochs a round). FedAE's full budget is its A.2's; the others are ours.
BUDGETS = {
    "afcl": {"quick": (3, 2), "full": (5, 2)},
    "fedae": {"quick": (2, 10), "full": (5, 50)},
}


@dataclass(frozen=True)
class Job:
    name: str
    method: Any
    builtin: rules.Builtin | None
    settings: dict[str, Any]
    sources: dict[str, str]
    plan: Plan
    scenario: Scenario  # on the data that the method takes
    file: str | None  # the name of the user's file that holds it

    @property
    def label(self) -> str:
        return self.builtin.label if self.builtin else self.name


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
    methods : built-in names, "file.py:Class" names, and your own classes or objects.
    settings : by method, as in {"fedprox": {"mu": 0.1}}. "epochs" overrides the budget's.
    model : "resnet18" or "resnet18-scratch", for the gradient baselines to train on images.
    budget : "quick", "full", (rounds, epochs), or "auto": quick on digits and full elsewhere.
    rounds, epochs : in place of the budget's rounds a task, or epochs a round.
    gamma : the ridge penalty of the closed-form methods, or "auto".
    participation : the share of clients that is drawn in each round.
    seed : for training and for those draws; by default the scenario's.
    cache : reuse stored results of built-in methods, and resume their interrupted runs.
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
        usual[0] if rounds is None else rules.COUNT.check("rounds", rounds),
        usual[1] if epochs is None else rules.COUNT.check("epochs", epochs),
        rules.PARTICIPATION.check("participation", participation),
        rules.SEED.check("seed", scenario.seed if seed is None else seed),
        devices.resolve(device),
    )
    budget_name = budget_name if [plan.rounds, plan.epochs] == usual else "custom"
    rules.check_size(scenario.data.train_x.shape[1], len(scenario.data.classes))
    gamma = rules.GAMMA.check("gamma", gamma)
    jobs = [_job(spec, scenario, plan, settings, gamma, model) for spec in specs]
    labels = [job.label for job in jobs]  # tables have one row for each
    for job in jobs:
        if labels.count(job.label) > 1 or (job.name in catalog.BUILTINS and not job.builtin):
            raise FclkitError(f"Two methods are called {job.label}. Give yours another `name`.")

    paths = {job.name: _cache_path(job) for job in jobs if cache and job.builtin}
    _estimate([j for j in jobs if j.name not in paths or not paths[j.name].exists()])
    outcome = Run(scenario, budget_name)
    for job in jobs:
        if job.name in paths:
            log, trained = _train_once(job, paths[job.name])
        else:
            log, trained = _train(job), True
        result = _result(job, budget_name, log)
        outcome.add(job.name, result, log, job.method if trained else None)
    return outcome


def _budget(budget: Any, scenario: Scenario) -> tuple[str, int, int]:
    if isinstance(budget, tuple | list) and len(budget) == 2:
        return (
            "custom",
            rules.COUNT.check("rounds", budget[0]),
            rules.COUNT.check("epochs", budget[1]),
        )
    name = rules.BUDGET.check("budget", budget)
    if name == "auto":
        name = "quick" if scenario.data.name == "digits" else "full"
    return name, *BUDGETS[scenario.kind][name]


def _job(
    spec: Any, scenario: Scenario, plan: Plan, settings: dict, gamma: Any, model: str | None
) -> Job:
    key = catalog.settings_key(spec)
    builtin = catalog.builtins(model)[spec] if catalog.is_builtin(spec) else None
    given = dict(settings.get(key, {}))
    plan = replace(plan, epochs=given.pop(catalog.EPOCHS, plan.epochs))
    values, sources = {}, {}
    if builtin:
        on_features = not catalog.on_images([spec], model)  # which is what was tuned
        tuned = (
            catalog.tuned_settings(scenario.data.name, scenario.kind, key) if on_features else {}
        )
        for name, setting in builtin.settings.items():
            values[name] = tuned.get(name, setting.default)
            sources[name] = "tuned" if name in tuned else setting.source
        if "gamma" in values:
            given.setdefault("gamma", gamma)
    sources |= {
        name: "yours" for name in given if name not in values or values[name] != given[name]
    }
    values |= given
    if builtin:  # an option that is off is not worth a line
        values = {name: value for name, value in values.items() if value is not None}
        sources = {name: sources[name] for name in values}
    method = catalog.build_method(spec, values, model)
    if not builtin:
        values = introspection.arguments(method) | values
        if catalog.EPOCHS in values and catalog.EPOCHS in settings.get(key, {}):
            raise FclkitError(
                f"{key}.epochs sets the budget's epochs, but {key} has an argument of that name "
                "too. Rename the argument, or read setup.epochs in its place."
            )
        sources = dict.fromkeys(values, "yours")
    name = key if builtin else str(trait(method, "name") or key)
    if trait(method, "takes") == "blocks":
        scenario = replace(scenario, data=scenario.data.on_blocks())
    elif trait(method, "takes") == "images":
        _check_images(name, scenario.data)
    file = Path(spec.rpartition(":")[0]).name if isinstance(spec, str) and not builtin else None
    return Job(name, method, builtin, values, sources, plan, scenario, file)


def _check_images(name: str, data: Dataset) -> None:
    if data.train_images is None or data.test_images is None:
        raise catalog.lacks_images(name, data.name)
    if (len(data.train_images), len(data.test_images)) != (len(data.train_y), len(data.test_y)):
        raise FclkitError(
            f"{name} takes images, but {data.name} does not have one for each row. If you change "
            "its rows, change train_images and test_images alike."
        )


def _cache_path(job: Job) -> Path:
    assert job.builtin
    key = [
        loop.VERSION,
        torch.__version__,
        provenance.code_digest(job.builtin.path),
        job.scenario.data.fingerprint,
        job.scenario.fingerprint,
        job.label,
        job.settings,
        vars(job.plan) | {"device": job.plan.device.type},
    ]
    if trait(job.method, "takes") == "images":
        data = job.scenario.data
        key += [images.digest(item).hex() for item in (*data.train_images, *data.test_images)]  # type: ignore[misc]
    return cache_root() / "results" / f"{job.name}-{digest(key)[:32]}.safetensors"


def _train(job: Job, checkpoint: Path | None = None) -> dict[str, Any]:
    training = Training(job.scenario, job.plan, job.name, job.method)
    environment = provenance.environment(training.setup.device, job.scenario.data.fingerprint)
    if job.builtin:
        environment["code"] = provenance.code_digest(job.builtin.path)
    else:
        environment |= {"code": introspection.code_digest(job.method), "file": job.file}
        import_module("torch._dynamo")  # or its first torch.optim call takes seconds, on the clock
    try:
        log = training.run(checkpoint)
    except FclkitError as error:  # of several methods, say which one it was
        if job.name in str(error):
            raise
        raise FclkitError(f"{job.name}: {error}") from error
    weights = getattr(job.method, "coef_", None) if job.builtin else None
    weights = None if weights is None else torch.from_numpy(weights)
    return log | {"environment": environment, "weights": weights}


def _train_once(job: Job, path: Path) -> tuple[dict[str, Any], bool]:
    """The cached log, or a new one, and whether it is new. A twin run waits here."""
    checkpoint = path.with_suffix(".checkpoint")
    with locked(path), locked(checkpoint):
        log = trees.load(path)
        trained = log is None
        if trained:
            log = _train(job, None if trait(job.method, "one_shot") else checkpoint)
            trees.save(path, log)
        checkpoint.unlink(missing_ok=True)
    return log, trained


def _estimate(jobs: list[Job]) -> None:
    """Say what the long jobs will take."""
    found = {
        job.name: estimates.seconds(job.scenario, job.plan, job.name, job.method) for job in jobs
    }
    seconds = {name: value for name, value in found.items() if value is not None}
    if seconds:
        each = ", ".join(f"{name} {tqdm.format_interval(s)}" for name, s in seconds.items())
        minutes = max(1, sum(seconds.values()) / 60)
        days = minutes / 60 / 24
        whole = f"{minutes:,.0f} min" if days < 1 else f"{days:,.1f} days"
        note(f"Estimated training time: about {whole} ({each}).")
        if days >= 1:
            note("For less, take a slice (classes=10 per_class=50), budget=quick or a GPU.")


def _result(job: Job, budget_name: str, log: dict[str, Any]) -> dict[str, Any]:
    kind = job.scenario.kind
    summarise = metrics.afcl_metrics if kind == "afcl" else metrics.fedae_metrics
    epochs = None if trait(job.method, "one_shot") else job.plan.epochs
    if epochs and (job.plan.rounds, epochs) != BUDGETS[kind].get(budget_name):
        budget_name = "custom"
    return {
        "label": job.label,
        "accuracy": log["by_task"][-1]["pooled"],
        **summarise(log["by_task"]),
        "runtime_s": log["runtime_s"],
        "cumulative_runtime_s": [task["runtime_s"] for task in log["by_task"]],
        "bytes_sent": log["bytes_sent"],
        "bytes_stored": log["bytes_stored"],
        "sends": trait(job.method, "sends"),
        "keeps": trait(job.method, "keeps"),
        "budget": {"name": budget_name, "rounds": job.plan.rounds, "epochs": epochs},
        "settings": job.settings,
        "setting_sources": job.sources,
        "environment": log["environment"],
    }
