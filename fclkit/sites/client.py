"""A site's rows into its upload, without ever holding them all."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fclkit import devices, rules
from fclkit.analytic import stored
from fclkit.analytic.statistics import ROWS_AT_ONCE, Statistics
from fclkit.analytic.stored import Upload
from fclkit.data.source import open_source
from fclkit.errors import FclkitError
from fclkit.files import locked
from fclkit.progress import note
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
) -> None:
    is_empty = out.is_file() and not out.stat().st_size
    if out.exists() and not is_empty and not stored.holds(out, Upload):
        raise FclkitError(f"{out} exists and is not an upload, so it stays. Give another --out.")
    where = devices.for_float64(device)
    source = open_source(data, backbone=backbone, label=label, device=device, labelled=True)
    columns = None if source.columns is None else list(source.columns)
    statistics = summarise(source.batches(), columns, where)
    if statistics is None:
        raise FclkitError(f"{data} has no rows, so there is nothing to upload.")
    with locked(out):
        stored.write(out, Upload(statistics, columns, dict(source.description), site, batch))
    note(f"Wrote {out}: {matching.described(statistics)}.")
    if exposed := statistics.labels[statistics.counts.numpy() < FEW_ROWS].tolist():
        note(
            f"Warning: the upload exposes the samples of classes with fewer than {FEW_ROWS} rows: "
            f"{matching.listed(exposed)}. A lone sample's features can be read from it exactly. "
            "If they are private, leave those rows out until there are more."
        )


def summarise(
    batches: Iterable[Any], columns: list[str] | None, device: torch.device
) -> Statistics | None:
    # Rounding depends on a column's place and on where blocks end. With both fixed, the same
    # rows give the same bits however their file was laid out, and the server knows them again.
    by_name = columns and sorted(columns)
    order = matching.positions(columns, by_name) if columns and by_name else None
    total = None
    for x, y in _blocks(batches):
        x = x if order is None else x.take(order, axis=1)
        own = Statistics.of(torch.from_numpy(x).to(device), y)
        total = own if total is None else total + own
        rules.check_size(x.shape[1], len(total.labels))
    if total is None:
        return None
    total = matching.reordered(total.to(torch.device("cpu")), by_name, columns)
    return matching.with_plain_labels(total)


def _blocks(batches: Iterable[Any]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The same rows, in blocks of one size and with labels as text."""
    xs, ys, room = [], [], ROWS_AT_ONCE
    for batch in batches:
        rules.check_size(batch.x.shape[1])
        x, y = batch.x, batch.y
        while len(x):
            xs.append(x[:room])
            ys.append(matching.label_texts(y[:room]))
            x, y, room = x[room:], y[room:], room - len(xs[-1])
            if not room:
                yield np.ascontiguousarray(np.concatenate(xs)), np.concatenate(ys)
                xs, ys, room = [], [], ROWS_AT_ONCE
    if xs:
        yield np.ascontiguousarray(np.concatenate(xs)), np.concatenate(ys)
