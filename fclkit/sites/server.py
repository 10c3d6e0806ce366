"""Uploads into the model and out of it, one at a time in memory and all at once on disk."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fclkit._utils import progress
from fclkit._utils.files import locked
from fclkit._utils.progress import note
from fclkit._utils.wording import counted
from fclkit.afcl.sums import Statistics
from fclkit.closed_form.arrangement import fingerprint
from fclkit.closed_form.units import CONSTANT
from fclkit.data.screening import unlike_features
from fclkit.errors import FclkitError
from fclkit.sites import masking, matching, removal, stored
from fclkit.sites.ledger import Ledger
from fclkit.sites.model import Model, Privacy, Upload
from fclkit.sites.soundness import MAX_ROWS

HOW_MADE = ("features", "backbone", "preprocessing", "size")


def update_model(
    out: Path,
    paths: Sequence[Path],
    remove: bool = False,
    same_order: bool = False,
    **settings: Any,
) -> None:
    """`settings` may give the model another `gamma`, `standardise` or `balanced`."""
    if out.exists() and stored.peek(out).get("kind") != Model.kind:
        _refuse_to_replace(out)
    with locked(out):
        before = stored.read(out, Model) if out.exists() else None
        # A pattern such as *.safetensors matches the model too.
        paths = [path for path in paths if not (before and path.samefile(out))]
        try:
            if remove:
                model, changes = _without(before, out, paths)
            else:
                model, changes = _merged(before, out, paths, same_order)
        except FclkitError as error:
            undone = "removed from" if remove else "added to"
            raise FclkitError(f"{error} Nothing was {undone} {out}.") from None
        if "gamma" in settings and not model.recipe.has_gamma:
            raise FclkitError(f"{model.recipe.name} has no γ. Leave out --gamma.")
        if settings.get("standardise") and model.recipe.step:
            raise FclkitError(
                f"{model.recipe.name} scales its rows itself. Leave out --standardise."
            )
        if "standardise" in settings:
            model = model.but(auto_standardised=False)
        elif changes:
            model = _auto_standardised(model)
        model = model.but(privacy=_weakest(model), **settings)
        if not before or model.model_dump() != before.model_dump():
            stored.write(out, model)
    _report(f"{'Removed' if remove else 'Added'} {counted(changes, 'upload')}", out, model)


def _auto_standardised(model: Model) -> Model:
    """Arrays are standardised if they are unlike a backbone's features.

    The total decides, anew after each change, so that no split or order of the rows matters.
    """
    if model.columns or model.backbone != "none" or model.recipe.step:
        return model.but(auto_standardised=False)
    if model.standardise is not None and not (model.standardise and model.auto_standardised):
        return model
    reason = _unlike_features(model.statistics)
    if reason and not model.standardise:
        note(f"The columns {reason}, so they are standardised. --no-standardise turns that off.")
    return model.but(standardise=True if reason else None, auto_standardised=bool(reason))


def _unlike_features(total: Statistics) -> str:
    """The sums do not hold the columns' ranges, so these are estimated."""
    rows = max(total.rows, 1)
    means, squares = total.sums.sum(dim=0).numpy() / rows, total.diagonal.numpy() / rows
    variances = np.where(squares - means**2 > CONSTANT * squares, squares - means**2, 0)
    ranges = 5 * np.sqrt(variances)
    if (total.gram >= 0).all() and (total.sums >= 0).all():
        # A column that is mostly 0, such as a pixel at the edge, reaches at least this far.
        ranges = np.maximum(ranges, variances / np.where(means > 0, means, 1))
    return unlike_features(ranges, means, variances)


def _weakest(model: Model) -> Privacy | None:
    """No row is in two uploads, so each has the privacy of its own upload."""
    if not (each := [entry.privacy for entry in model.ledger if entry.privacy]):
        return None
    return Privacy(epsilon=max(one.epsilon for one in each), delta=max(one.delta for one in each))


def _refuse_to_replace(out: Path) -> None:
    try:
        stored.read(out, Model)
    except FclkitError as error:
        problem = error if out.is_file() else f"{out} is not a file."
        raise FclkitError(f"--out must be a model or a new file. {problem}") from None


def _merged(
    model: Model | None, out: Path, paths: Sequence[Path], same_order: bool
) -> tuple[Model, int]:
    """The model with these uploads in it, and how many of them were new."""
    ledger, new = Ledger(model), 0
    against = str(out if model else paths[0])
    with progress.bar(len(paths), "uploads", "file") as bar:
        for name, upload, files in masking.uploads(paths):
            if model is None or not len(model.statistics.labels):
                model = _blank(upload, model)
            _require_match(name, upload, against, model, same_order)
            if ledger.admit(name, upload):
                model, new = _with_upload(model, name, upload), new + files
            else:
                note(f"{name} is a duplicate of rows that are already counted, so it is skipped.")
            bar.update(files)
    assert model
    return model.but(ledger=ledger.entries), new


def _without(model: Model | None, out: Path, paths: Sequence[Path]) -> tuple[Model, int]:
    """The model without these uploads, and how many there were."""
    if model is None:
        raise FclkitError(f"There is no model {out}. Check the path.")
    ledger, left = Ledger(model), model
    removed: dict[tuple[str, str | None], int] = {}  # the files of each
    with progress.bar(len(paths), "uploads", "file") as bar:
        for name, upload, files in masking.uploads(paths):
            key = fingerprint(upload.statistics, upload.columns), upload.site
            if key not in removed:
                ledger.strike(name, upload)
                _require_match(name, upload, str(out), left, same_order=True)
                left, removed[key] = removal.subtracted(left, upload), files
            bar.update(files)
    left = left.but(ledger=ledger.entries)
    return removal.settled(left, model) if removed else model, sum(removed.values())


def _blank(upload: Upload, empty: Model | None) -> Model:
    """A model of no rows, in the upload's terms. An `empty` one hands on its settings."""
    nothing = matching.emptied(upload.statistics)
    fields = upload.description(statistics=nothing, standardise=None)
    if empty:
        fields |= {name: getattr(empty, name) for name in ("gamma", "standardise", "balanced")}
    return Model(**fields)


def _require_match(name: str, upload: Upload, against: str, model: Model, same_order: bool) -> None:
    matching.require_same_recipe(name, upload, against, model)
    matching.require_same_features(name, upload.features, against, model)
    if upload.columns and model.columns:
        matching.require_same_columns(name, upload, against, model)
        return
    width = upload.recipe.given_width(upload.statistics.width)
    matching.require_same_width(name, width, against, model)
    if (columns := upload.columns or model.columns) and not same_order:
        raise matching.unnamed(*((against, name) if upload.columns else (name, against)), columns)


def _with_upload(before: Model, name: str, upload: Upload) -> Model:
    try:
        model, own = matching.aligned(before, upload)
        model.recipe.check_size(own.width, len({*model.statistics.labels, *own.labels}))
        model = model.plus(own).but(categories=sorted({*model.categories, *upload.categories}))
    except FclkitError as error:
        raise FclkitError(f"With {name}: {error}") from None
    matching.require_one_spelling(before, model, f"{name} and the other uploads")
    if model.statistics.rows > MAX_ROWS:
        raise FclkitError(f"With {name}, the model would pass the limit of {MAX_ROWS:,} rows.")
    if model.features is None:  # it comes from Python
        if upload.backbone != "none":
            note(f"The model names no backbone, so it takes that of {name}: {upload.backbone}.")
        model = model.but(**{field: getattr(upload, field) for field in HOW_MADE})
    if model.standardise is None:
        model = model.but(standardise=upload.standardise)
    columns = model.columns or upload.columns
    unnamed = sum(one.statistics.rows for one in (before, upload) if columns and not one.columns)
    return model.but(columns=columns, unnamed_rows=model.unnamed_rows + unnamed)


def _report(done: str, out: Path, model: Model) -> None:
    head, problem = model.recipe.name, None
    try:
        if model.recipe.has_gamma:
            head = f"gamma {model.gamma}"
            head = f"gamma {model.solve(torch.device('cpu')).gamma:g}"
            head += " (auto)" * (model.gamma == "auto")
    except FclkitError as error:  # more rows or another γ can mend it, so the sums are kept
        problem = error
    head += " on standardised columns" * bool(model.standardise)
    head += ", balanced" if model.balanced else ""
    head += f" with {model.privacy}" if model.privacy else ""
    uploads = sum(len(entry.round.sites) if entry.round else 1 for entry in model.ledger)
    held = f"{counted(uploads, 'upload')}: {matching.described(model.statistics)}"
    note(f"{done}. {out} now holds {held}, {head}.")
    if model.recipe.is_exact:
        note(f"Fingerprint: {fingerprint(model.statistics, model.columns)}")
    if model.columns and model.standardise is None:
        note("Its uploads have format 1, so units still matter. --standardise frees it of them.")
    if problem:
        note(f"The model cannot predict yet. {problem} `fclkit server --gamma` sets it.")
