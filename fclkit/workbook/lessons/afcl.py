"""The tables and checks of 07_afcl."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

import fclkit
from fclkit import workbook
from fclkit.experiment.outcome import Run
from fclkit.scenario import Scenario
from fclkit.workbook.lessons.theory import EPSILON, distance, one_hot
from fclkit.workbook.paper.grid import ALPHAS

SOLVERS = ("afcl", "afcl-recursive", "joint")


def sources(p: SimpleNamespace, scenario: Scenario) -> pd.DataFrame:
    """Each choice of the set-up, and whether it is the paper's."""

    def paper(stated: bool, values: object) -> str:
        return "the paper's" if stated else f"ours; the paper has {values}"

    data = scenario.data
    alphas, resnet18 = ALPHAS.get(data.name, (0.1, 0.2)), data.backbone.startswith("resnet18")
    rows = {
        "dataset": (
            data.title,
            paper(data.title in ALPHAS, "CIFAR-100, Tiny-ImageNet, ImageNet-R"),
        ),
        "backbone": (
            data.backbone,
            paper(resnet18, "ResNet-18") + resnet18 * " network; our checkpoint",
        ),
        "tasks": (scenario.tasks, paper(scenario.tasks in (5, 10), "5 and 10")),
        "clients": (scenario.clients, paper(scenario.clients == 5, 5)),
        "disjoint classes": (p.disjoint, paper(p.disjoint == 0.5, 0.5)),
        "blurry samples": (p.blurry, paper(p.blurry == 0.1, 0.1)),
        "partition": (p.partition, paper(p.partition == "dirichlet", "equal-size Dirichlet")),
        "α": (p.alpha, paper(p.alpha in alphas, f"{alphas[0]} and {alphas[1]}")),
        "γ": (p.gamma, "inferred to be the paper's" if p.gamma == 1 else "ours"),
        "participation": (p.participation, "inferred" if p.participation == 1 else "ours"),
        "a task's test set": (f"{p.evaluate} rows of its home classes", "ours"),
        "baselines and their budget": (p.model or "a small network on the same features", "ours"),
    }
    return pd.DataFrame.from_dict(rows, orient="index", columns=["value", "source"]).astype(str)


def joint(p: SimpleNamespace, run: Run) -> Run:
    """The yardstick: a run that has the method `joint`."""
    if "joint" in run.results:
        return run
    return fclkit.run(run.scenario, "joint", gamma=p.gamma, device=p.device, cache=True)


def check_weights(p: SimpleNamespace, run: Run) -> None:
    """Set each ridge solver beside scikit-learn's, and add `weight_error` to its result."""
    data = run.scenario.data
    for name in filter(run.results.__contains__, SOLVERS):
        settings, ours, epsilon = run.results[name]["settings"], run.weights[name], EPSILON
        standardise, penalty = settings.get("standardise", False), settings["gamma"]
        F = (data.standardised() if standardise else data).train_x.astype(float)
        if penalty == "auto":
            penalty = fclkit.AFCL("auto", standardise=standardise).fit(F, data.train_y).gamma_
        if standardise:  # from the columns' own units to those of F
            ours = np.linalg.lstsq(F, (data.train_x - data.train_x.mean(axis=0)) @ ours.T)[0].T
        ridge = Ridge(alpha=penalty, fit_intercept=standardise)
        error = distance(ours, ridge.fit(F, one_hot(data.train_y, data.classes)).coef_)
        run.results[name]["weight_error"] = error

        if data.columns:  # centring a column cancels its leading digits
            spread = data.train_x.std(axis=0)
            epsilon *= 1 + np.square(data.train_x.mean(0) / np.where(spread, spread, np.inf)).max()
        least, *_, most = np.linalg.eigvalsh(F.T @ F).clip(min=0)[[0, -1]]
        if name == "afcl-recursive":  # it inverts each client's own matrix
            bound = max(1e-7, epsilon * (most / penalty + 1) ** 2) if penalty else np.inf
        else:
            bound = max(1e-9, 100 * epsilon * (most + penalty) / (least + penalty))
        if p.participation < 1:
            workbook.say(f"`{name}` may not have heard every client. Its distance is {error:.0e}.")
        elif settings.get("grid") is not None:
            workbook.say(f"`{name}` rounds the features to a grid. Its distance is {error:.0e}.")
        elif bound < 1:
            workbook.check(f"{name}, distance to scikit-learn's weights", error, below=bound)
        else:
            workbook.say(
                f"At this γ, rounding alone may ruin `{name}`. Its distance is {error:.0e}."
            )


def distances(run: Run, pooled: Run) -> pd.DataFrame:
    """How far each method is from joint training."""
    rows = {
        result["label"]: {
            "relative distance of the weights": (
                f"{result['weight_error']:.0e}" if "weight_error" in result else "–"
            ),
            "predictions that differ": (run.predictions[name] != pooled.predictions["joint"]).sum(),
        }
        for name, result in run.results.items()
    }
    data = run.scenario.data
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(data.slice and data.title)
