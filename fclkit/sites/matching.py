"""How sites that never met come to agree: on labels, columns and features."""

from collections.abc import Sequence

import numpy as np

from fclkit._utils.progress import note
from fclkit._utils.rules import MAX_LABEL
from fclkit._utils.wording import counted, listing
from fclkit.analytic.arrangement import label_text, relabelled, with_columns
from fclkit.analytic.statistics import Statistics
from fclkit.analytic.stored import Contents
from fclkit.data.loading import INTEGER
from fclkit.data.names import tidy
from fclkit.errors import FclkitError


def label_texts(labels: np.ndarray) -> np.ndarray:
    texts = [label_text(label) for label in labels.tolist()]
    if len(longest := max(texts, key=len, default="")) > MAX_LABEL:
        raise FclkitError(
            f"The label {longest[:40]!r}... is past the limit of {MAX_LABEL:,} characters. "
            "Check that the label column holds classes."
        )
    return np.array(texts, dtype=str)


def with_text_labels(statistics: Statistics) -> Statistics:
    return relabelled(statistics, label_texts(statistics.labels))


def with_plain_labels(statistics: Statistics) -> Statistics:
    """Integer labels if that changes no label's text, and otherwise text."""
    texts = label_texts(statistics.labels).tolist()
    if all(map(INTEGER.fullmatch, texts)):
        return relabelled(statistics, np.array([int(text) for text in texts], dtype=np.int64))
    return with_text_labels(statistics)


def added(first: Statistics, second: Statistics) -> Statistics:
    """The sum. Its labels are integers if both sides have such numbers, and otherwise text."""
    parts = [first, second]
    if all(part.labels.dtype.kind in "if" for part in parts):
        parts = [with_plain_labels(part) for part in parts]
    if any(part.labels.dtype.kind != "i" for part in parts):
        parts = [with_text_labels(part) for part in parts]
    return parts[0] + parts[1]


def positions(have: Sequence[str], want: Sequence[str]) -> list[int]:
    # A model from Python has its names as pandas read them, stray spaces included.
    place = {tidy(name): at for at, name in enumerate(have)}
    return [place[tidy(name)] for name in want]


def reordered(statistics: Statistics, have: list[str] | None, want: list[str] | None) -> Statistics:
    """The statistics of the same rows with their columns in the order `want`."""
    if have is None or want is None or have == want:
        return statistics
    return with_columns(statistics, positions(have, want))


def require_same_recipe(name: str, own: Contents, other_name: str, other: Contents) -> None:
    if own.recipe != other.recipe:
        raise FclkitError(
            f"{name} is of {own.recipe}, but {other_name} is of {other.recipe}. "
            "Give every site the same --method, --grid and --backbone."
        )


def require_same_features(
    name: str, features: dict[str, str] | None, other_name: str, other: Contents
) -> None:
    if features is None or other.features is None or features == other.features:
        return
    keys = [k for k in features | other.features if features.get(k) != other.features.get(k)]
    own, others = (
        ", ".join(f"{key} {side[key]!r}" for key in keys if key in side) or "none of that"
        for side in (features, other.features)
    )
    raise FclkitError(
        f"The features differ: {name} has {own}, but {other_name} has {others}. "
        "Use the same kind of data, and for images the same --backbone."
    )


def require_same_columns(
    name: str, columns: Sequence[str] | None, width: int, other_name: str, other: Contents
) -> None:
    if columns is not None and other.columns is not None:
        own, others = set(map(tidy, columns)), set(map(tidy, other.columns))
        sides = [(name, sorted(own - others)), (other_name, sorted(others - own))]
        if only := [f"only {side} has {listed(names)}" for side, names in sides if names]:
            raise FclkitError(
                f"The columns of {name} and {other_name} differ: {'; '.join(only)}. "
                "Rename, add or remove columns so that both have the same, in any order."
            )
        if max(width, len(other.columns)) > len(own):
            raise FclkitError(
                f"In {name} or {other_name}, two column names differ only by spaces. Rename one."
            )
    elif width != (wanted := other.recipe.given_width(len(other.statistics.gram))):
        raise FclkitError(
            f"{name} has {width:,} features, but {other_name} has {wanted:,}. "
            "Use the same columns, and for images the same --backbone."
        )
    elif columns is not None or other.columns is not None:
        nameless = name if columns is None else other_name
        note(f"There are no column names in {nameless}, so columns are matched by position.")


def listed(values: Sequence[object]) -> str:
    return listing([repr(value) for value in values], most=8)


def described(statistics: Statistics) -> str:
    rows, (classes, width) = int(statistics.counts.sum()), statistics.sums.shape
    return f"{counted(rows, 'row')}, {counted(classes, 'class')}, {counted(width, 'feature')}"
