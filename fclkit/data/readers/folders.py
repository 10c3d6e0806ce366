"""Which images a folder holds, of which class, and in which part."""

import os
from collections import Counter
from pathlib import Path
from typing import NoReturn

import numpy as np

from fclkit._utils.wording import listing
from fclkit.data.images import SUFFIXES, Images, Pictures
from fclkit.data.names import PARTS, SPLIT, TABLES, tidy
from fclkit.errors import FclkitError

UNREAD = {".arw", ".cr2", ".cr3", ".dcm", ".dng", ".heic", ".heif", ".jxl", ".nef"}  # images too
CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "icon\r", "@eadir"}
ANNOTATIONS = "val_annotations.txt"  # Tiny-ImageNet's


def tables(root: Path) -> list[Path]:
    """The tables at the top of a folder. A .txt file is one only if it is named after a part."""
    return [
        path
        for path in sorted(root.glob("*"))
        if path.name.lower().endswith(TABLES) and not path.name.startswith((".", "~$"))
        if path.suffix.lower() != ".txt" or path.stem.lower() in PARTS
    ]


def table_parts(files: list[Path]) -> dict[Path, str]:
    """The part that each file holds, if they are train.csv, test.csv and the like, or just one."""
    # Hugging Face cuts a part into files such as train-00000-of-00002.parquet.
    names = {path: path.name.lower().partition(".")[0].partition("-0") for path in files}
    found = {
        path: (PARTS[name], piece) for path, (name, _, piece) in names.items() if name in PARTS
    }
    parts = {path: part for part in SPLIT for path in found if found[path][0] == part}
    if "train" in parts.values() and len(set(found.values())) == len(found):
        return parts
    if len(files) > 1:
        raise FclkitError(
            f"{files[0].parent} holds several tables: {listing([f.name for f in files], most=8)}. "
            "Give the path of one, or call the parts train.csv and test.csv."
        )
    return {files[0]: "train"}


def has_classes(root: Path) -> bool:
    """Whether images lie in several folders that are more than the parts."""
    folders = {file[:-1] for file in _images_under(root, required=False)[0]}
    return len({tuple(s for s in steps if s.lower() not in PARTS) for steps in folders}) > 1


def labelled(root: Path, label: str | None = None) -> Pictures:
    """The images of each part, labelled by their class folders; and what was passed over.

    Where folders lie in folders, `label` says which are the classes: "outer", or "inner", which
    makes the outer ones the domains.
    """
    files, notes = _images_under(root)
    outer = 0
    while len(_names(files, outer)) == 1 and _is_wrapper(files, outer):
        notes.append(f"The class folders were found inside {files[0][outer]}/.")
        outer += 1

    folders, parts, inner = {"train": files}, {}, outer + 1
    if _has_parts(files, outer):
        folders = _by_part(root, files, outer)
        annotations = root.joinpath(*folders.get("val", files)[0][: outer + 1], ANNOTATIONS)
        if "val" in folders and annotations.is_file():
            parts["val"] = _annotated(root, folders.pop("val"), annotations)
            if folders.pop("test", None):
                notes.append("The test folder was passed over, as it has no labels.")
        outer, inner = outer + 1, inner + 1
    elif _are_parts(_folders(files, inner)):  # each class or domain has parts of its own
        folders = _by_part(root, files, inner)
        inner += 1
    files = folders.get("train", files)
    # A level such as Office-31's images/ tells nothing apart.
    while len(_folders(files, inner)) == 1 and _folders(files, inner + 1):
        inner += 1
    if label not in ("outer", "inner"):
        _require_one_level(root, files, outer, inner)
    for part, found in folders.items():
        labels = _labels(root, found, inner if label == "inner" else outer)
        domains = {"domain": _labels(root, found, outer)} if label == "inner" else {}
        parts[part] = Images([root.joinpath(*file) for file in found], labels, domains)
    in_order = {part: parts[part] for part in SPLIT if part in parts}
    return Pictures(in_order, None, notes, root)


def unlabelled(root: Path) -> Pictures:
    """Every image at any depth. Its folder stands for a label, so that chunks match the cache."""
    files, notes = _images_under(root)
    folders = np.array(["/".join(file[:-1]) for file in files])
    images = Images([root.joinpath(*file) for file in files], folders)
    return Pictures({"test": images}, None, notes, root)


File = tuple[str, ...]  # the steps of a path below the root


def _images_under(root: Path, required: bool = True) -> tuple[list[File], list[str]]:
    def refuse(error: OSError) -> NoReturn:
        raise FclkitError(f"Could not list {error.filename}: {error.strerror}. Check its rights.")

    def is_wanted(name: str) -> bool:
        return not name.startswith(".") and name.lower() not in CLUTTER

    files: list[File] = []
    others: list[str] = []
    for place, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        folder = Path(place)
        if folder.is_symlink() and any(folder.samefile(up) for up in folder.parents):
            raise FclkitError(f"{folder} is a link to a folder that holds it. Remove the link.")
        steps = folder.relative_to(root).parts
        subfolders[:] = filter(is_wanted, subfolders)
        names = list(filter(is_wanted, names))
        beside = set(names)
        for name in names:
            if (suffix := f".{name.rpartition('.')[2].lower()}") in SUFFIXES:
                files.append((*steps, name))
            elif suffix in UNREAD and _has_no_twin(name, beside):
                raise FclkitError(
                    f"{folder / name} is an image of a kind that is not read. Save it as JPEG or "
                    "PNG, or move it out of the way."
                )
            else:
                others.append("/".join((*steps, name)))
        if not names and not subfolders:
            others.append("/".join((*steps, "")))
    if required and not files:
        raise FclkitError(
            f"{root} holds no images ({', '.join(sorted(SUFFIXES))}). Give a folder of class "
            "folders, or the path of a table or .npz file itself."
        )
    notes = [f"Passed over, as not images or empty: {listing(sorted(others), most=8)}."]
    return sorted(files), notes if others else []


def _has_no_twin(name: str, names: set[str]) -> bool:
    """A camera may save each photo twice, raw and as JPEG."""
    stem = name.rpartition(".")[0]
    return not any(f"{stem}{end}" in names or f"{stem}{end.upper()}" in names for end in SUFFIXES)


def _names(files: list[File], depth: int) -> set[str]:
    return {file[depth] for file in files}


def _folders(files: list[File], depth: int) -> set[str]:
    """The folders' names at `depth`, if every file lies that deep."""
    return _names(files, depth) if all(len(file) > depth + 1 for file in files) else set()


def _are_parts(names: set[str]) -> bool:
    return len(names) > 1 and all(name.lower() in PARTS for name in names)


def _is_wrapper(files: list[File], depth: int) -> bool:
    """Whether the one folder at `depth` is what unzipping leaves around the data."""
    if files[0][depth].lower() in PARTS or any(len(file) < depth + 3 for file in files):
        return False
    inside = _names(files, depth + 1)
    return len(inside) > 1 or inside.pop().lower() in PARTS


def _has_parts(files: list[File], depth: int) -> bool:
    """A folder called train may also be a class, as in CIFAR-100: then images lie right in it."""
    depths = [len(file) - depth for file in files if file[depth].lower() in PARTS]
    return _are_parts(_names(files, depth)) or (bool(depths) and max(depths) > 2)


def _by_part(root: Path, files: list[File], depth: int) -> dict[str, list[File]]:
    parts: dict[str, list[File]] = {}
    for file in files:
        if file[depth].lower() not in PARTS:
            raise FclkitError(
                f"{root.joinpath(*file[: depth + 1])} lies beside the train, test or val folder, "
                "so its part is unclear. Move it into one of them, or out of the way."
            )
        parts.setdefault(PARTS[file[depth].lower()], []).append(file)
    return parts


def _labels(root: Path, files: list[File], depth: int) -> np.ndarray:
    for file in files:
        if len(file) <= depth + 1:
            raise FclkitError(
                f"{root.joinpath(*file)} is in no class folder, so it has no label. Put each image "
                "in a folder that is named after its class, or list them in a table."
            )
    names = {name: tidy(name) for name in _names(files, depth)}
    return np.array([names[file[depth]] for file in files])


def _require_one_level(root: Path, files: list[File], outer: int, inner: int) -> None:
    """The folders inside the class folders may look more like classes than those do."""
    pairs = {(file[outer], file[inner]) for file in files if len(file) > inner + 1}
    counts, outers = Counter(name for _, name in pairs), _names(files, outer)
    is_nested = len(outers) == 1 or (len(counts) > 1 and inner > outer + 1)
    if counts and (is_nested or sum(count > 1 for count in counts.values()) > 1):
        raise FclkitError(
            f"The classes of {root} may be the outer folders ({listing(sorted(outers), most=8)}) "
            f"or those inside them ({listing(sorted(counts), most=8)}). Say which with --label "
            "outer or --label inner, or with label= in Python. With inner, the outer folders are "
            "the domains."
        )


def _annotated(root: Path, files: list[File], annotations: Path) -> Images:
    lines = annotations.read_text(encoding="utf-8", errors="replace").splitlines()
    classes = {fields[0]: fields[1] for fields in map(str.split, lines) if len(fields) > 1}
    for file in files:
        if file[-1] not in classes:
            raise FclkitError(f"{annotations} has no line for {file[-1]}. Unpack the data again.")
    labels = np.array([classes[file[-1]] for file in files])
    images = Images([root.joinpath(*file) for file in files], labels)
    return images[np.argsort(labels, kind="stable")]
