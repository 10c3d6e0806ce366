"""What a table's columns are: the label, who holds a row, features, or mere row numbers."""

import csv
import io
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fclkit._utils.wording import listing
from fclkit.data.images import is_image
from fclkit.data.names import MISSING, PARTS, tidy
from fclkit.data.numbering import DISTINCT, is_sorted, numbers_rows
from fclkit.data.options import Options
from fclkit.data.readers.numbers import NUMBER
from fclkit.data.readers.sheets import NO_HEADER, Sheet, as_text
from fclkit.errors import FclkitError, unknown

ROLES = ("label", "client", "task", "group", "domain", "part")
BY_NAME = ("label", "client", "task")  # a column of such a name has that role unasked
NO_NAME = re.compile(r"(Unnamed: \d+)?")  # the latter is what pandas makes of the former
IDENTIFIER = re.compile(
    r"(?i:unnamed: 0(\.\d+)?|__index_level_\d+__|level_0|index|idx|nr\.?|#"
    r"|patient|subject|participant|mrn"
    r"|(.*[\W_])?(id|uuid)|id[\W_].*"
    r"|(row|record|sample|subject|patient|participant|case|serial|user|customer)"
    r"[\W_]?(id|no|nr|num|number|index)\.?)|.*[a-z]I[Dd]"
)
MOST_CELLS = 20_000  # that are kept to judge a column by its values, give or take a chunk


@dataclass(frozen=True)
class Roles:
    """Columns by their place in the header."""

    named: dict[str, int]  # those of ROLES that are read
    features: list[int]
    categories: list[int]  # among the features
    unnamed: list[int]  # these must be empty
    notes: tuple[str, ...]
    content: tuple[str, int] | None = None  # "text" or "image", and its column, if no features


def assigned(sheet: Sheet, options: Options, labelled: bool, needed: Sequence[str]) -> Roles:
    """`needed` names the features, if a model does. Then no column is judged."""
    if needed:
        named = _named(sheet, options, labelled, set()) if labelled else {}
        roles = _for_model(sheet, options, named, needed)
    else:
        roles = _judged(sheet, options, labelled)
    counts = Counter(sheet.header)
    if same := [sheet.header[at] for at in roles.features if counts[sheet.header[at]] > 1]:
        raise FclkitError(
            f"{sheet.path} has several columns called {same[0]!r}. Rename all but one."
        )
    if not labelled:
        return replace(roles, named={})
    split = _titles(sheet.header, set(roles.named.values()) - {roles.named["label"]})
    said = [f"Columns that say where a row belongs, and are no features: {split}."] if split else []
    if not (options.header or options.label):
        said.append(f"The labels are in the last column, which is column {len(sheet.header)}.")
    return replace(roles, notes=(*roles.notes, *said))


def _for_model(
    sheet: Sheet, options: Options, named: dict[str, int], needed: Sequence[str]
) -> Roles:
    header = sheet.header
    places = {name: at for at, name in enumerate(header)}
    if lacking := [name for name in needed if name not in places]:
        raise FclkitError(
            f"{sheet.path} lacks columns that the model needs: {listing(lacking)}. "
            f"It has: {listing(list(filter(None, header)))}. Add or rename them. "
            f"{NO_HEADER if options.header else ''}".strip()
        )
    features = [places[name] for name in needed]
    categories = [at for at in features if header[at] in options.categories]
    used = {*features, *named.values(), *_matches(header, options.label or "label")}
    passed = _titles(header, set(range(len(header))) - used)
    notes = (f"Columns passed over (not among the model's): {passed}.",) if passed else ()
    return Roles(named, features, categories, [], notes)


def _judged(sheet: Sheet, options: Options, labelled: bool) -> Roles:
    header = sheet.header
    if options.header:
        _require_header(sheet, options.label or "label")
    ignored, kept, categories = (
        sorted({at for name in getattr(options, key) for at in _found(sheet, key, name)})
        for key in ("ignore", "keep", "categories")
    )
    given = {key: name for key in ("text", "image") if (name := getattr(options, key))}
    contents = [(key, _found(sheet, key, name)[0]) for key, name in given.items()]
    wanted = {*kept, *categories}
    taken = [*ignored, *wanted, *(at for _, at in contents)]
    named = _named(sheet, options, labelled, set(taken))
    taken += set(named.values())
    if twice := Counter(taken) - Counter(range(len(header))):
        raise FclkitError(f"{_titles(header, twice)}: a column can have one role. Choose one.")
    rest = sorted(set(range(len(header))) - set(taken))
    for at in rest:
        values = {as_text(row[at]).lower() for row in sheet.top} - {""}
        if labelled and 2 * len(values & PARTS.keys()) > len(values):
            raise FclkitError(
                f"{sheet.path}: the column {header[at]!r} says which rows are for training. To use "
                f"that split, add {words(part=header[at])}. For another, add "
                f"{words(ignore=[*options.ignore, header[at]])}."
            )

    first = next(at for at, name in enumerate([*header, "end"]) if not NO_NAME.fullmatch(name))
    numbering = {
        at
        for at in rest
        if at < first or header[at] in sheet.index or IDENTIFIER.fullmatch(header[at])
    }
    pictures = [at for at in rest if sheet.top and all(_is_picture(row[at]) for row in sheet.top)]
    # A column of file names beside features is left to the user: it may only name the samples.
    if len(pictures) == 1 and not (contents or wanted):
        is_stored = not isinstance(sheet.top[0][pictures[0]], str)
        if is_stored or {*rest} <= {*numbering, *pictures}:
            contents = [("image", pictures[0])]
    if contents:
        if len(contents) > 1 or wanted:
            raise FclkitError(
                f"{options.given('text', 'image', 'keep', 'categories')} do not go together: a "
                "row's features come from its sentence, its image, or its other cells. Choose one."
            )
        passed = _titles(header, set(rest) - {contents[0][1]})
        said = f"Columns passed over, as the features come from {header[contents[0][1]]}: {passed}."
        return Roles(named, [], [], [], (said,) if passed else (), contents[0])

    unnamed = [at for at in rest if at not in numbering and NO_NAME.fullmatch(header[at])]
    others = sorted(set(rest) - numbering - set(unnamed))
    numbering |= _numbering(sheet, others)
    features, notes = sorted(wanted | set(others) - numbering), []
    if numbering:
        keep = [*options.keep, *(header[at] for at in sorted(numbering) if header[at])]
        how = f" To keep them as features, add {words(keep=keep)}." if keep else ""
        passed = _titles(header, numbering)
        notes.append(f"Columns passed over, as they number the rows: {passed}.{how}")
    if not features:
        only = f"{sheet.path} has no feature columns, only: {listing(header)}."
        other = "If a column holds sentences or names images, give it as text= or image=."
        raise FclkitError(" ".join([only, *notes, other]))
    _check_derived(sheet, features, categories)
    return Roles(named, features, categories, unnamed, tuple(notes))


def _is_picture(cell: Any) -> bool:
    """Whether a cell names an image file, or holds one: bare, or as Hugging Face stores it."""
    if isinstance(cell, bytes):
        return cell.startswith((b"\x89PNG", b"\xff\xd8"))
    return "bytes" in cell if isinstance(cell, dict) else is_image(Path(as_text(cell)))


def words(**options: Sequence[str]) -> str:
    """Options as they are typed in a shell, and in Python. Empty ones are left out."""
    flags, keywords = [], []
    for key, value in options.items():
        if value:
            names = [value] if isinstance(value, str) else value
            csv.writer(line := io.StringIO(), lineterminator="").writerow(names)
            flags.append(f"--{key} {shlex.quote(line.getvalue())}")
            keywords.append(f"{key}={value!r}")
    return f"{' '.join(flags)} (in Python: {', '.join(keywords)})"


def _titles(header: list[str], columns: Iterable[int]) -> str:
    return listing([header[at] or f"column {at + 1}" for at in sorted(columns)])


def _matches(header: list[str], name: str) -> list[int]:
    name = tidy(name).casefold()
    return [at for at, other in enumerate(header) if other.casefold() == name]


def _found(sheet: Sheet, key: str, name: str) -> list[int]:
    """Where the columns are that an option names. The user's own spelling decides among them."""
    header = sheet.header
    if found := _matches(header, name):
        return [at for at in found if header[at] == tidy(name)] or found
    error = unknown(f"column for {key},", name, filter(None, header))
    raise FclkitError(f"{sheet.path}: {error}")


def _named(sheet: Sheet, options: Options, labelled: bool, taken: set[int]) -> dict[str, int]:
    header, named = sheet.header, dict[str, int]()
    given = {role: getattr(options, role) for role in ROLES}
    if labelled and not options.header:
        given["label"] = options.label or _last_column(sheet)
    for role, name in given.items():
        if name and (labelled or _matches(header, name)):
            found = _found(sheet, role, name)
        else:  # a column may be called by its role, unless it has another
            others = {
                at for other in filter(None, given.values()) for at in _matches(header, other)
            }
            found = [at for at in _matches(header, name or role) if at not in taken | others]
            found = found if role in BY_NAME else []
        if len(found) > 1:
            raise FclkitError(
                f"{sheet.path} has several columns that could be the {role}: "
                f"{_titles(header, found)}. Rename all but one."
            )
        if found:
            named[role] = found[0]
    if labelled and "label" not in named:
        raise FclkitError(
            f"{sheet.path} has no column 'label'. Which one holds the labels? Name it with "
            "--label, or label= in a notebook. "
            f"The columns are: {listing(list(filter(None, header)))}. {NO_HEADER}"
        )
    return named


def _last_column(sheet: Sheet) -> str:
    """Where a table without a header has its labels, unless its cells cast doubt on that."""
    *others, last = ({as_text(row[at]) for row in sheet.top} for at in range(len(sheet.header)))
    is_varied = len(last) >= max(20, len(sheet.top) / 3)
    is_measured = is_varied and all(re.match(NUMBER, cell) for cell in last)
    if sheet.ends_empty:
        doubt = "its rows end in an empty cell, so the labels may be missing"
    elif is_measured and any(5 * len(other) <= len(last) for other in others):
        doubt = "its last column looks more like a measurement than like labels"
    else:
        return sheet.header[-1]
    raise FclkitError(
        f"{sheet.path} has no header, and {doubt}. Give the number of the column of labels, as in "
        f"{words(label=sheet.header[-1] if sheet.ends_empty else '1')}."
    )


def _require_header(sheet: Sheet, label: str) -> None:
    """Refuse a first row that is a sample. Columns may yet be called 400, 410 and so on."""
    header, labels = sheet.header, _matches(sheet.header, label)
    names = list(filter(None, header))
    is_numbered = names == [str(at) for at in range(len(names))]  # as pandas names an array's
    if is_numbered or (labels and label.casefold() == "label"):
        return

    def is_sample(at: int) -> bool:
        cells = [as_text(row[at]) for row in sheet.top]
        return header[at] in cells or bool(re.match(NUMBER, header[at]))

    if 2 * sum(map(is_sample, range(len(header)))) > len(header) and (
        not labels
        or any(header[labels[0]] in map(tidy, c.text(labels[0]).tolist()) for c in sheet.chunks())
    ):
        raise FclkitError(
            f"The first row of {sheet.path} is like the rows below it: {listing(names, most=8)}. "
            f"{NO_HEADER} If those are the columns' names, name the one of labels with --label."
        )


def _check_derived(sheet: Sheet, features: list[int], categories: list[int]) -> None:
    """Also against names that only another site's values would give."""
    starts = tuple(f"{sheet.header[at]}=" for at in categories)
    for name in (sheet.header[at] for at in features):
        if name.startswith(starts) or name.endswith(f"={MISSING}"):
            raise FclkitError(
                f"{sheet.path} has a column {name!r}, but such names are kept for categories and "
                "missing cells. Rename it."
            )


def _numbering(sheet: Sheet, columns: list[int]) -> set[int]:
    """The columns of whole numbers that are in order, or too close to be distinct by chance."""
    seen: dict[int, list[float]] = {
        at: [] for at in columns if _extended([], (as_text(row[at]) for row in sheet.top))
    }
    for chunk in sheet.chunks() if seen else ():
        seen = {
            at: values
            for at, values in seen.items()
            if _extended(values, chunk.text(at)[:MOST_CELLS].to_pylist())
        }
        if not seen or max(sum(map(len, seen.values())), chunk.rows[-1]) >= MOST_CELLS:
            break
    return {at for at, values in seen.items() if numbers_rows(values)}


def _extended(values: list[float], cells: Iterable[str]) -> bool:
    """Adds cells such as 7, 7.0 and P007 to `values`, and says if they may number the rows."""
    for cell in filter(None, map(str.strip, cells)):
        try:
            values.append(float(re.sub(r"^([^\W\d]|#)\D*(?=\d)", "", cell).replace(",", ".")))
        except ValueError:
            if cell != "NA":
                return False
        else:
            if not values[-1].is_integer():
                return False
    distinct = len(set(values))
    is_rising = distinct > 1 and is_sorted(values)
    return is_rising or distinct >= DISTINCT * len(values) - 1
