"""Which images a folder holds, of which class, and in which part."""

import os
from collections import defaultdict
from pathlib import Path
from typing import NoReturn

import numpy as np

from fclkit._utils.wording import listing
from fclkit.data.images import Images, Pictures
from fclkit.data.names import tidy
from fclkit.errors import FclkitError

SUFFIXES = {
    *(".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg"),
    *(".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
}
UNREAD = {".arw", ".cr2", ".cr3", ".dcm", ".dng", ".heic", ".heif", ".jxl", ".nef"}  # images too
CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "icon\r", "@eadir"}
PARTS = {
    name + ending: names[0]
    for names in (("train", "training"), ("test", "testing"), ("val", "valid", "validation"))
    for name in names
    for ending in ("", "_set", "_data", "_images")
}
ANNOTATIONS = "val_annotations.txt"  # Tiny-ImageNet's


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def labelled(root: Path, label: str | None = None) -> Pictures:
    """The images of each part, labelled by their class folders; and what was passed over.

    Where folders lie in folders, `label` says which are the classes: "outer" or "inner".
    """
    files, notes = _images_under(root)
    depth = 0
    while len(_names(files, depth)) == 1 and _is_wrapper(files, depth):
        notes.append(f"The class folders were found inside {files[0][depth]}/.")
        depth += 1

    folders = {"train": files}
    if _has_parts(files, depth):
        folders = _by_part(root, files, depth)
        depth += 1
    parts = {}
    if "val" in folders:
        annotations = root.joinpath(*folders["val"][0][:depth], ANNOTATIONS)
        if annotations.is_file():
            parts["val"] = _annotated(root, folders.pop("val"), annotations)
            if folders.pop("test", None):
                notes.append("The test folder was passed over, as it has no labels.")
    if label not in ("outer", "inner"):
        _require_one_level(root, folders.get("train", []), depth)
    depth += label == "inner"
    parts |= {part: _by_class(root, found, depth) for part, found in folders.items()}
    if "val" in parts and "test" not in parts:
        parts["test"] = parts.pop("val")
    in_order: dict[str, Images] = {
        part: parts[part] for part in ("train", "val", "test") if part in parts
    }
    return Pictures(in_order, None, notes)


def unlabelled(root: Path) -> Pictures:
    """Every image at any depth. Its folder stands for a label, so that chunks match the cache."""
    files, notes = _images_under(root)
    folders = np.array(["/".join(file[:-1]) for file in files])
    images = Images([root.joinpath(*file) for file in files], folders)
    return Pictures({"test": images}, None, notes)


File = tuple[str, ...]  # the steps of a path below the root


def _images_under(root: Path) -> tuple[list[File], list[str]]:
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
    if not files:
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


def _is_wrapper(files: list[File], depth: int) -> bool:
    """Whether the one folder at `depth` is what unzipping leaves around the data."""
    if files[0][depth].lower() in PARTS or any(len(file) < depth + 3 for file in files):
        return False
    inside = _names(files, depth + 1)
    return len(inside) > 1 or inside.pop().lower() in PARTS


def _has_parts(files: list[File], depth: int) -> bool:
    """A folder called train may also be a class, as in CIFAR-100: then images lie right in it."""
    names = _names(files, depth)
    depths = [len(file) - depth for file in files if file[depth].lower() in PARTS]
    only_parts = len(names) > 1 and all(name.lower() in PARTS for name in names)
    return only_parts or (bool(depths) and max(depths) > 2)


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


def _by_class(root: Path, files: list[File], depth: int) -> Images:
    for file in files:
        if len(file) == depth + 1:
            raise FclkitError(
                f"{root.joinpath(*file)} is in no class folder, so it has no label. "
                "Put each image in a folder that is named after its class."
            )
    names = {name: tidy(name) for name in _names(files, depth)}
    labels = np.array([names[file[depth]] for file in files])
    return Images([root.joinpath(*file) for file in files], labels)


def _require_one_level(root: Path, files: list[File], depth: int) -> None:
    """The folders inside the class folders may look more like classes than those do."""
    inside: dict[str, set[str]] = defaultdict(set)
    for file in files:
        inside[file[depth]].update(file[:-1][depth + 1 : depth + 2])
    shared = set.intersection(*inside.values()) if inside else set()
    if len(shared) >= (1 if len(inside) == 1 else 2):
        raise FclkitError(
            f"The classes of {root} may be the outer folders ({listing(list(inside), most=8)}) or "
            f"those inside them ({listing(sorted(shared), most=8)}). Say which with --label outer "
            "or --label inner, or with label= in Python."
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
