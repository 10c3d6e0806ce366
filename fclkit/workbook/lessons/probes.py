"""The further runs of 08_fedae, each of which changes one thing at a time."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from IPython.display import display
from sklearn.linear_model import Ridge

import fclkit
from fclkit import plots, workbook
from fclkit.experiment.outcome import describe_budget
from fclkit.fedae.published import FEDAE_TABLE_NUMBERS, FEDAE_TABLES
from fclkit.workbook.lessons import experiments, figures
from fclkit.workbook.lessons.fedae import SPACES, Experiment
from fclkit.workbook.lessons.theory import one_hot
from fclkit.workbook.paper import authors, grid

BASELINES = {
    "FedAvg": ("fedavg-paper", {}),
    "FedAvg on raw pixels": ("fedavg-paper", {}),
    "FedProx": ("fedprox-paper", {}),
    "FedProx, μ = 10": ("fedprox-paper", {"mu": 10}),
    "GLFC": ("glfc-paper", {}),
    "GLFC without its memory": ("glfc-paper", {"memory": 0}),
    "GLFC without distillation": ("glfc-paper", {"distillation": 0}),
}


def ablations(own: Experiment, variants: dict[str, dict[str, Any]]) -> None:
    p, whole = own.p, own.results.get("fedae")
    if not (whole and (p.dataset == "digits" if p.ablations is None else p.ablations)):
        workbook.say(
            "Not run. They need `fedae` among the methods and, off digits, `ablations=True`."
        )
        return
    span = min(2, own.scenario.tasks) if own.run.budget == "quick" else own.scenario.tasks

    def measures(result: dict[str, Any]) -> dict[str, float]:
        found = {"global accuracy": result["global_accuracy"][span - 1]}
        for space, words in SPACES.items():
            found[f"Table 5, {words}"] = float(np.mean(result[space]["local_current"][:span]))
            found[f"Table 6, {words}"] = float(np.mean(result[space]["global_current"][:span]))
            found[f"Table 7, {words}"] = result[space]["local_first"][span - 1]
        return found

    ablated = {"FedAE": measures(whole)}
    for name, change in variants.items():
        settings = {"fedae": own.settings["fedae"] | change}
        run = fclkit.run(own.opening(span), "fedae", settings=settings, **experiments.how(p))
        ablated[name] = measures(run.results["fedae"])
    whole["ablations"] = {"tasks": span, "variants": ablated}
    display(pd.DataFrame(ablated).T.round(1))
    workbook.say(
        f"These are the figures after task {span} of {own.scenario.tasks}, with Tables 5 and 6 as "
        f"means up to there. They are from one seed ({describe_budget(whole['budget'])})."
    )


def _under_the_authors(own: Experiment) -> tuple[dict[str, Any], str, str]:
    """The results, whose they are, and their extractor."""
    if own.p.protocol == "authors":
        return own.results, f"this run on {workbook.text(own.data.title)}", own.data.backbone
    stored = authors.committed()
    return (
        stored["results"],
        "our stored run on CIFAR-100, with seed 42",
        stored["data"]["backbone"],
    )


def beside_the_paper(own: Experiment) -> None:
    results, origin, extractor = _under_the_authors(own)
    workbook.say(
        f"The cells are from {origin}, whose extractor is: **{workbook.text(extractor)}**. The "
        "authors' trains for 500 epochs at 32 px, and the paper's cells are means over three seeds."
    )
    if results is own.results and not (own.has_paper and own.scenario.tasks == 5):
        return
    cells = authors.beside_the_paper(results)
    display(cells.round(1))
    if "fedae" in results:
        means = cells.xs("FedAE", level=1)
        ours, cited = means["ours", "mean"], means["the paper's", "mean"]
        apart = ", ".join(f"{gap:+.1f}" for gap in ours - cited)
        workbook.say(
            f"FedAE's three means differ from the paper's by **{apart}** points. Fusion gains "
            f"**{ours.diff().iloc[1]:+.1f}** here, and {cited.diff().iloc[1]:+.1f} there."
        )


def with_the_codes_defaults() -> None:
    stored = authors.committed(**authors.CODE_DEFAULTS)
    cells = authors.beside_the_paper(stored["results"]).droplevel(1)
    display(cells.round(1))
    ours, cited = (cells[whose, "mean"].diff().iloc[1] for whose in ("ours", "the paper's"))
    workbook.say(
        f"In this stored run, fusion gains **{ours:+.1f}** points, and in the paper {cited:+.1f}. "
        f"It has one seed, and its extractor is: {workbook.text(stored['data']['backbone'])}."
    )


def ladder(own: Experiment) -> None:
    p, top = own.p, own.results.get("fedae")
    if p.protocol == "authors" and top and p.ladder:
        top["ladder"] = authors.ladder(p, own.load, top, **experiments.how(p))
    results, origin, _ = _under_the_authors(own)
    if not (steps := results.get("fedae", {}).get("ladder")):
        return
    rungs = pd.DataFrame(steps).set_index("step")
    measures = {"level (%)": rungs.local_current}
    measures["gain (points)"] = rungs.global_current - rungs.local_current
    with figures.panels(2, sharey=True) as axes:
        for ax, (title, values) in zip(axes, measures.items(), strict=True):
            bars = ax.barh(rungs.index, values, color=plots.colour("fedae"))
            ax.bar_label(bars, fmt="%.1f", padding=3)
            ax.set(xlabel=title, xmargin=0.2)
            ax.axvline(0, color="black", linewidth=0.8)
        axes[0].invert_yaxis()
    workbook.say(
        f"The steps are from {origin}, at a **reduced budget**. Each stops after task "
        f"{rungs.tasks.iloc[0]}, and is tested on {rungs.test_rows.min():,} to "
        f"{rungs.test_rows.max():,} rows, so a move of a point means little."
    )


def balanced_ridge(own: Experiment) -> None:
    data, afcl = own.data, own.results.get("afcl")
    penalty = afcl and afcl["settings"]["gamma"]
    if not (afcl and penalty) or penalty == "auto" or own.p.participation < 1:
        workbook.say("Not run. It needs `afcl` with a γ above 0, and every client in every round.")
        return
    by_client = zip(*own.scenario.train, strict=True)
    sent = np.concatenate([np.unique(np.concatenate(rows)) for rows in by_client])
    met, codes, sizes = np.unique(data.train_y[sent], return_inverse=True, return_counts=True)
    plain = data.standardised()  # which changes nothing but a table
    F, Y = plain.train_x[sent].astype(float), one_hot(data.train_y[sent], met)

    def accuracy(weights: np.ndarray | None) -> float:
        ridge = Ridge(penalty, fit_intercept=plain is not data).fit(F, Y, sample_weight=weights)
        scores = ridge.predict(plain.test_x).reshape(-1, len(met))
        return float(100 * np.mean(met[scores.argmax(axis=1)] == data.test_y))

    afcl["accuracy_if_balanced"] = balanced = accuracy(sizes.mean() / sizes[codes])
    workbook.say(
        f"The classes have {sizes.min():,} to {sizes.max():,} rows. AFCL's pooled accuracy is "
        f"{afcl['accuracy']:.2f}%, and that of ridge regression on those rows "
        f"{accuracy(None):.2f}%. "
        f"With the classes weighted alike it is **{balanced:.2f}%**."
    )


def baselines(own: Experiment) -> None:
    p = own.p
    comparable = own.has_paper and (p.dataset, p.evaluate, p.model) == ("cifar100", "test", None)
    ready = own.scenario.tasks > 1 and own.results.keys() >= set(grid.PAPER_FORMS)
    if not (comparable and ready and own.switches == authors.OURS):
        workbook.say(
            "Not run. It needs `dataset=cifar100`, our protocol, and the five `-paper` methods."
        )
        return
    opening, found = own.opening(2), {}
    how: dict[str, Any] = experiments.how(p) | {"epochs": 5}
    on_pixels = replace(opening, data=fclkit.load("cifar100", "pixels"))
    for probe, (name, change) in BASELINES.items():
        split = on_pixels if "pixels" in probe else opening
        run = fclkit.run(split, name, settings={name: change}, **how)
        found[f"the paper's {probe.split()[0].rstrip(',')}"] = own.sources(name)["paper"]
        found[probe] = run.results[name]["all_seen"]
    cells = {
        probe: {
            (f"Table {FEDAE_TABLE_NUMBERS[table]}", f"after task {task + 1}"): tables[table][task]
            for table in FEDAE_TABLES
            for task in range(2)
        }
        for probe, tables in found.items()
    }
    workbook.say(
        "The table has the accuracy among all classes seen, on one seed, at a **reduced budget**: "
        "two tasks, and 5 epochs a round. The paper's rows are cited."
    )
    display(pd.DataFrame(cells).T.round(1))
