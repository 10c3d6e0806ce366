"""A table's column of sentences or of images, as the items that a backbone takes."""

from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from fclkit._utils.wording import listed
from fclkit.data.images import ImageFile, Images, Item, Pictures, is_image
from fclkit.data.names import SPLIT, tidy
from fclkit.data.readers.sheets import as_text
from fclkit.data.readers.tables import TableReader
from fclkit.errors import FclkitError


def contents(table: TableReader) -> Pictures:
    assert table.roles.content
    (kind, at), root = table.roles.content, table.first.path.parent
    items: list[Item] = []
    found = defaultdict(list)

    @cache
    def by_name() -> dict[str, list[Path]]:
        files = defaultdict(list)
        for file in filter(is_image, root.rglob("*")):
            files[file.name].append(file)
            files[file.stem].append(file)
        return files

    def picture(cell: Any, place: str, sheet: Path) -> Item:
        if isinstance(cell, dict):  # as Hugging Face stores one
            cell = cell.get("bytes") or cell.get("path")
        if isinstance(cell, bytes):
            return ImageFile(place, content=cell)
        name = as_text(cell).strip().replace("\\", "/")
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
    every = Images(items, labels, roles)
    split = {part: every[parts == part] for part in SPLIT if part in parts}
    return Pictures(split, None, table.notes, root)
