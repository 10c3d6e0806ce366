"""From a name or a path to a `Dataset`."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fclkit._utils.checks import Count, Seed, check
from fclkit._utils.digests import digest
from fclkit._utils.files import StrPath
from fclkit._utils.limits import check_size
from fclkit._utils.wording import listing
from fclkit.data.batches import Batch, Source
from fclkit.data.dataset import Dataset, rows_digest
from fclkit.data.names import (
    INTEGER,
    NAMES,
    canonical,
    check_dataset,
    named_source,
    require_distinct,
)
from fclkit.data.options import Options
from fclkit.data.screening import require_no_patient_numbers, with_columns
from fclkit.data.slices import Slice
from fclkit.data.source import open_source
from fclkit.data.splits import drawn
from fclkit.errors import FclkitError

TEST_SHARE = 0.2
DIGITS = re.compile(r"([0-9]+(?:\.[0-9]+)?)")

Part = dict[str, np.ndarray]  # x, y, and what else is known of each row


def load(
    dataset: StrPath,
    backbone: str = "auto",
    *,
    preprocessing: str | Mapping[str, Any] = "antialiased",
    size: int | None = None,
    precision: str = "float32",
    bits: int | None = None,
    device: str = "auto",
    blocks: bool = False,
    header: bool = True,
    label: str | None = None,
    text: str | None = None,
    image: str | None = None,
    part: str | None = None,
    domain: str | None = None,
    client: str | None = None,
    task: str | None = None,
    group: str | None = None,
    ignore: str | Sequence[str] | None = (),
    keep: str | Sequence[str] | None = (),
    categories: str | Sequence[str] | None = (),
    missing: str = "refuse",
    encoding: str | None = None,
    seed: int = 0,
    classes: int | None = None,
    per_class: int | None = None,
) -> Dataset:
    """Features and labels of a named dataset, a folder of class folders, a .npz file or a table.

    Data without a test part gets one: 20% of each class, with equal rows on one side.

    Parameters
    ----------
    dataset : str or path
        A name such as "digits" or "cifar100", or the path of a folder or a file.
    backbone : str
        The model that turns images or sentences into features, or "pixels".
    preprocessing : {"antialiased", "stretch", "checkpoint"} or dict
        How an image is brought to the backbone: stretched to the model's size with antialiasing,
        the same without, by the model's own evaluation transform, or by a dict of `size`, `crop`,
        `interpolation`, `mean` and `std`.
    size : int, optional
        An image's side in pixels, in place of the preprocessing's.
    precision : {"float32", "bfloat16"}
        What the backbone computes in. The second is faster on hardware that has it.
    bits : int, optional
        How many bits of 16-bit images the camera used. Dark ones are refused without it.
    device : str
        Where the backbone runs.
    blocks : bool
        Whether to add the features of a ResNet's or a ViT's inner blocks.
    header : bool
        Whether a table's first row names its columns. If not, they are called 1, 2 and so on,
        and the last one is the label unless `label` names another.
    label : str, optional
        A table's column of classes, if it is not called "label". Where folders lie in folders,
        "outer" or "inner" says which are the classes. With "inner", the outer ones are domains.
    text, image : str, optional
        The column of sentences, or that of images, as paths or as bytes. It passes the backbone,
        and takes the place of all other features.
    part : str, optional
        The column that says "train", "test" or "val".
    domain : str, optional
        The column that says which domain a row comes from.
    client, task : str, optional
        The columns that say who holds a row, and when, if they are not called so.
    group : str, optional
        A column, such as a patient's number, whose rows stay on one side of a drawn split.
    ignore : list of str, or str with commas
        Columns to pass over.
    keep : list of str, or str with commas
        Columns that are features, though they look like row numbers.
    categories : list of str, or str with commas
        Columns to one-hot encode, into columns called NAME=VALUE.
    missing : {"refuse", "indicate"}
        With "indicate", an empty, NA or infinite cell is 0, and a column NAME=(missing) marks it.
    encoding : str, optional
        That of a text file that is not Unicode, such as "cp1251".
    seed : int
        Draws the test part of data that has none, and the slice.
    classes, per_class : int, optional
        Cut the data to a slice: so many classes, with at most so many training rows each.

    Returns
    -------
    Dataset
        Its `notes` say what was passed over or made up.

    Examples
    --------
    >>> data = load("digits", classes=3)
    >>> len(data.classes), data.train_x.shape[1]
    (3, 64)
    """
    given = dict(locals())
    keywords = {key: given[key] for key in Options.model_fields}
    options = Options.checked(**keywords)
    dataset, seed = check_dataset(dataset), check("seed", seed, Seed)
    name = Path(os.path.abspath(dataset)).name  # noqa: PTH100 (a link keeps its own name)
    cut = Slice(
        check("classes", classes, Count | None), check("per_class", per_class, Count | None), seed
    )
    source = open_source(dataset, options, blocks=blocks, cut=cut)
    notes = list(source.notes)

    parts: dict[str, list[Batch]] = {"train": [], "val": [], "test": []}
    seen: set[Any] = set()
    inner = {key: bytearray() for key in parts}  # grown in place: too large to hold twice
    for batch in source.batches():
        if batch.blocks is not None:
            inner[batch.part] += batch.blocks.astype(np.float32, copy=False).tobytes()
        parts[batch.part].append(replace(batch, blocks=None))
        seen.update(np.unique(np.asarray(batch.y)).tolist())
        check_size(batch.x.shape[1], len(seen))
    if not parts["train"]:
        raise FclkitError(f"{dataset} has a test part but no training part. Add one.")
    if parts["val"] and parts["test"]:
        notes.append("The val part is not used, as there is a test part too.")
    scored = "test" if parts["test"] else "val"
    require_distinct({canonical(str(each)) for each in seen}, dataset)

    train, test = _joined(parts["train"]), _joined(parts[scored])
    for key, rows in (("train", train), (scored, test)):
        if rows and source.images:  # one by one, or NumPy would stack the arrays among them
            rows["images"] = np.fromiter(source.images[key], object)
        if inner[key]:
            rows["blocks"] = np.frombuffer(inner[key], np.float32).reshape(len(rows["x"]), -1)
    for key in train.keys() & {"client", "task", "domain"}:
        require_distinct(
            np.union1d(train[key], test.get(key, train[key][:0])).tolist(), dataset, f"{key}s"
        )
    order = _task_order(train["task"]) if "task" in train else []
    if late := sorted(set(test.get("task", ())) - set(order)):
        raise FclkitError(
            f"These tasks of {dataset} have test rows but no training rows: {listing(late)}. "
            "Add some, or remove those rows."
        )
    origin = _origin(dataset, source, options, [train, test] if cut else [])
    if cut and not source.images:
        train, test = _sliced(train, test, cut)
    if not test:
        groups = train.get("group")
        draw = partial(
            drawn,
            share=TEST_SHARE,
            seed=seed,
            x=train["x"],
            groups=groups,
            images=train.get("images"),
        )
        held, said = draw(_strata(train, "task"))
        if "domain" in train:
            # Scenarios that were saved on nested folders index the first draw, so it stands there
            # unless it leaves a class of some domain without test rows.
            strata = _strata(train, "task", "domain")
            if options.domain or len(set(strata[held])) < len(set(strata)):
                held, said = draw(strata)
        if not held.any():
            within = " in one task" if "task" in train else ""
            units = "rows" if groups is None else "groups"
            raise FclkitError(
                f"No class of {dataset} has two {units}{within}, so none can be held out for "
                "testing. Check that the labels are classes, and not identifiers or measurements."
            )
        train, test = ({key: rows[mask] for key, rows in train.items()} for mask in (~held, held))
        notes.append(
            f"{name} has no test part, so {TEST_SHARE:.0%} of each class ({held.sum():,} of "
            f"{len(held):,} rows) was held out with seed {seed}.{said}"
        )
    for key in train.keys() & {"y", "client", "task", "domain"}:
        both = _integers_if_all(np.concatenate([train[key], test[key]]))
        train[key], test[key] = np.split(both, [len(train[key])])
    if order and train["task"].dtype.kind == "U":
        notes.append(f"The tasks run in this order: {listing(order)}. Number them for another.")
        if order != sorted(order):  # a scenario sorts them
            for rows in (train, test):
                rows["task"] = np.argsort(order)[np.searchsorted(sorted(order), rows["task"])]
    if untrained := [str(each) for each in np.setdiff1d(test["y"], train["y"])]:
        notes.append(f"These classes have test rows but no training rows: {listing(untrained)}.")
    if cut:
        notes.append(
            f"This is a slice of {name} ({cut}, seed {seed}): {len(np.unique(train['y']))} "
            f"classes, {len(train['y']):,} training rows and {len(test['y']):,} test rows."
        )
    dtype = np.result_type(train["x"], test["x"])
    again = partial(load, dataset, **keywords, **vars(cut), blocks=True)
    has_images = bool(source.images) and not source.is_text

    data = Dataset(
        train["x"].astype(dtype, copy=False),
        train["y"],
        test["x"].astype(dtype, copy=False),
        test["y"],
        name=name,
        backbone=source.backbone,
        backbone_s=sum(batch.seconds for batch in parts["train"] + parts[scored]),
        notes=tuple(notes),
        class_names=source.class_names,
        image_shape=source.image_shape,
        columns=source.columns,
        train_client=train.get("client"),
        train_task=train.get("task"),
        test_task=test.get("task"),
        train_group=train.get("group"),
        train_domain=train.get("domain"),
        test_domain=test.get("domain"),
        train_blocks=train.get("blocks"),
        test_blocks=test.get("blocks"),
        block_widths=source.block_widths,
        reload=again if has_images and not blocks and source.backbone != "pixels" else None,
        train_images=list(train["images"]) if has_images else None,
        test_images=list(test["images"]) if has_images else None,
        slice=str(cut),
        is_named=dataset in NAMES,
    )
    if origin:
        origin = digest([origin, str(cut)]) if cut else origin
        data = replace(data, origin=(origin, data.fingerprint))
    require_no_patient_numbers(data, options.keep)
    return with_columns(data)


def _origin(dataset: str, source: Source, options: Options, uncut: list[Part]) -> str:
    """A hash of the data before any slice, or nothing if the rows that are kept tell as much."""
    if dataset in NAMES:
        is_own = ":" in source.backbone or Path(options.backbone).is_dir()  # its name says little
        is_usual = not (is_own or options.given("preprocessing", "size", "precision"))
        return named_source(dataset, source.backbone if is_usual else source.description)
    if source.uncut:
        return digest([source.uncut, source.description])
    parts = [(part["x"], part["y"]) for part in uncut if part]
    return rows_digest(parts, source.columns is not None) if parts else ""


def _joined(batches: list[Batch]) -> Part:
    each = [{"x": batch.x, "y": np.asarray(batch.y), **batch.roles} for batch in batches]
    rows = {key: np.concatenate([one[key] for one in each]) for key in (each[0] if each else ())}
    if rows and rows["y"].dtype.kind == "U":
        labels, codes = np.unique(rows["y"], return_inverse=True)
        rows["y"] = np.array([canonical(label) for label in labels.tolist()])[codes]
    return rows


def _sliced(train: Part, test: Part, cut: Slice) -> tuple[Part, Part]:
    labels = _integers_if_all(np.concatenate([part["y"] for part in (train, test) if part]))
    masks = cut.masks(
        dict(zip(("train", "test"), np.split(labels, [len(train["y"])]), strict=True))
    )
    train = {key: rows[masks["train"]] for key, rows in train.items()}
    kept = masks["test"].any()  # if not, a test part is held out
    return train, {key: rows[masks["test"]] for key, rows in test.items() if kept}


def _strata(rows: Part, *within: str) -> np.ndarray:
    """Classes within tasks or domains, if there are any, so that each of those gets test rows."""
    keys = [_integers_if_all(rows[key]) for key in ("y", *within) if key in rows]
    codes = [np.unique(key, return_inverse=True)[1] for key in keys]
    return np.ravel_multi_index(codes, [code.max() + 1 for code in codes])


def _integers_if_all(values: np.ndarray) -> np.ndarray:
    """Text becomes integers only if all of it would be written the same again: 7, but not 007."""
    if values.dtype.kind == "U" and all(map(INTEGER.fullmatch, np.unique(values).tolist())):
        return values.astype(np.int64)
    return values


def _task_order(tasks: np.ndarray) -> list[str]:
    """By number if they differ in one, as t2 and t10 do; else as the table has them, or by name."""
    runs = tasks[np.r_[True, tasks[1:] != tasks[:-1]]].tolist()
    pieces = {name: DIGITS.split(name) for name in runs}  # text, a number, text, ...
    is_numbered = len({tuple(each[::2]) for each in pieces.values()}) == 1
    if len(runs) == len(pieces) and not (is_numbered and len(pieces[runs[0]]) == 3):
        return runs
    keys = {
        name: [float(piece) if at % 2 else piece for at, piece in enumerate(each)]
        for name, each in pieces.items()
    }
    return sorted(keys, key=keys.__getitem__)
