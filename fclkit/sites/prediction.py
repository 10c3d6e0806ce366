"""A model's predictions as CSV, batch by batch."""

import csv
import errno
import io
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch

from fclkit import devices
from fclkit.analytic import heads, stored
from fclkit.analytic.statistics import ROWS_AT_ONCE
from fclkit.data.source import open_source
from fclkit.errors import FclkitError
from fclkit.escaping import spreadsheet_text
from fclkit.progress import note
from fclkit.sites import matching


def print_predictions(
    path: Path,
    data: str,
    label: str | None = None,
    backbone: str | None = None,
    device: str = "auto",
) -> None:
    model = stored.read(path, stored.Model)
    if not model.statistics.counts.any():
        raise FclkitError(f"{path} has learned from no rows yet. Add an upload, then predict.")
    weights = heads.ridge(model.statistics.to(devices.for_float64(device)), model.gamma)
    classes = matching.label_texts(model.statistics.labels)
    source = open_source(
        data,
        backbone=backbone or (model.features or {}).get("backbone", "auto"),
        label=label,
        device=device,
        labelled=False,
        columns=model.columns,
    )
    matching.require_same_features(data, source.description, str(path), model)
    scored = right = 0
    for at, batch in enumerate(source.batches()):
        if at == 0:
            matching.require_same_columns(data, source.columns, batch.x.shape[1], str(path), model)
        x = torch.tensor(batch.x, dtype=torch.float64, device=weights.device)
        best = torch.cat([(rows @ weights.T).argmax(dim=1) for rows in x.split(ROWS_AT_ONCE)])
        predicted = classes[best.cpu().numpy()]
        table = {} if batch.files is None else {"file": batch.files}
        table["prediction"] = predicted.tolist()
        rows = [list(table)] * (at == 0) + list(zip(*table.values(), strict=True))
        if not _print_rows(rows):
            return
        if batch.y is not None:
            scored += len(predicted)
            right += int((predicted == matching.label_texts(batch.y)).sum())
    if scored:
        note(f"Accuracy against the data's labels: {right / scored:.2%} ({right:,} of {scored:,}).")


def _print_rows(rows: Iterable[Sequence[str]]) -> bool:
    """Write UTF-8, whatever the console's code page. False if the reader has gone away."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(spreadsheet_text, row) for row in rows)
    try:
        sys.stdout.buffer.write(text.getvalue().encode("utf-8", "backslashreplace"))
        sys.stdout.buffer.flush()
    except OSError as error:
        # Python flushes once more as it exits, which would fail in the same way.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if error.errno in (errno.EPIPE, errno.EINVAL):  # Windows reports the second
            return False
        raise FclkitError(f"Could not write the predictions: {error.strerror}.") from None
    return True
