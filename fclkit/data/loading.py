"""From a name or a path to a `Dataset`."""

import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fclkit._utils.files import StrPath
from fclkit._utils.rules import COUNT, SEED, check_size
from fclkit._utils.wording import listing
from fclkit.data.batches import Batch
from fclkit.data.dataset import Dataset, held_out
from fclkit.data.names import check_dataset, look_alikes
from fclkit.data.options import Options
from fclkit.data.slices import Slice
from fclkit.data.source import open_source
from fclkit.errors import FclkitError

TEST_SHARE = 0.2
INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")

Rows = dict[str, np.ndarray]  # x, y, and what else is known of each row


def load(
    dataset: StrPath,
    backbone: str = "auto",
    *,
    label: str | None = None,
    device: str = "auto",
    seed: int = 0,
    blocks: bool = False,
    classes: int | None = None,
    per_class: int | None = None,
) -> Dataset:
    """Features and labels of a named dataset, a folder of class folders, a .npz file or a table.

    `backbone` turns images into features on `device`, and `blocks` adds a ResNet's inner ones.
    `label` names a table's label column. `seed` draws the test part of data that has none,
    and the slice: `classes` of the classes, with at most `per_class` training rows each.
    """
    dataset, seed = check_dataset(dataset), SEED.check("seed", seed)
    name = Path(os.path.abspath(dataset)).name  # noqa: PTH100 (a link keeps its own name)
    cut = Slice(
        None if classes is None else COUNT.check("classes", classes),
        None if per_class is None else COUNT.check("per_class", per_class),
        seed,
    )
    options: dict[str, Any] = {"backbone": backbone, "label": label, "device": device}
    source = open_source(dataset, Options.checked(**options), blocks=blocks, cut=cut)
    notes = list(source.notes)

    parts: dict[str, list[Batch]] = {"train": [], "val": [], "test": []}
    seen: set[Any] = set()
    inner = {part: bytearray() for part in parts}  # grown in place: too large to hold twice
    for batch in source.batches():
        if batch.blocks is not None:
            inner[batch.part] += batch.blocks.astype(np.float32, copy=False).tobytes()
        parts[batch.part].append(replace(batch, blocks=None))
        seen.update(np.unique(np.asarray(batch.y)).tolist())
        check_size(batch.x.shape[1], len(seen))
    if not parts["train"]:
        raise FclkitError(f"{dataset} has a test part but no training part. Add one.")
    if parts["val"]:
        notes.append("The val folder is not used, as there is a test folder too.")

    train, test = _joined(parts["train"]), _joined(parts["test"])
    for part, rows in (("train", train), ("test", test)):
        if rows and source.images:  # one by one, or NumPy would stack the arrays among them
            rows["images"] = np.fromiter(source.images[part], object)
        if inner[part]:
            rows["blocks"] = np.frombuffer(inner[part], np.float32).reshape(len(rows["x"]), -1)
    if cut and not source.images:
        train, test = _sliced(train, test, cut)
    if not test:
        held = held_out(_strata(train), TEST_SHARE, seed)
        if not held.any():
            within = " in one task" if "task" in train else ""
            raise FclkitError(
                f"No class of {dataset} has two rows{within}, so none can be held out for testing. "
                "Check that the labels are classes, and not identifiers or measurements."
            )
        train, test = ({key: rows[mask] for key, rows in train.items()} for mask in (~held, held))
        notes.append(
            f"{name} has no test part, so {TEST_SHARE:.0%} of each class ({held.sum():,} of "
            f"{len(held):,} rows) was held out with seed {seed}."
        )
    for key in train.keys() & {"y", "client", "task"}:
        both = _integers_if_all(np.concatenate([train[key], test[key]]))
        train[key], test[key] = np.split(both, [len(train[key])])
    if "task" in train and train["task"].dtype.kind == "U":  # "t10" comes before "t2"
        notes.append(
            "The tasks are not plain integers, so they run in alphabetical order: "
            f"{listing(np.unique(train['task']).tolist())}. Number them for another order."
        )
    if cut:
        notes.append(
            f"This is a slice of {name} ({cut}, seed {seed}): {len(np.unique(train['y']))} "
            f"classes, {len(train['y']):,} training rows and {len(test['y']):,} test rows."
        )
    dtype = np.result_type(train["x"], test["x"])
    again = partial(load, dataset, **options, **vars(cut), blocks=True)

    return Dataset(
        train["x"].astype(dtype, copy=False),
        train["y"],
        test["x"].astype(dtype, copy=False),
        test["y"],
        name=name,
        backbone=source.backbone,
        backbone_s=sum(batch.seconds for batch in parts["train"] + parts["test"]),
        notes=(*notes, *_label_notes(train["y"], test["y"])),
        class_names=source.class_names,
        image_shape=source.image_shape,
        columns=source.columns,
        train_client=train.get("client"),
        train_task=train.get("task"),
        test_task=test.get("task"),
        train_blocks=train.get("blocks"),
        test_blocks=test.get("blocks"),
        block_widths=source.block_widths,
        reload=None if blocks or source.backbone in ("none", "pixels") else again,
        train_images=list(train["images"]) if source.images else None,
        test_images=list(test["images"]) if source.images else None,
        slice=str(cut),
    )


def _joined(batches: list[Batch]) -> Rows:
    return {
        key: np.concatenate([getattr(batch, key) for batch in batches])
        for key in ("x", "y", "client", "task")
        if batches and getattr(batches[0], key) is not None
    }


def _sliced(train: Rows, test: Rows, cut: Slice) -> tuple[Rows, Rows]:
    labels = _integers_if_all(np.concatenate([part["y"] for part in (train, test) if part]))
    masks = cut.masks(
        dict(zip(("train", "test"), np.split(labels, [len(train["y"])]), strict=True))
    )
    train = {key: rows[masks["train"]] for key, rows in train.items()}
    kept = masks["test"].any()  # if not, a test part is held out
    return train, {key: rows[masks["test"]] for key, rows in test.items() if kept}


def _strata(rows: Rows) -> np.ndarray:
    """Classes, within tasks if there are any, so that every task gets test rows."""
    keys = [_integers_if_all(rows[key]) for key in ("y", "task") if key in rows]
    codes = [np.unique(key, return_inverse=True)[1] for key in keys]
    return np.ravel_multi_index(codes, [code.max() + 1 for code in codes])


def _integers_if_all(values: np.ndarray) -> np.ndarray:
    """Text becomes integers only if all of it would be written the same again: 7, but not 007."""
    if values.dtype.kind == "U" and all(map(INTEGER.fullmatch, np.unique(values).tolist())):
        return values.astype(np.int64)
    return values


def _label_notes(train: np.ndarray, test: np.ndarray) -> list[str]:
    notes = []
    if untrained := [str(label) for label in np.setdiff1d(test, train)]:
        notes.append(f"These classes have test rows but no training rows: {listing(untrained)}.")
    groups = look_alikes(str(label) for label in np.union1d(train, test))
    if alike := [label for group in groups for label in group]:
        notes.append(f"These labels look alike, but are kept apart: {listing(alike)}.")
    return notes
