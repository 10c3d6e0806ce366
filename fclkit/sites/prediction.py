"""A model's predictions, as CSV on standard output."""

import errno
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import torch

from fclkit._utils import devices
from fclkit._utils.escaping import spreadsheet_text
from fclkit._utils.progress import note
from fclkit.closed_form.arrangement import label_texts
from fclkit.data.backbones.checkpoints import is_on_hub
from fclkit.data.names import MISSING, tidy
from fclkit.data.options import Options
from fclkit.data.source import open_source
from fclkit.errors import FclkitError
from fclkit.sites import matching, stored
from fclkit.sites.model import Model

ROWS_AT_ONCE = 1024  # bounds the scores, which are rows × classes


def print_predictions(path: Path, data: str, same_order: bool = False, **given: Any) -> None:
    """`given` are options of reading, in place of those that the model records."""
    # A fault in the data may show only after its last row, so nothing is printed before then.
    with tempfile.TemporaryFile() as spool:
        for lines in _csv(path, data, same_order, given):
            spool.write(lines.encode("utf-8", "backslashreplace"))
        spool.seek(0)
        _print(spool)


def _csv(path: Path, data: str, same_order: bool, given: dict[str, Any]) -> Iterator[str]:
    model = stored.read(path, Model)
    if model.is_empty:
        raise FclkitError(f"{path} has learned from no rows yet. Add an upload, then predict.")
    options = _options(path, model, given)
    device = devices.for_float64(options.device)
    head = model.solve(device).head
    classes = [_cell(text) for text in label_texts(model.statistics.labels)]
    columns = model.columns and [tidy(name) for name in model.columns]
    blocks = bool(model.recipe.blocks)
    source = open_source(data, options, labelled=False, columns=columns, blocks=blocks)
    matching.require_same_features(data, source.description, str(path), model)
    for remark in source.notes:
        note(remark)
    for at, batch in enumerate(source.batches()):
        x = torch.tensor(batch.x if batch.blocks is None else batch.blocks, device=device)
        if at == 0:
            matching.require_same_width(data, x.shape[1], str(path), model)
            if columns and not (source.columns or same_order):
                raise matching.unnamed(data, str(path), columns)
            if source.columns and not (columns or same_order):
                note(f"{path} has no column names, so it takes the columns in their order.")
            yield "prediction\n" if batch.files is None else "file,prediction\n"
        if not model.standardise and x.isnan().any():
            raise FclkitError(
                f"{data} has missing cells, which only a model on standardised columns can fill. "
                f"Fill them in, or run `fclkit server --standardise --out {path}`."
            )
        pieces = map(model.recipe.features, x.split(ROWS_AT_ONCE))
        best = torch.cat([head.scores(rows).argmax(dim=1) for rows in pieces])
        cells = [classes[code] for code in best.tolist()]
        if batch.files is not None:
            cells = [f"{_cell(file)},{cell}" for file, cell in zip(batch.files, cells, strict=True)]
        yield "".join(f"{cell}\n" for cell in cells)


def _options(path: Path, model: Model, given: dict[str, Any]) -> Options:
    has_gaps = any(name.endswith(f"={MISSING}") for name in model.columns or [])
    recorded = {
        "backbone": given.get("backbone") or _backbone(path, model),
        "preprocessing": model.preprocessing,
        "size": model.size,
        "precision": (model.features or {}).get("precision", "float32"),
        "missing": "indicate" if has_gaps else "refuse",
    }
    categories = {"categories": model.categories} if model.categories else {}
    return Options.checked(**recorded | given | categories)


def _backbone(path: Path, model: Model) -> str:
    if model.backbone in (None, "none"):
        return "auto"
    # A file from elsewhere chooses no path to open.
    if set(model.backbone or "") & set(":/\\") and not is_on_hub(str(model.backbone)):
        raise FclkitError(
            f"{path} was made with the backbone {model.backbone!r}, whose weights are a site's "
            "own. Say where they are with --backbone, as the sites did."
        )
    return str(model.backbone)


def _cell(text: str) -> str:
    # The csv module would leave bare what some spreadsheets split at: ; and tab and \r.
    text = spreadsheet_text(text)
    return text if re.fullmatch(r'[^",;\t\r\n]+', text) else '"' + text.replace('"', '""') + '"'


def _print(spool: IO[bytes]) -> None:
    """As bytes, so that it is UTF-8 whatever the console's code page."""
    try:
        shutil.copyfileobj(spool, sys.stdout.buffer)
        sys.stdout.buffer.flush()
    except OSError as error:
        # Python flushes once more as it exits, which would fail in the same way.
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # a closed pipe, on POSIX and Windows
            raise FclkitError(
                f"Could not write the predictions: {error.strerror}. Send them elsewhere."
            ) from None
