"""A table's column of sentences or of images, as the items that a backbone takes."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from fclkit._utils.wording import listed
from fclkit.data.images import ImageFile, Images, Item, Pictures, is_image
from fclkit.data.names import PARTS, SPLIT, tidy
from fclkit.data.options import Options
from fclkit.data.readers.sheets import as_text, open_sheet
from fclkit.data.readers.tables import TableReader
from fclkit.errors import FclkitError


def contents(table: TableReader) -> Pictures:
    assert table.roles.content
    (kind, at), root = table.roles.content, table.first.path.parent
    items: list[Item] = []
    found = defaultdict(list)

    by_name = cache(partial(_by_name, root))

    def picture(cell: Any, place: str, sheet: Path) -> Item:
        if isinstance(cell, dict):  # as Hugging Face stores one
            cell = cell.get("bytes") or cell.get("path")
        if isinstance(cell, bytes):
            return ImageFile(place, content=cell)
        name = _file(cell).as_posix()
        near = [file for file in (root / name, root / sheet.stem / name) if file.is_file()]
        # A list often gives the bare names of files that lie in a folder beside it.
        files = near[:1] or by_name().get(name, [])
        if len(files) != 1:
            which = f"any of {listed(list(map(str, files)))}" if files else f"no image in {root}"
            raise FclkitError(
                f"{place} is {name[:200]!r}, which names {which}. Give each image's path from "
                "the table's folder."
            )
        return files[0]

    for piece in table.pieces():
        for row, cell in zip(piece.chunk.rows, piece.chunk.columns[at].to_pylist(), strict=True):
            place = piece.sheet.place(row, at)
            if not isinstance(cell, bytes | dict) and not as_text(cell).strip():
                raise FclkitError(f"{place} {piece.sheet.blank}. Mend or remove the row.")
            is_text = kind == "text"
            items.append(tidy(as_text(cell)) if is_text else picture(cell, place, piece.sheet.path))
        for role, values in piece.named.items():
            found[role].append(values)
    roles = {role: np.concatenate(values) for role, values in found.items()}
    parts, labels = roles.pop("part"), roles.pop("label", np.zeros(len(items)))
    if kind == "image" and table.roles.named.keys() & {"label", "part"} == {"label"}:
        folders = np.array([_part_of(item, root) for item in items])
        if len(table.sheets) == 1 and all(folders) and "train" in folders:
            parts = folders
    every = Images(items, labels, roles)
    split = {part: every[parts == part] for part in SPLIT if part in parts}
    return Pictures(split, None, table.notes, root)


def require_no_other_classes(path: Path, options: Options) -> None:
    """Refuse to pass over a table that names the images, if it may sort them unlike the folders."""
    files = _by_name(path.parent)

    def names_images(cells: Sequence[Any]) -> bool:
        return 2 * sum(_file(cell).name in files for cell in cells) > len(cells)

    def folder(cell: str) -> str:
        found = files.get(_file(cell).name, [])
        return (found[0] if len(found) == 1 else _file(cell)).parent.name

    try:
        sheet = open_sheet(path, "label", options)
        if not (
            naming := [
                at for at, top in enumerate(zip(*sheet.top, strict=True)) if names_images(top)
            ]
        ):
            return
        chunks = list(sheet.chunks())
    except FclkitError:  # it is no table
        return
    columns = [
        [cell for one in chunks for cell in one.text(at).tolist()]
        for at in range(len(sheet.header))
    ]
    folders = list(map(folder, columns[naming[-1]]))
    labels = [
        cells
        for name, cells in zip(sheet.header, columns, strict=True)
        if name.casefold() == "label"
    ]
    classes = [cells for cells in labels or columns if 1 < len(set(cells)) <= len(cells) / 2]
    # A column agrees with the folders if all images of a folder have one value in it.
    pairs = [{pair for pair in zip(folders, cells, strict=True) if pair[0]} for cells in classes]
    if pairs and all(len(each) > len(dict(each)) for each in pairs):
        raise FclkitError(
            f"The classes of {path.parent} may be its folders, or stand in {path.name}, which "
            "names the images too. For the folders, add --label outer (in Python: label='outer'). "
            "For the table, give its path, and name its columns with label= and image=."
        )


def _file(cell: Any) -> Path:
    return Path(as_text(cell).strip().replace("\\", "/"))


def _by_name(root: Path) -> dict[str, list[Path]]:
    """The images below `root`, by their names with and without the suffix."""
    files = defaultdict(list)
    for file in filter(is_image, root.rglob("*")):
        files[file.name].append(file)
        files[file.stem].append(file)
    return files


def _part_of(item: Item, root: Path) -> str:
    """The part that an image's folder is named after, if any."""
    steps = item.relative_to(root).parts if isinstance(item, Path) and root in item.parents else ()
    return next((PARTS[step.lower()] for step in steps if step.lower() in PARTS), "")
