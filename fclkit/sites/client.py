"""A site's upload. By default it gives no row away, and lets none count twice or get lost."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from fclkit._utils import devices
from fclkit._utils.progress import note
from fclkit._utils.wording import counted, listing
from fclkit.closed_form.arrangement import fingerprint
from fclkit.closed_form.recipe import Recipe, named
from fclkit.data.names import require_distinct
from fclkit.data.options import Options
from fclkit.data.source import open_source
from fclkit.errors import FclkitError
from fclkit.sites import history, matching, stored
from fclkit.sites.exposure import Least
from fclkit.sites.model import Upload
from fclkit.sites.summing import summarise


@dataclass(frozen=True)
class Safeguards:
    min_rows: int | None = None  # in place of the recipe's own: see `Least`
    withhold: bool = False  # leave out the rows that would show
    only_new: bool = False  # leave out the rows of earlier uploads
    all_new: bool = False  # rows that equal earlier ones are other samples


def write_upload(
    data: str,
    out: Path,
    options: Options,
    recipe: Recipe,
    guards: Safeguards,
    site: str | None,
    batch: str | None,
) -> None:
    is_free = not out.exists() or (out.is_file() and not out.stat().st_size)
    before = None if is_free else _earlier_upload(out, site, batch)
    device = devices.for_float64(options.device)
    source = open_source(data, options, blocks=not recipe.takes_rows_as_given)
    recipe = named(recipe.name, source.block_widths, recipe.grid)
    least = Least.of(recipe, guards.min_rows)
    for remark in source.notes:
        note(remark)

    summary = summarise(source, recipe, device, least, None)
    require_distinct(summary.statistics.labels.tolist(), data)
    places = {"data": os.path.realpath(data), "out": os.path.realpath(out)}
    rows = history.Rows.of(
        summary.rows, summary.labels, site=site, is_coarse=summary.is_coarse, **places
    )
    known = list(history.earlier(site))
    overlapping = [] if guards.all_new else list(filter(rows.overlaps, known))
    sent = _sent(data, rows, known, overlapping) if guards.only_new else []
    kept = ~rows.among(sent)
    if old := int((~kept).sum()):
        summary = summarise(source, recipe, device, least, kept)
    while len(summary.exposed):
        kept[summary.exposed] = False
        if not (guards.withhold and kept.any()):
            raise _exposed(data, summary.causes, guards.withhold)
        summary = summarise(source, recipe, device, least, kept)

    upload = Upload(
        statistics=summary.statistics,
        recipe=recipe,
        columns=list(source.columns) if source.columns else None,
        categories=sorted(source.categories),
        standardise=True if source.columns else None,
        features=source.description,
        backbone=source.backbone,
        **{name: getattr(options, name) for name in ("preprocessing", "size") if source.images},
        site=site,
        batch=batch,
    )
    upload = matching.plain(matching.without_unused_columns(upload))
    key, rows = fingerprint(upload.statistics, upload.columns), rows[kept]
    twins = [one for one in overlapping if one.origin.id != key and rows.among([one]).any()]
    if close := [one for one in twins if rows.gives_away(one, least) and one.origin.is_kept]:
        raise FclkitError(
            f"{data} differs from the rows of {_named(close)} by fewer than {least.in_class} in "
            f"some class, or {least.in_all} in all, so whoever has both uploads could read those "
            "rows. Wait for more rows and add --only-new. If the earlier upload was never sent, "
            "delete it."
        )
    if before:
        _set_aside(before, out, key, [one.origin.id for one in twins])
    stored.write(out, upload.but(overlaps=sorted({one.origin.id for one in twins})))
    rows.remember(key)

    if old:
        note(f"Left out {counted(old, 'row')}, which went into {_named(sent)}.")
    if withheld := int((~kept).sum()) - old:
        note(f"Withheld {counted(withheld, 'row')}, which the sums would have given away.")
    note(f"Wrote {out}: {matching.described(upload.statistics)}.")
    if repeated := [one for one in twins if one.origin.out != rows.origin.out]:
        note(
            f"It has rows of {_named(repeated)} too, so no model will take both. --only-new leaves "
            "out the rows of those that are still where they were written."
        )


def _sent(
    data: str, rows: history.Rows, known: list[history.Rows], overlapping: list[history.Rows]
) -> list[history.Rows]:
    """The uploads whose rows --only-new leaves out: those that are kept, but for the one remade."""

    def standing(uploads: list[history.Rows]) -> list[history.Rows]:
        return [one for one in uploads if one.origin.out != rows.origin.out and one.origin.is_kept]

    sent = standing(overlapping)
    own = standing([k for k in known if rows.is_of_site(k) or k.origin.data == rows.origin.data])
    if changed := [one for one in sent or own if not one.among([rows]).all()]:
        raise FclkitError(
            f"{data} lacks rows of {_named(changed)}. If they were edited or rounded, they would "
            "count twice: --remove that upload from the model, delete it, and send the whole "
            "table. If the table has only new rows, give --all-new in place of --only-new."
        )
    if rows.among(sent).all():
        raise FclkitError(
            f"Every row of {data} is in {_named(sent)}, so there is nothing new. If no model took "
            "one of those, delete it and run this again."
        )
    return sent


def _named(uploads: list[history.Rows]) -> str:
    return listing(sorted({Path(one.origin.out).name for one in uploads}), most=8)


def _exposed(data: str, causes: str, is_withholding: bool) -> FclkitError:
    way = "Add --withhold to leave those rows out"
    way = "Withholding them leaves no row. Wait for more rows" if is_withholding else way
    return FclkitError(
        f"An upload of {data} would give rows away, so none was written. {causes} "
        f"{way}, or add --min-rows 1 to send everything."
    )


def _earlier_upload(out: Path, site: str | None, batch: str | None) -> Upload:
    if stored.peek(out).get("kind") != Upload.kind:
        raise FclkitError(f"{out} exists and is not an upload, so it stays. Give another --out.")
    upload = stored.read(out, Upload)
    if (upload.site, upload.batch) != (site, batch):
        raise _another_batch(out)
    return upload


def _set_aside(before: Upload, out: Path, key: str, overlaps: list[str]) -> None:
    """A batch may be made again. Only its old file can take it out of a model, so that is kept."""
    if (old := fingerprint(before.statistics, before.columns)) == key:
        return
    if before.batch is None and old not in overlaps:
        raise _another_batch(out)
    copy = shutil.copy(out, history.home() / f"replaced-{old[:16]}.safetensors")
    note(f"The upload that was at {out} is kept as {copy}, in case a model has it.")


def _another_batch(out: Path) -> FclkitError:
    return FclkitError(
        f"{out} is the upload of another batch, and only that file can take it out of a model "
        "again. Give another --out, or delete the file if no model took it."
    )
