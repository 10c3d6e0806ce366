"""What a site writes: an upload, which may be masked or noisy, or its offer for a masked round."""

import shutil
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from fclkit._utils.files import atomic, locked
from fclkit._utils.progress import note
from fclkit._utils.wording import counted, listed
from fclkit.closed_form.arrangement import fingerprint
from fclkit.closed_form.recipe import named
from fclkit.data.source import open_source
from fclkit.errors import FclkitError
from fclkit.sites import history, masking, matching, noise, offers, stored
from fclkit.sites.model import Masked, Upload
from fclkit.sites.offers import Agreement, Offer
from fclkit.sites.selection import Request, Selection, names_of, select


def write_offer(request: Request) -> None:
    upload, selection = _summed(request)
    offers.publish(request.out, Offer.of(upload, selection.rows, request.min_rows))
    note(
        f"Wrote {request.out}. Send it to the other sites. When one folder has all offers, run "
        "`fclkit client` with the same options and --round FOLDER."
    )


def write_upload(request: Request, agreement: Agreement | None) -> None:
    if agreement:
        agreement.require_place(request.site)
        agreement.require_enough_rows(request.min_rows)
    # Two clients at once must not both find a row's ε unspent.
    with locked(history.home() / "private") if request.privacy else nullcontext():
        _write_upload(request, agreement)


def _write_upload(request: Request, agreement: Agreement | None) -> None:
    out, abandoned = request.out, agreement.abandoned if agreement else None
    before = _earlier_upload(out, request.site, request.batch)
    upload, selection = _summed(request, abandoned)
    described = matching.described(upload.statistics)
    if agreement:
        agreement.require_offered(Offer.of(upload, selection.rows, request.min_rows), request.data)
        upload = masking.masked(upload, agreement)
    elif request.privacy:
        upload = matching.plain(
            upload.but(statistics=noise.added(upload.statistics, request.privacy))
        )
    else:
        upload = matching.plain(upload)

    key = _id(upload)
    twins = [one for one in selection.overlapping if one.origin.id != key]
    overlaps = sorted({one.origin.id for one in twins} | ({abandoned} if abandoned else set()))
    if before and _id(before) != key:
        _set_aside(before, out, overlaps)
    # The file appears only once the record knows of it, and once its secret is gone.
    with atomic(out) as scratch:
        if out.exists():
            shutil.copy(out, scratch)  # for its permissions
        stored.write(scratch, upload.but(overlaps=overlaps))
        if agreement:
            agreement.spend_secret(request.site)
        selection.rows.remember(key, scratch)

    for remark in selection.notes:
        note(remark)
    private = f", with noise for {request.privacy}" if request.privacy else ""
    note(f"Wrote {out}: {described}{private}.")
    if agreement:
        _explain(agreement)
    if repeated := [one for one in twins if one.origin.out != selection.rows.origin.out]:
        note(
            f"It has rows of {names_of(repeated)} too, so no model will take both. --only-new "
            "leaves out the rows of those that are still where they were written."
        )


def _summed(request: Request, abandoned: str | None = None) -> tuple[Upload, Selection]:
    """The site's plain sums, with labels as text."""
    recipe, options = request.recipe, request.options
    source = open_source(request.data, options, blocks=recipe.reads_blocks)
    if request.privacy:
        noise.require_public_shape(source, request.data)
    recipe = named(recipe.name, source.block_widths, recipe.grid, bool(source.columns))
    for remark in source.notes:
        note(remark)
    selection = select(replace(request, recipe=recipe), source, abandoned)
    statistics = selection.summary.statistics
    has_images = source.images and not source.is_text
    upload = Upload(
        statistics=statistics.over(np.array(request.labels)) if request.privacy else statistics,
        recipe=recipe,
        columns=list(source.columns) if source.columns else None,
        categories=sorted(source.categories),
        standardise=True if source.columns else None,
        features=source.description,
        backbone=source.backbone,
        **{name: getattr(options, name) for name in ("preprocessing", "size") if has_images},
        privacy=request.privacy,
        site=request.site,
        batch=request.batch,
    )
    return matching.without_unused_columns(upload), selection


def _explain(agreement: Agreement) -> None:
    round_ = agreement.round
    note(
        f"It is masked for a round of {counted(len(round_.sites), 'site')}. Before you send it, "
        f"check by telephone that each of them has the same code: {round_.code}"
    )
    if agreement.without:
        note(
            f"Also have {listed(agreement.without)} confirm that no upload for the first round was "
            "sent, or ever will be. With it, the server could subtract the two rounds' totals."
        )


def _id(upload: Upload) -> str:
    """By which later uploads name this one. A masked upload goes by its round."""
    return upload.round.id if upload.round else fingerprint(upload.statistics, upload.columns)


def _earlier_upload(out: Path, site: str | None, batch: str | None) -> Upload | None:
    if not out.exists() or (out.is_file() and not out.stat().st_size):
        return None
    if (kind := stored.peek(out).get("kind")) not in (Upload.kind, Masked.kind):
        raise FclkitError(f"{out} exists and is not an upload, so it stays. Give another --out.")
    upload = stored.read(out, Upload) if kind == Upload.kind else stored.read_masked(out)
    if (upload.site, upload.batch) != (site, batch):
        raise _another_batch(out)
    return upload


def _set_aside(before: Upload, out: Path, overlaps: list[str]) -> None:
    """A batch may be made again. Only its old file can take it out of a model, so that is kept."""
    old = _id(before)
    if before.batch is None and old not in overlaps:
        raise _another_batch(out)
    name = f"replaced-{stored.peek(out)['stamp'][:16]}.safetensors"
    copy = shutil.copy(out, history.home() / name)
    note(f"The upload that was at {out} is kept as {copy}, in case a model has it.")


def _another_batch(out: Path) -> FclkitError:
    return FclkitError(
        f"{out} is the upload of another batch, and only that file can take it out of a model "
        "again. Give another --out, or delete the file if no model took it."
    )
