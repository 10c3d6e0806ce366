"""Uploads into the model, one at a time in memory and all at once on disk."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from fclkit import progress, rules
from fclkit.analytic import heads, stored
from fclkit.analytic.soundness import MAX_ROWS
from fclkit.analytic.stored import Entry, Model, Upload
from fclkit.data.names import look_alikes
from fclkit.errors import FclkitError
from fclkit.files import locked
from fclkit.progress import note
from fclkit.sites import matching


class Ledger:
    """The uploads in a model, by their statistics and by their site and batch."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self.by_id = {entry.id: entry for entry in entries}
        self.by_name: dict[tuple[str | None, str | None], Entry] = {
            (e.site, e.batch): e for e in self.by_id.values() if e.site is not None
        }

    def admit(self, path: Path, upload: Upload) -> bool:
        """Enter the upload, and say whether its rows are new."""
        rows, name = int(upload.statistics.counts.sum()), (upload.site, upload.batch)
        entry = Entry(matching.identity(upload), rows, *name)
        twin, namesake = self.by_id.get(entry.id), self.by_name.get(name)
        if namesake and not twin:
            batch = "without a batch name" if upload.batch is None else f"batch {upload.batch!r}"
            raise FclkitError(
                f"{path} ({matching.counted(rows, 'row')}) is from site {upload.site!r}, {batch}, "
                f"and so is another upload ({matching.counted(namesake.rows, 'row')}). Rows in "
                "both would count twice. Send only the new rows, with a new --batch."
            )
        if not twin or (twin.site is None and not namesake):  # a copy may bring the name
            self.by_id[entry.id] = entry
            if entry.site is not None:
                self.by_name[name] = entry
        return not twin


def update_model(out: Path, paths: Sequence[Path], gamma: float | None = None) -> None:
    if out.exists() and not stored.holds(out, Model):
        _refuse_to_replace(out)
    with locked(out):
        before = stored.read(out, Model) if out.exists() else None
        # A pattern such as *.safetensors matches the model too.
        paths = [path for path in paths if not (before and path.samefile(out))]
        ledger = before.ledger if before else ()
        try:
            model, new = _merged(before, out, paths)
        except FclkitError as error:
            raise FclkitError(f"{error} Nothing was added to {out}.") from None
        model = replace(model, gamma=model.gamma if gamma is None else gamma)
        if not before or (model.ledger, model.gamma) != (ledger, before.gamma):
            stored.write(out, model)
    note(
        f"Added {matching.counted(new, 'upload')}. {out} now holds "
        f"{matching.counted(len(model.ledger), 'upload')}: "
        f"{matching.described(model.statistics)}, gamma {model.gamma:g}."
    )
    _warn(model)


def _refuse_to_replace(out: Path) -> None:
    try:
        stored.read(out, Model)
    except FclkitError as error:
        problem = error if out.is_file() else f"{out} is not a file."
        raise FclkitError(f"--out must be a model or a new file. {problem}") from None


def _merged(model: Model | None, out: Path, paths: Sequence[Path]) -> tuple[Model, int]:
    """The model with these uploads in it, and how many of them were new."""
    ledger, new = Ledger(model.ledger if model else ()), 0
    against = str(out if model else paths[0])
    with progress.bar(len(paths), "uploads", "file") as bar:
        for path in paths:
            upload = stored.read(path, Upload)
            if model:
                width = len(upload.statistics.gram)
                matching.require_same_features(str(path), upload.features, against, model)
                matching.require_same_columns(str(path), upload.columns, width, against, model)
            if ledger.admit(path, upload):
                model, new = _with_upload(model, path, upload), new + 1
            else:
                note(f"{path} is a duplicate of an upload already counted, so it is skipped.")
            bar.update()
    assert model
    return replace(model, ledger=tuple(ledger.by_id.values())), new


def _with_upload(model: Model | None, path: Path, upload: Upload) -> Model:
    if model is None:
        return Model(upload.statistics, upload.columns, upload.features, upload.backbone)
    own = matching.reordered(upload.statistics, upload.columns, model.columns)
    try:
        total = matching.added(model.statistics, own)
        rules.check_size(len(total.gram), len(total.labels))
    except FclkitError as error:
        raise FclkitError(f"With {path}: {error}") from None
    if int(total.counts.sum()) > MAX_ROWS:
        raise FclkitError(f"With {path}, the model would pass the limit of {MAX_ROWS:,} rows.")
    if model.features is None:  # it comes from Python
        note(f"The model names no backbone, so its features are taken to be made as {path}'s are.")
        model = replace(model, features=upload.features, backbone=upload.backbone)
    return replace(model, statistics=total, columns=model.columns or upload.columns)


def _warn(model: Model) -> None:
    if alike := look_alikes(matching.label_texts(model.statistics.labels).tolist()):
        note(
            f"Warning: these labels look alike, but are separate classes: {matching.listed(alike)}."
        )
    try:
        heads.ridge(model.statistics, model.gamma)
    except FclkitError as error:  # more rows or another γ can mend it, so the sums are kept
        note(f"Warning: the model cannot predict yet. {error} `fclkit server --gamma` sets it.")
