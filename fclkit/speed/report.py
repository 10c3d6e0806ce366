"""The whole suite as Markdown, from which `docs/speed.md` takes its tables."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
import torch

from fclkit.speed import backbones
from fclkit.speed.suite import CLIENTS, SENTENCES, Suite, readable

Tables = Iterator[tuple[str, Callable[[], pd.DataFrame]]]  # each title, and what measures it


def tables(suite: Suite, commands: bool = True) -> Tables:
    yield from taught(suite)
    yield from further(suite, commands)


def taught(suite: Suite) -> Tables:
    """The races that `11_speed` explains."""
    rows, width = suite.data.train_x.shape
    yield f"AFCL's fit of {rows:,} × {width:,} features, {CLIENTS} clients", suite.solvers
    yield "The same rows among more clients", suite.federations
    yield "{} VAEs on {} rows of width {}, {} epochs".format(*suite.sizes.vaes), suite.vaes
    yield f"{backbones.RESNET}, {suite.images(backbones.RESNET)} images", suite.extraction


def further(suite: Suite, commands: bool = True) -> Tables:
    if suite.budget == "full" and find_spec("transformers"):
        for name in (backbones.VIT, backbones.DINOV2):
            yield f"{name}, {suite.images(name)} images", partial(suite.extraction, name)
        yield f"Text, {SENTENCES} sentences", suite.text
    if suite.budget == "full":
        rows = suite.sizes.base["samples"] // 4
        yield f"The trained baselines on {rows:,} rows, with their search", suite.baselines
    yield "Ten times the input, in Python", suite.tenfold
    if commands:
        yield "The commands, with the start of Python", suite.commands


def heading(suite: Suite) -> str:
    return (
        f"# Speed\n\nWall times at the {suite.budget} sizes, on {suite.data.name} features, "
        f"with torch {torch.__version__} on {suite.machine}.\n"
    )


def storable(table: pd.DataFrame) -> dict[str, Any]:
    """For result.json. pandas' own JSON would round a distance of 1e-13 to 0."""
    return dict(table.replace({np.nan: None}).to_dict("tight"))


def restored(measured: dict[str, Any]) -> dict[str, pd.DataFrame]:
    """The tables that a run of `11_speed` stored, by their titles."""
    stored = measured["tables"].items()
    return {title: pd.DataFrame.from_dict(one, "tight").astype(float) for title, one in stored}


def section(title: str, table: pd.DataFrame) -> str:
    table = readable(table)
    table = table.reset_index(names=[name or "" for name in table.index.names])
    lines = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    return f"\n## {title}\n\n" + "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
