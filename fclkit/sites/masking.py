"""A site's sums into a masked upload, and a round's masked uploads into their total."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from fclkit._utils.wording import listed, listing
from fclkit.afcl.sums import Statistics
from fclkit.closed_form.arrangement import with_columns
from fclkit.closed_form.recipe import Recipe
from fclkit.closed_form.triangles import pack, packed_size, unpack
from fclkit.errors import FclkitError
from fclkit.sites import masks, matching, noise, stored
from fclkit.sites.model import Masked, Upload
from fclkit.sites.offers import Agreement
from fclkit.sites.soundness import flaw

MAX_BYTES = 2**30  # of one masked upload


def masked(upload: Upload, agreement: Agreement) -> Masked:
    """The upload with the round's classes and columns, its share of any noise, and its masks."""
    recipe, sites, site = upload.recipe, len(agreement.offers), str(upload.site)
    numbers = _numbers(recipe)
    needed = 8 * numbers.words * sum(_sizes(recipe, agreement.width, len(agreement.labels)))
    if needed > MAX_BYTES:
        raise FclkitError(
            f"A masked upload would take {needed / 2**30:,.1f} GiB, past the limit of "
            f"{MAX_BYTES / 2**30:g}. Use fewer features, or a method that sends less."
        )
    own = with_columns(upload.statistics, upload.columns or [], agreement.columns or [])
    own = own.over(np.array(agreement.labels))
    if upload.privacy:
        own = noise.added(own, upload.privacy, shares=sites)
    values = _flat(own, recipe)
    is_blurred = (own.diagonal > 0) & (own.diagonal < numbers.step * 2**53)
    if np.abs(values).max() >= numbers.largest / sites or (is_blurred.any() and not recipe.step):
        raise FclkitError(
            "The sums are too large or too small for a masked round, which takes values from about "
            "1e-45 to 1e30. Rescale those columns, by the same factor at every site."
        )
    keys = [bytes.fromhex(agreement.key(offer)) for offer in agreement.offers]
    secret, context = agreement.secret(site), agreement.round.id.encode()
    try:
        words = masks.masked(numbers.encode(values), secret, keys, context)
    except ValueError:
        raise FclkitError(
            "A key of this round is damaged. Have all sites make new offers."
        ) from None
    return Masked(
        **agreement.contents.description(),
        site=site,
        batch=upload.batch,
        round=agreement.round,
        labels=agreement.labels,
        width=agreement.width,
        noise=own.noise,
        words=words,
    )


def uploads(paths: Sequence[Path]) -> Iterator[tuple[str, Upload, int]]:
    """Each plain upload and each round's total, with its name and its number of files."""
    plain, rounds = [], defaultdict[str, list[tuple[Path, Masked]]](list)
    for path in paths:
        if stored.peek(path).get("kind") == Masked.kind:
            part = stored.read_masked(path, with_words=False)
            rounds[part.round.id].append((path, part))
        else:
            plain.append(path)
    for path in plain:  # first, since one of them may be a round's upload that is cut short
        yield str(path), stored.read(path, Upload), 1
    _require_whole([*rounds.values()])
    for files in rounds.values():
        name = f"the round of {_names(files)}"
        yield name, _total(name, files), len(files)


def _require_whole(rounds: list[list[tuple[Path, Masked]]]) -> None:
    gaps = []
    for files in rounds:
        sites = Counter(part.site for _, part in files)
        if twice := [(path, part) for path, part in files if sites[part.site] > 1]:
            raise FclkitError(
                f"A site's masked upload is given twice: {_names(twice)}. Give each only once."
            )
        if missing := [site for site in files[0][1].round.sites if site not in sites]:
            gaps.append(f"The round of {_names(files)} is missing the sites {listed(missing)}.")
    if gaps:
        foreign = "These uploads are from different rounds. " if len(rounds) > 1 else ""
        raise FclkitError(
            f"{foreign}{' '.join(gaps)} The masks cancel only if all uploads of a round are given "
            "together. If a site dropped out, the others run `fclkit client` again, with "
            "--without and its name."
        )


def _total(name: str, files: list[tuple[Path, Masked]]) -> Upload:
    first, own = files[0][1], {"site", "batch", "overlaps"}
    recipe, numbers = first.recipe, _numbers(first.recipe)
    sizes = _sizes(recipe, first.width, len(first.labels))

    def words(path: Path) -> np.ndarray:
        part = stored.read_masked(path)
        is_alike = part.model_dump(exclude=own) == first.model_dump(exclude=own)
        if not is_alike or part.words.shape != (sum(sizes), numbers.words):
            raise stored.damaged(path, f"it does not fit {name}")
        return part.words

    values = numbers.decode(masks.total(words(path) for path, _ in files))
    gram, sums, squares, counts, zero = torch.from_numpy(values).split(sizes)
    classes = len(first.labels)
    by_class = (
        dict(zip(first.labels, squares.view(classes, -1), strict=True)) if len(squares) else {}
    )
    total = Statistics(
        unpack(gram), sums.view(classes, -1), counts.long(), np.array(first.labels), by_class
    )
    total = replace(total, noise=first.noise and first.noise * len(files))
    if why := "its masks do not cancel" if zero.any() else flaw(total, recipe):
        raise FclkitError(
            f"No data could give the total of {name}, since {why}. One of its uploads is damaged, "
            "and the masks hide which. Make a new round."
        )
    overlaps = sorted({key for _, part in files for key in part.overlaps})
    upload = Upload(**first.description(), statistics=total, round=first.round, overlaps=overlaps)
    return matching.plain(upload)


def _numbers(recipe: Recipe) -> masks.FixedPoint:
    """640 bits hold products from those of float32's smallest value up to those of 1e30.

    So sites need not agree on a range. The dead features of a text encoder are as small as 1e-33.
    """
    return masks.FixedPoint(1, recipe.step**2) if recipe.step else masks.FixedPoint(10, 2.0**-384)


def _sizes(recipe: Recipe, width: int, classes: int) -> list[int]:
    """Of the parts of `_flat`."""
    return [packed_size(width), classes * width, classes * recipe.class_size(width), classes, 1]


def _flat(own: Statistics, recipe: Recipe) -> np.ndarray:
    """All sums as one vector. It ends with a 0, by which the server sees that the masks cancel."""
    nothing = own.gram.new_zeros(recipe.class_size(own.width))
    squares = [own.squares.get(label, nothing) for label in own.labels.tolist()]
    parts = [pack(own.gram), own.sums.flatten(), *squares, own.counts, own.gram.new_zeros(1)]
    return torch.cat(parts).numpy()


def _names(files: list[tuple[Path, Masked]]) -> str:
    return listing([str(path) for path, _ in files], most=8)
