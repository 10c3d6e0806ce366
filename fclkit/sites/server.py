"""Uploads into the model and out of it, one at a time in memory and all at once on disk."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from fclkit._utils import progress
from fclkit._utils.files import locked
from fclkit._utils.progress import note
from fclkit._utils.wording import counted
from fclkit.analytic import stored
from fclkit.analytic.arrangement import fingerprint
from fclkit.analytic.soundness import MAX_ROWS
from fclkit.analytic.stored import Entry, Model, Upload
from fclkit.data.names import look_alikes
from fclkit.errors import FclkitError
from fclkit.sites import matching, removal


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
        entry = Entry(fingerprint(upload.statistics, upload.columns), rows, *name)
        twin, namesake = self.by_id.get(entry.id), self.by_name.get(name)
        if namesake and not twin:
            batch = "without a batch name" if upload.batch is None else f"batch {upload.batch!r}"
            raise FclkitError(
                f"{path} ({counted(rows, 'row')}) is from site {upload.site!r}, {batch}, "
                f"and so is another upload ({counted(namesake.rows, 'row')}). Rows in "
                "both would count twice. Send only the new rows, with a new --batch."
            )
        if not twin or (twin.site is None and not namesake):  # a copy may bring the name
            self.by_id[entry.id] = entry
            if entry.site is not None:
                self.by_name[name] = entry
        return not twin

    def strike(self, path: Path, upload: Upload, key: str) -> None:
        if self.by_id.pop(key, None):
            return
        namesake = (upload.site, upload.batch) in self.by_name
        but = ", though another upload with its site and batch is" if namesake else ""
        raise FclkitError(f"{path} is not in the model{but}. Give the very file that was added.")


def update_model(
    out: Path, paths: Sequence[Path], gamma: float | str | None = None, remove: bool = False
) -> None:
    if out.exists() and not stored.holds(out, Model):
        _refuse_to_replace(out)
    with locked(out):
        before = stored.read(out, Model) if out.exists() else None
        # A pattern such as *.safetensors matches the model too.
        paths = [path for path in paths if not (before and path.samefile(out))]
        ledger = before.ledger if before else ()
        try:
            model, changes = (_without if remove else _merged)(before, out, paths)
        except FclkitError as error:
            undone = "removed from" if remove else "added to"
            raise FclkitError(f"{error} Nothing was {undone} {out}.") from None
        if gamma is not None and model.recipe.method != "afcl":
            raise FclkitError(f"{model.recipe.method} has no γ. Leave out --gamma.")
        model = replace(model, gamma=model.gamma if gamma is None else gamma)
        if not before or (model.ledger, model.gamma) != (ledger, before.gamma):
            stored.write(out, model)
    _report(f"{'Removed' if remove else 'Added'} {counted(changes, 'upload')}", out, model)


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
                _require_match(path, upload, against, model)
            if ledger.admit(path, upload):
                model, new = _with_upload(model, path, upload), new + 1
            else:
                note(f"{path} is a duplicate of an upload already counted, so it is skipped.")
            bar.update()
    assert model
    return replace(model, ledger=tuple(ledger.by_id.values())), new


def _without(model: Model | None, out: Path, paths: Sequence[Path]) -> tuple[Model, int]:
    """The model without these uploads, and how many there were."""
    if model is None:
        raise FclkitError(f"There is no model {out}. Check the path.")
    ledger, removed = Ledger(model.ledger), set()
    with progress.bar(len(paths), "uploads", "file") as bar:
        for path in paths:
            upload = stored.read(path, Upload)
            if (key := fingerprint(upload.statistics, upload.columns)) not in removed:
                ledger.strike(path, upload, key)
                _require_match(path, upload, str(out), model)
                model = removal.subtracted(model, upload)
                removed.add(key)
            bar.update()
    model = replace(model, ledger=tuple(ledger.by_id.values()))
    return removal.settled(model) if removed else model, len(removed)


def _require_match(path: Path, upload: Upload, against: str, model: Model) -> None:
    width = upload.recipe.given_width(len(upload.statistics.gram))
    matching.require_same_recipe(str(path), upload, against, model)
    matching.require_same_features(str(path), upload.features, against, model)
    matching.require_same_columns(str(path), upload.columns, width, against, model)


def _with_upload(model: Model | None, path: Path, upload: Upload) -> Model:
    if model is None:
        return Model(
            upload.statistics, upload.columns, upload.features, upload.backbone, upload.recipe
        )
    own = matching.reordered(upload.statistics, upload.columns, model.columns)
    try:
        total = matching.added(model.statistics, own)
        model.recipe.check_size(len(total.gram), len(total.labels))
        model.recipe.require_exact(total)
    except FclkitError as error:
        raise FclkitError(f"With {path}: {error}") from None
    if int(total.counts.sum()) > MAX_ROWS:
        raise FclkitError(f"With {path}, the model would pass the limit of {MAX_ROWS:,} rows.")
    if model.features is None:  # it comes from Python
        note(f"The model names no backbone, so its features are taken to be made as {path}'s are.")
        model = replace(model, features=upload.features, backbone=upload.backbone)
    columns, nameless = model.columns or upload.columns, model.nameless
    for part in (model, upload):
        if columns and not part.columns:
            nameless += int(part.statistics.counts.sum())
    return replace(model, statistics=total, columns=columns, nameless=nameless)


def _report(done: str, out: Path, model: Model) -> None:
    recipe, total = model.recipe, model.statistics
    gamma = recipe.penalty(total, model.gamma)
    head = recipe.method if gamma is None else f"gamma {gamma:g}"
    head += " (auto)" if gamma and model.gamma == "auto" else ""
    uploads = counted(len(model.ledger), "upload")
    note(f"{done}. {out} now holds {uploads}: {matching.described(total)}, {head}.")
    if recipe.grid:  # without one, its digits depend on the order of the uploads
        note(f"Fingerprint: {fingerprint(total, model.columns)}")
    if alike := look_alikes(matching.label_texts(model.statistics.labels).tolist()):
        note(
            f"Warning: these labels look alike, but are separate classes: {matching.listed(alike)}."
        )
    try:
        if gamma is not None:
            recipe.solve(total, gamma)
    except FclkitError as error:  # more rows or another γ can mend it, so the sums are kept
        note(f"Warning: the model cannot predict yet. {error} `fclkit server --gamma` sets it.")
