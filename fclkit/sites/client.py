"""A site's rows into its upload, without ever holding them all."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from fclkit._utils import devices
from fclkit._utils.progress import note
from fclkit._utils.wording import counted
from fclkit.analytic import stored
from fclkit.analytic.grid import Grid
from fclkit.analytic.recipe import Recipe
from fclkit.analytic.statistics import ROWS_AT_ONCE, Statistics
from fclkit.analytic.stored import Upload
from fclkit.data.options import Options
from fclkit.data.source import Source, open_source
from fclkit.errors import FclkitError
from fclkit.sites import matching

FEW_ROWS = 5  # a class with fewer is as good as shown by its sum


def write_upload(
    data: str,
    out: Path,
    label: str | None = None,
    backbone: str = "auto",
    device: str = "auto",
    site: str | None = None,
    batch: str | None = None,
    method: str = "afcl",
    grid: float | None = None,
) -> None:
    is_empty = out.is_file() and not out.stat().st_size
    if out.exists() and not is_empty and not stored.holds(out, Upload):
        raise FclkitError(f"{out} exists and is not an upload, so it stays. Give another --out.")
    where = devices.for_float64(device)
    source = open_source(
        data, Options(backbone=backbone, label=label, device=device), blocks=method != "afcl"
    )
    recipe = Recipe.checked(method, source.block_widths, grid)
    if twice := [name for name, count in Counter(source.class_names).items() if count > 1]:
        raise FclkitError(
            f"{data} has several classes called {matching.listed(twice)}. Sites know a class by "
            "its name, so give each its own."
        )
    for remark in source.notes:
        note(remark)
    columns = None if source.columns is None else list(source.columns)
    statistics = _summed(source, recipe, columns, where)
    upload = Upload(statistics, columns, source.description, source.backbone, recipe, site, batch)
    stored.write(out, upload)
    note(f"Wrote {out}: {matching.described(statistics)}.")
    if exposed := statistics.labels[statistics.counts.numpy() < FEW_ROWS].tolist():
        note(
            f"Warning: fewer than {FEW_ROWS} rows in {counted(len(exposed), 'class')} "
            f"({matching.listed(exposed)}). The upload exposes so few samples, and a lone one's "
            "features exactly. If they are private, leave those rows out until there are more."
        )
    width = recipe.class_width(len(statistics.gram))
    if spanned := statistics.labels[statistics.counts.numpy() < width].tolist():
        note(
            f"Warning: fewer than {width:,} rows in {counted(len(spanned), 'class')}. "
            "The matrix of such a class shows whether a given sample is in it. "
            "afcl-plus-light sends no matrix by class."
        )


def _summed(
    source: Source, recipe: Recipe, columns: list[str] | None, device: torch.device
) -> Statistics:
    # Rounding depends on a column's place and on where blocks end. With both fixed, the same
    # rows give the same bits however their file was laid out, and the server knows them again.
    by_name = columns and sorted(columns)
    order = matching.positions(columns, by_name) if columns and by_name else None
    total = None
    used: np.ndarray | np.bool_ = np.False_
    for x, y in _blocks(source):
        used = used | x.any(axis=0) if recipe.grid else used
        x = x if order is None else x.take(order, axis=1)
        own = recipe.summarise(torch.from_numpy(x).to(device), y)
        total = own if total is None else total + own
        recipe.check_size(len(total.gram), len(total.labels))
        recipe.require_exact(total)
    assert total  # the reader refuses data without rows
    total = matching.reordered(total.to(torch.device("cpu")), by_name, columns)
    if recipe.grid and not recipe.blocks:  # blocks have length 1, so none can dwarf the others
        _warn_of_erased(used & (total.gram.diagonal().numpy() == 0), columns, Grid(recipe.grid))
    return matching.with_plain_labels(total)


def _warn_of_erased(erased: np.ndarray, columns: list[str] | None, grid: Grid) -> None:
    if names := [columns[at] if columns else at for at in np.flatnonzero(erased).tolist()]:
        note(
            f"Warning: the grid's step of {grid.step:g} rounds every value to 0 in "
            f"{counted(len(names), 'column')} ({matching.listed(names)}). Give every "
            "site a smaller --grid, after bringing the columns to like sizes."
        )


def _blocks(source: Source) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The same rows, in blocks of one size and with labels as text."""
    xs, ys, room = [], [], ROWS_AT_ONCE
    # Sites may number their classes differently, so names go first.
    names = None if source.class_names is None else np.array(source.class_names)
    for batch in source.batches():
        x, y = batch.x if batch.blocks is None else batch.blocks, np.asarray(batch.y)
        y = y if names is None else names[y]
        while len(x):
            xs.append(x[:room])
            ys.append(matching.label_texts(y[:room]))
            x, y, room = x[room:], y[room:], room - len(xs[-1])
            if not room:
                yield np.ascontiguousarray(np.concatenate(xs)), np.concatenate(ys)
                xs, ys, room = [], [], ROWS_AT_ONCE
    if xs:
        yield np.ascontiguousarray(np.concatenate(xs)), np.concatenate(ys)
