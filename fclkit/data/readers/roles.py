"""What a table's columns are: the label, who holds a row, features, or mere row numbers."""

import csv
import io
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import pdtr

from fclkit._utils.wording import listing
from fclkit.data.names import MISSING, tidy
from fclkit.data.options import Options
from fclkit.data.readers import decoding
from fclkit.data.readers.sheets import Sheet, as_text
from fclkit.errors import FclkitError, unknown

NO_NAME = re.compile(r"(Unnamed: \d+)?")  # the latter is what pandas makes of the former
IDENTIFIER = re.compile(
    r"(?i:unnamed: 0(\.\d+)?|__index_level_\d+__|level_0|index|idx|nr\.?|#"
    r"|patient|subject|participant|mrn"
    r"|(.*[\W_])?(id|uuid)|id[\W_].*"
    r"|(row|record|sample|subject|patient|participant|case|serial|user|customer)"
    r"[\W_]?(id|no|nr|num|number|index)\.?)|.*[a-z]I[Dd]"
)
DISTINCT = 0.9  # the share of distinct values, which leaves room for a few repeated rows
FEWEST_RUNS = 20  # of one length, as in 1, 1, 2, 2, …; fewer may be the levels of an experiment
FEWEST_ROWS = 8  # by which a column's values are judged
MOST_CELLS = 20_000  # that are kept to judge them, give or take a chunk
CHANCE = 0.003  # just above that of 8 draws from 8 values being distinct


@dataclass(frozen=True)
class Roles:
    """Columns by their place in the header."""

    named: dict[str, int]  # the label, client, task and group, of those that are read
    features: list[int]
    categories: list[int]  # among the features
    unnamed: list[int]  # these must be empty
    notes: tuple[str, ...]


def assigned(sheet: Sheet, options: Options, labelled: bool, needed: Sequence[str]) -> Roles:
    """`needed` names the features, if a model does. Then no column is judged."""
    header, notes = sheet.header, []
    if needed:
        places = {name: at for at, name in enumerate(header)}
        if lacking := [name for name in needed if name not in places]:
            raise FclkitError(
                f"{sheet.path} lacks columns that the model needs: {listing(lacking)}. "
                f"It has: {listing(list(filter(None, header)))}. Add or rename them.{_hint(sheet)}"
            )
        features, unnamed = [places[name] for name in needed], []
        categories = [at for at in features if header[at] in options.categories]
        named = _named(sheet, options, labelled, set()) if labelled else {}
        used = {*features, *named.values(), *_matches(header, options.label or "label")}
        if passed := _titles(header, (at for at in range(len(header)) if at not in used)):
            notes.append(f"Columns passed over (not among the model's): {passed}.")
    else:
        _check_is_header(sheet)
        ignored, kept, categories = (
            sorted({at for name in getattr(options, key) for at in _found(sheet, key, name)})
            for key in ("ignore", "keep", "categories")
        )
        wanted = {*kept, *categories}
        named = _named(sheet, options, labelled, {*ignored, *wanted})
        if twice := Counter([*ignored, *wanted, *set(named.values())]) - Counter(
            range(len(header))
        ):
            raise FclkitError(f"{_titles(header, twice)}: a column can have one role. Choose one.")
        settled = {*ignored, *wanted, *named.values()}
        rest = [at for at in range(len(header)) if at not in settled]
        first = next(at for at, name in enumerate([*header, "end"]) if not NO_NAME.fullmatch(name))
        numbering = {
            at
            for at in rest
            if at < first or header[at] in sheet.index or IDENTIFIER.fullmatch(header[at])
        }
        unnamed = [at for at in rest if at not in numbering and NO_NAME.fullmatch(header[at])]
        others = sorted(set(rest) - numbering - set(unnamed))
        numbering |= _numbering(sheet, others)
        features = sorted(wanted | set(others) - numbering)
        if numbering:
            keep = [*options.keep, *(header[at] for at in sorted(numbering) if header[at])]
            how = f" To keep them as features, add {words(keep=keep)}." if keep else ""
            passed = _titles(header, numbering)
            notes.append(f"Columns passed over, as they number the rows: {passed}.{how}")
        if not features:
            only = f"{sheet.path} has no feature columns, only: {listing(header)}."
            raise FclkitError(" ".join([only, *notes]))
        _check_derived(sheet, features, categories)

    counts = Counter(header)
    if same := [header[at] for at in features if counts[header[at]] > 1]:
        raise FclkitError(
            f"{sheet.path} has several columns called {same[0]!r}. Rename all but one."
        )
    if labelled and (split := _titles(header, set(named.values()) - {named["label"]})):
        notes.append(f"Columns that say where a row belongs, and are no features: {split}.")
    return Roles(named if labelled else {}, features, categories, unnamed, tuple(notes))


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


def _hint(sheet: Sheet) -> str:
    is_garbled = sheet.is_undeclared and not "".join(sheet.header).isascii()
    return f" The file is not UTF-8. {decoding.MEND}" if is_garbled else ""


def _matches(header: list[str], name: str) -> list[int]:
    name = tidy(name).casefold()
    return [at for at, other in enumerate(header) if other.casefold() == name]


def _found(sheet: Sheet, key: str, name: str) -> list[int]:
    """Where the columns are that an option names. The user's own spelling decides among them."""
    header = sheet.header
    if found := _matches(header, name):
        return [at for at in found if header[at] == tidy(name)] or found
    error = unknown(f"column for {key},", name, filter(None, header))
    raise FclkitError(f"{sheet.path}: {error}{_hint(sheet)}")


def _named(sheet: Sheet, options: Options, labelled: bool, taken: set[int]) -> dict[str, int]:
    header, named = sheet.header, dict[str, int]()
    given = {role: getattr(options, role) for role in ("label", "client", "task", "group")}
    for role, name in given.items():
        if name and (labelled or _matches(header, name)):
            found = _found(sheet, role, name)
        else:  # a column may be called by its role, unless it has another
            others = {
                at for other in filter(None, given.values()) for at in _matches(header, other)
            }
            found = [at for at in _matches(header, name or role) if at not in taken | others]
            found = [] if role == "group" else found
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
            f"The columns are: {listing(list(filter(None, header)))}."
        )
    return named


def _check_is_header(sheet: Sheet) -> None:
    names = list(filter(None, sheet.header))
    numbered = names == [str(at) for at in range(len(names))]  # as pandas names an array's columns
    if not numbered and all(re.fullmatch(r"[-+\d.,e]*\d", name) for name in names):
        raise FclkitError(
            f"{sheet.path} starts with numbers. Add a first row that names the columns."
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
    return {at for at, values in seen.items() if _numbers_rows(values)}


def _numbers_rows(values: list[float]) -> bool:
    counts = np.unique(values, return_counts=True)[1]
    if len(counts) < FEWEST_ROWS:
        return False
    if _is_sorted(values):
        is_even = len(counts) >= FEWEST_RUNS and np.ptp(counts[1:-1]) == 0
        return bool(is_even or len(counts) >= DISTINCT * len(values))
    # How likely so few repeats are among draws from this range.
    span = np.ptp(values) + 1
    expected = len(values) + span * np.expm1(len(values) * np.log1p(-1 / span))
    if len(counts) < len(values):
        return bool(pdtr(len(values) - len(counts), expected) < CHANCE**3)
    return bool(np.prod(1 - np.arange(len(values)) / span) < CHANCE)


def _is_sorted(values: list[float]) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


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
    is_rising = distinct > 1 and _is_sorted(values)
    return is_rising or distinct >= DISTINCT * len(values) - 1
