"""How sites that never met come to agree: on labels, columns and features."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import torch

from fclkit._utils.wording import counted, listed
from fclkit.afcl.sums import Statistics
from fclkit.closed_form.arrangement import label_texts, relabelled, with_columns
from fclkit.data.names import INTEGER, MISSING, canonical, require_distinct, tidy
from fclkit.errors import FclkitError
from fclkit.sites.model import Contents, Model, Upload

Kind = TypeVar("Kind", bound=Contents)


def changed(contents: Kind, change: Callable[[Statistics], Statistics]) -> Kind:
    """A model's remainder has the classes and columns of its statistics, and so follows them."""
    if remainder := getattr(contents, "remainder", None):
        contents = contents.but(remainder=change(remainder))
    return contents.but(statistics=change(contents.statistics))


def emptied(statistics: Statistics) -> Statistics:
    """The sums of no rows, with these classes and this width."""
    return replace(statistics.each(torch.zeros_like), noise=None)


def plain(contents: Kind) -> Kind:
    """With integer labels if that changes no label's text, and otherwise with text."""
    texts = label_texts(contents.statistics.labels)
    labels = list(map(int, texts)) if all(map(INTEGER.fullmatch, texts)) else texts
    return changed(contents, lambda part: relabelled(part, labels))


def with_names(contents: Kind, columns: list[str]) -> Kind:
    have = contents.columns or columns
    return changed(contents, lambda part: with_columns(part, have, columns)).but(columns=columns)


def without_unused_columns(contents: Kind) -> Kind:
    """A category that no row has any more would still tell of the rows that had it."""
    if not contents.columns:
        return contents
    used = zip(contents.columns, contents.statistics.diagonal.tolist(), strict=True)
    kept = [name for name, size in used if size or not is_derived(name, contents)]
    return with_names(contents, kept or contents.columns)


def aligned(model: Model, upload: Upload) -> tuple[Model, Statistics]:
    """The model with every column of either, and the upload's sums in the model's terms."""
    if model.columns and upload.columns:
        # A model from Python has its names as pandas read them, stray spaces included.
        spelling = {_plain_name(name, upload): name for name in model.columns}
        names = [spelling.get(_plain_name(name, upload), name) for name in upload.columns]
        model = with_names(model, [*dict.fromkeys(model.columns + names)])
        upload = with_names(upload.but(columns=names), model.columns or [])
    known = label_texts(model.statistics.labels)
    spelling = {canonical(text): text for text in known} | {text: text for text in known}
    given = label_texts(upload.statistics.labels)
    labels = [spelling.get(text) or spelling.get(canonical(text), text) for text in given]
    labels = labels if len(set(labels)) == len(labels) else given
    if model.statistics.labels.dtype.kind in "if" and all(map(INTEGER.fullmatch, labels)):
        return plain(model), relabelled(upload.statistics, list(map(int, labels)))
    model = changed(model, lambda part: relabelled(part, known))
    return model, relabelled(upload.statistics, labels)


def require_one_spelling(before: Model, after: Model, where: str) -> None:
    """Of the labels and the categories that an upload brings."""
    lists = {"labels": [label_texts(one.statistics.labels) for one in (before, after)]}
    for column in after.categories:
        lists[f"values of {column!r}"] = [values(one, column) for one in (before, after)]
    for what, (known, now) in lists.items():
        require_distinct(now, where, what, known)


def values(contents: Contents, column: str) -> list[str]:
    names = [name for name in contents.columns or [] if name.startswith(f"{column}=")]
    return [name.removeprefix(f"{column}=") for name in names]


def is_derived(name: str, contents: Contents) -> bool:
    """Whether this column marks a category or a gap, and so exists only if some row has that."""
    return _origin(name, contents.categories) != name


def _origin(name: str, categories: Sequence[str]) -> str:
    """The table's column that this one was made from, which may be itself."""
    made_from = (column for column in categories if name.startswith(f"{column}="))
    return next(made_from, name.removesuffix(f"={MISSING}"))


def _plain_name(name: str, upload: Upload) -> str:
    column = _origin(name, upload.categories)
    return tidy(name) if column == name else f"{column}={canonical(name[len(column) + 1 :])}"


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
        f"The features differ: {name} has {own}, but {other_name} has {others}. Use the same kind "
        "of data, and name a table's column of sentences or images with --text or --image. Give "
        "the same --backbone, --size, --precision and --preprocessing ('bilinear' alone is "
        "--preprocessing stretch)."
    )


def require_same_columns(name: str, upload: Contents, other_name: str, model: Contents) -> None:
    """Of the tables themselves: a category or a missing cell need not occur at every site."""
    categories = [*upload.categories, *model.categories]

    def sources(names: list[str]) -> set[str]:
        pairs = ((name, _origin(name, categories)) for name in names)
        return {
            f"{of} (categories)" if of != n and of in categories else tidy(of) for n, of in pairs
        }

    own, others = sources(upload.columns or []), sources(model.columns or [])
    sides = [(name, sorted(own - others)), (other_name, sorted(others - own))]
    if only := [f"only {side} has {listed(names)}" for side, names in sides if names]:
        raise FclkitError(
            f"The columns of {name} and {other_name} differ: {'; '.join(only)}. Give every site "
            "the same columns, in any order, and the same --categories, --ignore and --keep."
        )
    if any(len(set(map(tidy, one))) < len(one) for one in (upload.columns, model.columns) if one):
        raise FclkitError(
            f"In {name} or {other_name}, two column names differ only by spaces. Rename one."
        )


def require_same_width(name: str, width: int, other_name: str, model: Model) -> None:
    if width != (wanted := model.recipe.given_width(model.statistics.width)):
        raise FclkitError(
            f"{name} has {width:,} features, but {other_name} has {wanted:,}. "
            "Use the same columns, and for images the same --backbone."
        )


def unnamed(without: str, named: str, columns: list[str]) -> FclkitError:
    return FclkitError(
        f"There are no column names in {without}, but {named} has: {listed(columns)}. Use a "
        "table with these names or, if the columns are in this very order, add --same-order."
    )


def described(statistics: Statistics) -> str:
    sizes = {"row": statistics.rows, "class": len(statistics.labels), "feature": statistics.width}
    if statistics.noise:
        del sizes["row"]
    return ", ".join(counted(size, noun) for noun, size in sizes.items())
