"""`fclkit.run`: several methods on one scenario, under one budget."""

import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from fclkit import catalog, devices, loop, metrics, provenance, rules, trees
from fclkit.digests import digest
from fclkit.errors import FclkitError
from fclkit.files import cache_root, locked
from fclkit.loop import Plan, Training, trait
from fclkit.outcome import Run
from fclkit.progress import note
from fclkit.scenario import Scenario

# (rounds a task, epochs a round). FedAE's full budget is its A.2's; the others are ours.
BUDGETS = {
    "afcl": {"quick": (3, 2), "full": (5, 2)},
    "fedae": {"quick": (2, 10), "full": (5, 50)},
}
LONG_RUN = 1_000_000  # rows × epochs, above which a run is worth an estimate


@dataclass(frozen=True)
class Job:
    name: str
    method: Any
    builtin: rules.Builtin | None
    settings: dict[str, Any]
    sources: dict[str, str]
    plan: Plan
    scenario: Scenario  # on the data that the method takes

    @property
    def label(self) -> str:
        return self.builtin.label if self.builtin else self.name


def run(
    scenario: Scenario,
    methods: Any = "afcl",
    *,
    settings: dict[str, dict[str, Any]] | None = None,
    budget: str | tuple[int, int] = "auto",
    gamma: float = 1.0,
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
    budget : "quick", "full", (rounds, epochs), or "auto": quick on digits and full elsewhere.
    gamma : the ridge penalty of the closed-form methods.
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
    settings = catalog.check_settings(settings, specs)
    budget_name, rounds, epochs = _budget(budget, scenario)
    plan = Plan(
        rounds,
        epochs,
        rules.PARTICIPATION.check("participation", participation),
        rules.SEED.check("seed", scenario.seed if seed is None else seed),
        devices.resolve(device),
    )
    rules.check_size(scenario.data.train_x.shape[1], len(scenario.data.classes))
    gamma = rules.GAMMA.check("gamma", gamma)
    jobs = [_job(spec, scenario, plan, settings, gamma) for spec in specs]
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


def _job(spec: Any, scenario: Scenario, plan: Plan, settings: dict, gamma: float) -> Job:
    key = catalog.settings_key(spec)
    builtin = catalog.BUILTINS[spec] if catalog.is_builtin(spec) else None
    given = dict(settings.get(key, {}))
    plan = replace(plan, epochs=given.pop(catalog.EPOCHS, plan.epochs))
    values, sources = {}, {}
    if builtin:
        tuned = catalog.tuned_settings(scenario.data.name, scenario.kind, key)
        for name, setting in builtin.settings.items():
            values[name] = tuned.get(name, setting.default)
            sources[name] = "tuned" if name in tuned else setting.source
        if "gamma" in values:
            given.setdefault("gamma", gamma)
    sources |= {
        name: "yours" for name in given if name not in values or values[name] != given[name]
    }
    values |= given
    method = catalog.build_method(spec, values)
    name = key if builtin else str(trait(method, "name") or key)
    if trait(method, "takes") == "blocks":
        scenario = replace(scenario, data=scenario.data.on_blocks())
    return Job(name, method, builtin, values, sources, plan, scenario)


def _cache_path(job: Job) -> Path:
    assert job.builtin
    key = [
        loop.VERSION,
        torch.__version__,
        provenance.code_digest(job.builtin.path),
        job.scenario.data.fingerprint,
        job.scenario.fingerprint,
        job.settings,
        vars(job.plan) | {"device": job.plan.device.type},
    ]
    return cache_root() / "results" / f"{job.name}-{digest(key)[:32]}.safetensors"


def _train(job: Job, checkpoint: Path | None = None) -> dict[str, Any]:
    training = Training(job.scenario, job.plan, job.name, job.method)
    environment = provenance.environment(training.setup.device, job.scenario.data.fingerprint)
    environment["code"] = job.builtin and provenance.code_digest(job.builtin.path)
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
    """Time two short rounds of a copy of each long job, and say what the whole will take."""
    seconds = {}
    for job in jobs:
        rows = sum(step.size for step in loop.schedule(job.scenario, job.plan, job.method))
        if trait(job.method, "one_shot") or rows * job.plan.epochs < LONG_RUN:
            continue
        try:
            twin = copy.deepcopy(job.method)
        except (TypeError, RuntimeError):  # a user's object that holds a file, say
            continue
        short = replace(job.plan, epochs=max(1, job.plan.epochs // 15))
        probe = Training(job.scenario, short, job.name, twin)
        with probe.started():
            for step in [step for step in probe.steps if step.rows][:2]:
                probe.log["runtime_s"] = 0.0  # the first round warms up, and has no teachers
                probe.take(step)
        scale = rows * job.plan.epochs / (step.size * short.epochs)
        seconds[job.name] = probe.log["runtime_s"] * scale
    if seconds:
        each = ", ".join(f"{name} {tqdm.format_interval(s)}" for name, s in seconds.items())
        minutes = max(1, sum(seconds.values()) / 60)
        note(f"Estimated training time: about {minutes:,.0f} min ({each}).")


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
