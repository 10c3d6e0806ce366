"""From an experiment's parameters to its data and its run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

import fclkit
from fclkit import catalog, workbook
from fclkit._utils.digests import digest
from fclkit._utils.wording import listing
from fclkit.closed_form.blocks import fewer_features
from fclkit.closed_form.recipe import ROWS_AT_ONCE
from fclkit.data.dataset import Dataset
from fclkit.errors import FclkitError
from fclkit.experiment.outcome import Run
from fclkit.fedae.published import FEDAE_TABLES
from fclkit.metrics.balance import is_uneven
from fclkit.plots import Results
from fclkit.reporting.parameters import DEFAULTS
from fclkit.scenario import Scenario


def load(p: SimpleNamespace) -> Dataset:
    on_blocks = getattr(p, "on_blocks", False)
    data = workbook.load(p, blocks=p.blocks or on_blocks or catalog.takes_blocks(p.methods))
    data = with_compact_features(data) if on_blocks else data
    return data.validation() if p.evaluate == "validation" else data


def with_compact_features(data: Dataset) -> Dataset:
    """Every method gets the features that `afcl-compact` makes of the inner blocks."""
    if data.train_blocks is None or data.test_blocks is None:
        raise FclkitError(
            f"{data.name} has no inner blocks. Give images and a ResNet or a ViT, or leave out "
            "on_blocks."
        )

    def mapped(x: np.ndarray) -> np.ndarray:
        pieces = torch.from_numpy(x).split(ROWS_AT_ONCE)
        return torch.cat([fewer_features(one, data.block_widths).float() for one in pieces]).numpy()

    made = replace(data, train_x=mapped(data.train_blocks), test_x=mapped(data.test_blocks))
    # Another processor rounds these features otherwise, and its runs must still pool with ours.
    return replace(made, origin=(digest([data.source, "on_blocks"]), made.fingerprint))


def how(p: SimpleNamespace) -> dict[str, Any]:
    """The keywords of `fclkit.run` that every run of a notebook shares."""
    budget = {"budget": p.budget, "rounds": p.rounds, "epochs": p.epochs, "trials": p.trials}
    return budget | {"participation": p.participation, "device": p.device, "cache": True}


def run(p: SimpleNamespace, scenario: Scenario, quick: Sequence[str], slow: Sequence[str]) -> Run:
    """Run `p.methods`. By default, the `slow` ones run only on digits, or if they have settings."""
    model, settings = getattr(p, "model", None), p.settings or {}
    usual = [*quick, *(slow if p.dataset == "digits" or model else []), *settings]
    if p.gamma == "auto":  # the recursion's clients need γ before they start
        usual = [name for name in usual if name != "afcl-recursive" or name in settings]
    methods = p.methods or list(dict.fromkeys(usual))
    return fclkit.run(scenario, methods, settings=settings, model=model, gamma=p.gamma, **how(p))


def check_known(notebook: str, p: SimpleNamespace, run: Run, known: Mapping[str, Any]) -> None:
    """Bound the trained figures, which nbval cannot compare as text. Only the defaults have any."""
    usual = DEFAULTS[notebook]
    if any(getattr(p, name) != usual[name] for name in usual.keys() - {"methods", "device"}):
        workbook.say("These are not the default parameters, so there is nothing to check here.")
        return
    for name in filter(run.results.__contains__, known):
        result = run.results[name]
        tables = [result["all_seen"][key] for key in FEDAE_TABLES] if "all_seen" in result else []
        found = np.array([result["accuracy"], *map(np.mean, tables)])
        workbook.check(
            f"{name}, points from what is known", abs(found - known[name]).max(), below=2
        )


def score(result: Mapping[str, Any], data: Dataset) -> str:
    """A method's final accuracy as Markdown."""
    rows = f"on the {len(data.test_y):,} test rows"
    if is_uneven(result):
        return f"{_balanced(result)} {rows}, whose classes are uneven"
    return f"**{result['accuracy']:.1f}%** {rows}"


def lead_with_balance(results: Results) -> None:
    """Where the classes are uneven, state the balanced accuracy before any other finding."""
    if any(map(is_uneven, results.values())):
        each = (f"{workbook.text(one['label'])} has {_balanced(one)}." for one in results.values())
        workbook.finding(f"The classes are uneven, so plain accuracy misleads. {' '.join(each)}")


def _balanced(result: Mapping[str, Any]) -> str:
    words = f"a balanced accuracy of **{result['balanced_accuracy']:.1f}%**"
    if missed := result["never_predicted"]:
        return f"{words} (it never predicts {workbook.text(listing(missed))})"
    return words


def ranking(results: Results) -> str:
    """The methods and their final accuracy as Markdown, from the best down."""
    ranked = sorted(results.values(), key=lambda result: -result["accuracy"])
    return "; ".join(f"{workbook.text(one['label'])} {one['accuracy']:.1f}%" for one in ranked)
