"""Which rows go into an upload. By default none is given away, counts twice or gets lost."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fclkit._utils import devices
from fclkit._utils.wording import counted, listed, listing
from fclkit.closed_form.recipe import Recipe
from fclkit.data.batches import Source
from fclkit.data.names import require_distinct
from fclkit.data.options import Options
from fclkit.errors import FclkitError
from fclkit.sites import history, leverage
from fclkit.sites.history import Rows
from fclkit.sites.model import Privacy
from fclkit.sites.summing import Summary, summarise


@dataclass(frozen=True)
class Request:
    """The arguments of `fclkit client` or `fclkit offer`."""

    data: str
    out: Path
    options: Options
    recipe: Recipe
    site: str | None
    batch: str | None
    min_rows: int | None  # in each class; 1 turns the leverage test off too
    withhold: bool  # leave out the rows that would show
    only_new: bool  # leave out the rows of earlier uploads
    all_new: bool  # rows that equal earlier ones are other samples
    is_masked: bool
    privacy: Privacy | None
    labels: list[str]  # of afcl-private: the public list


class Selection(NamedTuple):
    summary: Summary
    rows: Rows  # those that are summed
    overlapping: list[Rows]  # the earlier uploads that have some of them
    notes: list[str]


def select(request: Request, source: Source, abandoned: str | None = None) -> Selection:
    """`abandoned` is the id of a round that this upload replaces, whose rows count as unsent."""
    summed = partial(summarise, source, request.recipe, devices.for_float64(request.options.device))
    is_guarded = request.min_rows != 1 and not request.privacy
    is_tested = is_guarded and not request.is_masked
    summary, notes = summed(None, is_tested), []
    require_distinct(summary.statistics.labels.tolist(), request.data)
    rows = _identified(request, summary, is_tested)
    known = [one for one in history.earlier(rows.origin) if one.origin.id != abandoned]
    overlapping = [] if request.all_new else list(filter(rows.overlaps, known))

    kept = np.ones(len(rows.keys), bool)
    if request.only_new and (sent := _sent(request.data, rows, known, overlapping)):
        kept = ~rows.among(sent)
        summary = summed(kept, is_tested)
        notes.append(f"Left out {counted((~kept).sum(), 'row')}, which went into {names_of(sent)}.")
    new = kept.sum()
    while (unfit := kept & _unfit(request, summary, kept)).any():
        kept &= ~unfit
        if not (request.withhold and kept.any()):
            raise _refusal(request, source, summary, np.flatnonzero(unfit))
        summary = summed(kept, is_tested)
    if withheld := new - kept.sum():
        notes.append(f"Withheld {counted(withheld, 'row')}, which the sums would have given away.")

    overlapping = [one for one in overlapping if rows[kept].among([one]).any()]
    if request.privacy and overlapping:
        raise FclkitError(
            f"{request.data} has rows that went into {names_of(overlapping)}. Sending them again "
            "would spend their ε twice. Add --only-new to leave them out. If they are other "
            "samples, or no server ever saw their sums, add --all-new."
        )
    if is_guarded:
        _require_safe_difference(request, summed, summary, rows, kept, overlapping)
    return Selection(summary, rows[kept], overlapping, notes)


def _identified(request: Request, summary: Summary, is_tested: bool) -> Rows:
    # A sample spends its ε again even under another label.
    labels = np.zeros_like(summary.labels) if request.privacy else summary.labels
    return Rows.of(
        summary.rows,
        labels,
        site=request.site,
        data=os.path.realpath(request.data),
        out=os.path.realpath(request.out),
        is_coarse=summary.is_coarse,
        is_tested=is_tested,
        is_private=bool(request.privacy),
    )


def _unfit(request: Request, summary: Summary, kept: np.ndarray) -> np.ndarray:
    """The rows that may not be sent, as a mask."""
    if request.privacy:
        return ~np.isin(summary.labels, history.hashes(request.labels))
    labels, counts = np.unique(summary.labels[kept], return_counts=True)
    least = 1 if request.is_masked else request.min_rows or 1
    return summary.exposed | np.isin(summary.labels, labels[counts < least])


def _refusal(
    request: Request, source: Source, summary: Summary, numbers: np.ndarray
) -> FclkitError:
    held = summary.statistics.labels
    labels = listed(held[np.isin(history.hashes(held), summary.labels[numbers])].tolist())
    way = "Add --withhold to leave those rows out"
    way = "Withholding them leaves no row. Wait for more rows" if request.withhold else way
    if request.privacy:
        return FclkitError(
            f"{request.data} has labels that --labels lacks: {labels}. {way}, or mend the list."
        )
    items = [source.images["train"][at] for at in numbers] if source.images else [None]
    which = f"training row{'s' if len(numbers) > 1 else ''} "
    which += f"{listing([str(at + 1) for at in numbers], 20)}, counting from 1"
    if not isinstance(items[0], str | np.ndarray | None):
        which = listing([str(item) for item in items], 8)
    small = f", or a class has fewer than {request.min_rows} rows" if request.min_rows else ""
    return FclkitError(
        f"An upload of {request.data} would give away {counted(len(numbers), 'row')}, so none was "
        f"written: {which} (labelled {labels}). The leverage is above {leverage.LIMIT}, as with "
        f"a rare value, an outlier, a class of one row, or too few rows for the features{small}. "
        f"{way}, join a masked round with `fclkit offer`, or add --min-rows 1 to send everything."
    )


def _require_safe_difference(
    request: Request,
    summed: Callable[[np.ndarray, bool], Summary],
    summary: Summary,
    rows: Rows,
    kept: np.ndarray,
    overlapping: list[Rows],
) -> None:
    """This upload less an earlier one, or less all of them, is an upload too."""

    def could_show_more(then: history.Origin) -> bool:
        """Of two uploads of the same data, one that is masked or has all rows adds nothing."""
        return then.whole != rows.origin.whole or (then.is_tested and rows.origin.is_tested)

    held = [one for one in overlapping if one.origin.is_kept and could_show_more(one.origin)]
    shape = leverage.Shape.of(request.recipe, summary.statistics.width)
    for earlier in [[one] for one in held] + ([held] if len(held) > 1 else []):
        added = kept & ~rows.among(earlier)
        # Of the rows that are gone, the record knows only the labels.
        gone = np.concatenate([one.labels[~one.among([rows[kept]])] for one in earlier])
        counts = np.unique(np.concatenate([gone, rows.labels[added]]), return_counts=True)[1]
        needed = shape.rows_needed(len(counts))
        is_small = len(gone) and (counts.sum() < needed or counts.min() < shape.class_rows_needed)
        if is_small or (added.any() and summed(added, True).exposed.any()):
            raise FclkitError(
                f"{request.data} differs from the rows of {names_of(earlier)} in "
                f"{counted(counts.sum(), 'row')}, some of which whoever has these uploads could "
                "read by subtracting them. If the earlier upload was never sent, delete it. "
                "Otherwise wait for more rows and add --only-new, or add --min-rows 1."
            )


def _sent(data: str, rows: Rows, known: list[Rows], overlapping: list[Rows]) -> list[Rows]:
    """The uploads whose rows --only-new leaves out: those that are kept, but for the one remade."""

    def standing(uploads: list[Rows]) -> list[Rows]:
        if rows.origin.is_private:  # deleting an upload does not give its ε back
            return uploads
        return [one for one in uploads if one.origin.out != rows.origin.out and one.origin.is_kept]

    sent = standing(overlapping)
    own = standing([k for k in known if rows.is_of_site(k) or k.origin.data == rows.origin.data])
    if changed := [one for one in sent or own if not one.among([rows]).all()]:
        raise FclkitError(
            f"{data} lacks rows of {names_of(changed)}. If they were edited or rounded, they would "
            "count twice: --remove that upload from the model, delete it, and send the whole "
            "table. If the table has only new rows, give --all-new in place of --only-new."
        )
    if rows.among(sent).all():
        again = " If no model took one of those, delete it and run this again."
        raise FclkitError(
            f"Every row of {data} is in {names_of(sent)}, so there is nothing new."
            + ("" if rows.origin.is_private else again)
        )
    return sent


def names_of(uploads: list[Rows]) -> str:
    return listing(sorted({Path(one.origin.out).name for one in uploads}), most=8)
