"""The whole suite as Markdown, from which `docs/speed.md` takes its tables."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec

import pandas as pd
import torch

from fclkit.speed import backbones
from fclkit.speed.suite import CLIENTS, SENTENCES, Suite, readable


def tables(suite: Suite, commands: bool = True) -> Iterator[tuple[str, Callable[[], pd.DataFrame]]]:
    """Each title, with the function that measures its table."""
    rows, width = suite.data.train_x.shape
    yield f"AFCL's fit of {rows:,} × {width:,} features, {CLIENTS} clients", suite.solvers
    yield "The same rows among more clients", suite.federations
    yield "{} VAEs on {} rows of width {}, {} epochs".format(*suite.sizes.vaes), suite.vaes
    yield f"{backbones.RESNET}, {suite.images(backbones.RESNET)} images", suite.extraction
    yield from further(suite, commands)


def further(
    suite: Suite, commands: bool = True
) -> Iterator[tuple[str, Callable[[], pd.DataFrame]]]:
    """Those that `11_speed` shows without a lesson."""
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


def section(title: str, table: pd.DataFrame) -> str:
    table = readable(table)
    table = table.reset_index(names=[name or "" for name in table.index.names])
    lines = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    return f"\n## {title}\n\n" + "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
